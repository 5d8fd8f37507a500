//! What an instruction does with its operand in the window. Any that is not listed here gets no stub.
//!
//! A size that is too large, or a load that is taken for a store, only sends some accesses the slow way.

use crate::domain::USABLE;
use crate::x86::{Address, Head, MAP_0F, MAP_0F3A, MAP_0F38, ONE_BYTE, Operand, REX_W, RSP, Tail};

pub const GS: u8 = 0x65;
pub const ADDRESS_SIZE: u8 = 0x67;
/// The size of `fnsave`'s operand.
pub const MAX_SIZE: u8 = 108;

/// An instruction with an operand of the form `%gs:disp(%eb,%ei,s)`, `%gs:sym(%eip)` or `%gs:disp`.
#[derive(Clone, Copy)]
pub struct Access {
    pub head: Head,
    pub tail: Tail,
    pub address: Address,
    /// It touches no more bytes than this.
    pub size: u8,
    pub is_load: bool,
}

impl Access {
    /// For the instruction that starts `code`, which lies at `offset`.
    pub fn decode(code: &[u8], offset: u64) -> Option<Self> {
        let head = Head::decode(code)?;
        let tail = Tail::decode(head, code, offset).filter(|tail| tail.length <= code.len())?;
        let Operand::Memory(address) = tail.operand else { return None };
        let prefixes = &code[..head.prefixes];
        let is_plain = |byte: &u8| matches!(*byte, GS | ADDRESS_SIZE | 0x66 | 0xF0 | 0xF2 | 0xF3);
        // The guards' own loads are from below the usable offsets.
        let is_constant = (code[head.length] & 7, address.base, address.index) == (RSP, None, None)
            && address.displacement >= USABLE.start as i64;
        let is_in_window = prefixes.contains(&GS)
            && (is_constant || prefixes.contains(&ADDRESS_SIZE))
            && prefixes.iter().all(is_plain);
        // `pop` works out its address with the stack pointer that it leaves.
        let pops_to_stack = (head.map, head.opcode, address.base) == (ONE_BYTE, 0x8F, Some(RSP));
        let (size, is_load) = match head.vex {
            Some(_) => vector(head, tail.digit),
            None => integer(head, tail.digit).or_else(|| vector(head, tail.digit)),
        }?;
        (is_in_window && !pops_to_stack).then_some(Self { head, tail, address, size, is_load })
    }
}

/// The size, and whether it only loads. The x87's instructions are here too.
fn integer(head: Head, digit: u8) -> Option<(u8, bool)> {
    let (opcode, full) = (head.opcode, head.operand_size());
    let by_low_bit = if opcode & 1 == 0 { 1 } else { full };
    Some(match (head.map, opcode, digit) {
        (ONE_BYTE, 0..0x40, _) => (by_low_bit, opcode & 2 != 0 || opcode >= 0x38),
        (ONE_BYTE, 0x63, _) => (4, true),
        (ONE_BYTE, 0x69 | 0x6B | 0x84 | 0x85 | 0x8A | 0x8B, _) => (by_low_bit, true),
        (ONE_BYTE, 0x80 | 0x81 | 0x83, _) => (by_low_bit, digit == 7),
        (ONE_BYTE, 0x86..=0x89 | 0xC0 | 0xC1 | 0xD0..=0xD3, _) => (by_low_bit, false),
        (ONE_BYTE, 0xC6 | 0xC7, 0) | (ONE_BYTE, 0xFE | 0xFF, 0 | 1) => (by_low_bit, false),
        (ONE_BYTE, 0xF6 | 0xF7, _) => (by_low_bit, !matches!(digit, 2 | 3)),
        (ONE_BYTE, 0x8F, 0) | (ONE_BYTE, 0xFF, 6) => (8, opcode == 0xFF),
        (ONE_BYTE, 0xD9 | 0xDD, 4 | 6) => (MAX_SIZE, digit == 4),
        (ONE_BYTE, 0xD8..=0xDF, _) => (10, opcode & 1 == 0 || matches!(digit, 0 | 4 | 5)),
        (MAP_0F, 0x40..=0x4F | 0xAF | 0xBC | 0xBD, _) => (full, true),
        (MAP_0F, 0xB8, _) if head.selector == 0xF3 => (full, true),
        (MAP_0F, 0x90..=0x9F, _) => (1, false),
        (MAP_0F, 0xA4 | 0xA5 | 0xAC | 0xAD | 0xC3, _) => (full, false),
        (MAP_0F, 0xB0 | 0xB1 | 0xC0 | 0xC1, _) => (by_low_bit, false),
        (MAP_0F, 0xB6 | 0xB7 | 0xBE | 0xBF, _) => (1 + (opcode & 1), true),
        (MAP_0F, 0xBA, 4..) => (full, digit == 4),
        (MAP_0F, 0xC7, 1) => (if full == 8 { 16 } else { 8 }, false),
        (MAP_0F, 0xAE, 7) => (1, true),
        (MAP_0F38, 0xF0 | 0xF1, _) => (full, opcode == 0xF0 || head.selector == 0xF2),
        (MAP_0F38, 0xF6, _) if head.selector != 0 => (8, true),
        _ => return None,
    })
}

/// The same for SSE and for all that has a VEX prefix.
fn vector(head: Head, digit: u8) -> Option<(u8, bool)> {
    let full = if head.vex.is_some_and(|vex| vex.is_wide) { 32 } else { 16 };
    let (opcode, word) = (head.opcode, if head.rex & REX_W == 0 { 4 } else { 8 });
    Some(match (head.map, opcode, head.selector) {
        (MAP_0F, 0x10 | 0x11, 0xF3) => (4, opcode == 0x10),
        (MAP_0F, 0x10 | 0x11, 0xF2) => (8, opcode == 0x10),
        (MAP_0F, 0x7E, 0xF3) => (8, true),
        (MAP_0F, 0x6E | 0x7E, _) => (word, opcode == 0x6E),
        (MAP_0F, 0x13 | 0x17 | 0xD6, _) => (8, false),
        (MAP_0F, 0x11 | 0x29 | 0x2B | 0x7F | 0xE7, _) => (full, false),
        (MAP_0F, 0x10..=0x16 | 0x28..=0x2F | 0x51..=0x70 | 0x74..=0x76 | 0x7C | 0x7D | 0xC2 | 0xC4 | 0xC6, _) => {
            (full, true)
        }
        (MAP_0F, 0xD0..=0xF6 | 0xF8..=0xFE, _) => (full, true),
        (MAP_0F, 0xAE, 0) if matches!(digit, 2 | 3) => (4, digit == 2),
        (MAP_0F38, 0x2E | 0x2F | 0x8E, _) => (full, false),
        (MAP_0F38, 0..=0x47 | 0x58..=0x5A | 0x78 | 0x79 | 0x8C | 0x96..=0xBF | 0xC8..=0xCD | 0xDB..=0xDF, 0 | 0x66) => {
            (full, true)
        }
        (MAP_0F38, 0xF2..=0xF7, _) if head.vex.is_some() => (word, true),
        (MAP_0F3A, 0x14..=0x17, _) => (8, false),
        (MAP_0F3A, 0x19 | 0x1D | 0x39, _) => (16, false),
        (MAP_0F3A, 0..=0x4C | 0x60..=0x63 | 0xCC | 0xDF | 0xF0, _) => (full, true),
        _ => return None,
    })
}

//! Splits an instruction that the verifier has accepted into its parts, as far as its memory operand.

use crate::Registers;

pub const RSP: u8 = 4;
pub const RBP: u8 = 5;
pub const RSI: u8 = 6;
pub const RDI: u8 = 7;

/// The opcode maps: one byte, or after `0F`, `0F 38` or `0F 3A`.
pub const ONE_BYTE: u8 = 0;
pub const MAP_0F: u8 = 1;
pub const MAP_0F38: u8 = 2;
pub const MAP_0F3A: u8 = 3;

/// Bits of a REX prefix.
pub const REX_W: u8 = 8;
pub const REX_R: u8 = 4;
pub const REX_X: u8 = 2;
pub const REX_B: u8 = 1;

/// The general registers, in the order of their numbers.
pub fn by_number(registers: &Registers, rsp: u64) -> [u64; 16] {
    let Registers { rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15 } = *registers;
    [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15]
}

#[derive(Clone, Copy)]
pub struct Vex {
    /// The register in its `vvvv`.
    pub register: u8,
    pub is_wide: bool,
}

/// What comes before an instruction's ModRM byte.
#[derive(Clone, Copy)]
pub struct Head {
    /// How many legacy prefixes it starts with.
    pub prefixes: usize,
    pub has_operand_size_prefix: bool,
    /// The `66`, `F3` or `F2` that is part of a vector instruction's opcode, or zero.
    pub selector: u8,
    /// REX's bits, also if VEX has them.
    pub rex: u8,
    pub vex: Option<Vex>,
    pub map: u8,
    pub opcode: u8,
    pub length: usize,
}

impl Head {
    pub fn decode(code: &[u8]) -> Option<Self> {
        let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3);
        let prefixes = code.iter().take(14).take_while(is_prefix).count();
        let rex = code.get(prefixes).copied().filter(|byte| byte & 0xF0 == 0x40);
        let start = prefixes + usize::from(rex.is_some());
        let rex = rex.unwrap_or(0) & 15;
        let (map, rex, vex, escape) = match code[start..] {
            [0xC4, first, last, ..] => (first & 0x1F, !first >> 5 | last >> 4 & REX_W, Some(last), 3),
            [0xC5, last, ..] => (MAP_0F, !last >> 5 & REX_R, Some(last), 2),
            [0x0F, 0x38, ..] => (MAP_0F38, rex, None, 2),
            [0x0F, 0x3A, ..] => (MAP_0F3A, rex, None, 2),
            [0x0F, ..] => (MAP_0F, rex, None, 1),
            _ => (ONE_BYTE, rex, None, 0),
        };
        let has_operand_size_prefix = code[..prefixes].contains(&0x66);
        let repeat = code[..prefixes].iter().rfind(|byte| matches!(byte, 0xF2 | 0xF3));
        let selector = match vex {
            Some(last) => [0, 0x66, 0xF3, 0xF2][usize::from(last & 3)],
            None => repeat.copied().unwrap_or(if has_operand_size_prefix { 0x66 } else { 0 }),
        };
        let vex = vex.map(|last| Vex { register: !last >> 3 & 15, is_wide: last & 4 != 0 });
        let (opcode, length) = (*code.get(start + escape)?, start + escape + 1);
        Some(Self { prefixes, has_operand_size_prefix, selector, rex, vex, map, opcode, length })
    }

    /// Among the one-byte opcodes. Those of the other maps that lack one touch no memory.
    pub fn has_modrm(self) -> bool {
        let is_arithmetic = self.opcode < 0x40 && self.opcode & 4 == 0;
        self.map != ONE_BYTE
            || is_arithmetic
            || matches!(self.opcode, 0x63 | 0x69 | 0x6B | 0x80..=0x8F | 0xC0 | 0xC1 | 0xC6 | 0xC7)
            || matches!(self.opcode, 0xD0..=0xD3 | 0xD8..=0xDF | 0xF6 | 0xF7 | 0xFE | 0xFF)
    }

    /// Of an integer instruction that does not work on bytes.
    pub fn operand_size(self) -> u8 {
        match (self.rex & REX_W != 0, self.has_operand_size_prefix) {
            (true, _) => 8,
            (false, true) => 2,
            (false, false) => 4,
        }
    }

    /// `digit` is ModRM's middle field.
    fn immediate_size(self, digit: u8) -> usize {
        match (self.map, self.opcode, digit) {
            (ONE_BYTE, 0x69 | 0x81 | 0xC7, _) | (ONE_BYTE, 0xF7, 0 | 1) => self.operand_size().min(4).into(),
            (ONE_BYTE, 0x6B | 0x80 | 0x83 | 0xC0 | 0xC1 | 0xC6, _) | (ONE_BYTE, 0xF6, 0 | 1) => 1,
            (MAP_0F, 0x70 | 0xA4 | 0xAC | 0xBA | 0xC2 | 0xC4 | 0xC6, _) | (MAP_0F3A, ..) => 1,
            _ => 0,
        }
    }
}

/// A memory operand.
#[derive(Clone, Copy)]
pub struct Address {
    pub base: Option<u8>,
    pub index: Option<u8>,
    pub shift: u8,
    /// With the next instruction's address added, if it is relative to that.
    pub displacement: i64,
}

impl Address {
    pub fn value(self, registers: &[u64; 16]) -> u64 {
        let value_of = |register: Option<u8>| register.map_or(0, |number| registers[usize::from(number)]);
        value_of(self.base).wrapping_add(value_of(self.index) << self.shift).wrapping_add_signed(self.displacement)
    }
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(u8),
    Memory(Address),
}

/// What comes after the [`Head`] of an instruction that has a ModRM byte.
#[derive(Clone, Copy)]
pub struct Tail {
    /// ModRM's middle field.
    pub digit: u8,
    pub operand: Operand,
    /// Where the immediate starts, and the instruction ends.
    pub immediate: usize,
    pub length: usize,
}

impl Tail {
    /// For the instruction that starts `code`, which lies at `address`.
    pub fn decode(head: Head, code: &[u8], address: u64) -> Option<Self> {
        let fields = |byte: u8| (byte >> 6, byte >> 3 & 7, byte & 7);
        let number = |field: u8, rex_bit: u8| field + if head.rex & rex_bit == 0 { 0 } else { 8 };
        let (mode, digit, mut base) = fields(*code.get(head.length).filter(|_| head.has_modrm())?);
        let mut next = head.length + 1;
        let finish =
            |operand, immediate| Self { digit, operand, immediate, length: immediate + head.immediate_size(digit) };
        if mode == 3 {
            return Some(finish(Operand::Register(number(base, REX_B)), next));
        }

        let (has_sib, mut shift, mut index) = (base == RSP, 0, None);
        if has_sib {
            let field;
            (shift, field, base) = fields(*code.get(next)?);
            index = Some(number(field, REX_X)).filter(|&index| index != RSP);
            next += 1;
        }
        let has_base = mode != 0 || base != RBP;
        let (mut displacement, size) = match mode {
            0 if has_base => (0, 0),
            1 => (i64::from(*code.get(next)? as i8), 1),
            _ => (i32::from_le_bytes(*code.get(next..)?.first_chunk()?).into(), 4),
        };
        next += size;
        if !has_base && !has_sib {
            displacement += (address + (next + head.immediate_size(digit)) as u64) as i64;
        }
        let base = has_base.then(|| number(base, REX_B));
        Some(finish(Operand::Memory(Address { base, index, shift, displacement }), next))
    }
}

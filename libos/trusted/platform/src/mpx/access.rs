//! Works out the address of a fault from the instruction that had it. #BR comes with none, and of a page fault only the
//! host hears, and only the page.
//!
//! Isolation does not rest on this: the result only goes into a signal for the SIP that faulted.

use occlum_abi::PAGE;

use crate::Registers;

/// The most bytes that one operand has: `fxsave`'s.
const MAX_ACCESS: u64 = 512;
const RSP: usize = 4;
const RBP: usize = 5;
const RSI: usize = 6;
const RDI: usize = 7;

/// The opcode maps: one byte, or after `0F`, `0F 38` or `0F 3A`.
const ONE_BYTE: u8 = 0;
const MAP_0F: u8 = 1;
const MAP_0F38: u8 = 2;
const MAP_0F3A: u8 = 3;

/// What comes before an instruction's ModRM byte.
#[derive(Clone, Copy, Default)]
struct Head {
    map: u8,
    opcode: u8,
    /// REX's bits, of which only X and B matter here.
    rex: u8,
    has_operand_size_prefix: bool,
    length: usize,
}

impl Head {
    fn decode(code: &[u8]) -> Option<Self> {
        let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2E | 0x36 | 0x3E | 0x64..=0x67 | 0xF0 | 0xF2 | 0xF3);
        let prefixes = code.iter().take(14).take_while(is_prefix).count();
        let rex = code.get(prefixes).copied().filter(|byte| byte & 0xF0 == 0x40);
        let start = prefixes + usize::from(rex.is_some());
        let rex = rex.unwrap_or(0);
        let (map, rex, escape) = match code[start..] {
            [0xC4, fields, ..] => (fields & 0x1F, !fields >> 5, 3),
            [0xC5, ..] => (MAP_0F, 0, 2),
            [0x0F, 0x38, ..] => (MAP_0F38, rex, 2),
            [0x0F, 0x3A, ..] => (MAP_0F3A, rex, 2),
            [0x0F, ..] => (MAP_0F, rex, 1),
            _ => (ONE_BYTE, rex, 0),
        };
        let (opcode, has_operand_size_prefix) = (*code.get(start + escape)?, code[..prefixes].contains(&0x66));
        Some(Self { map, opcode, rex, has_operand_size_prefix, length: start + escape + 1 })
    }

    /// Among the one-byte opcodes. Those of the other maps that lack one touch no memory.
    fn has_modrm(self) -> bool {
        let is_arithmetic = self.opcode < 0x40 && self.opcode & 4 == 0;
        self.map != ONE_BYTE
            || is_arithmetic
            || matches!(self.opcode, 0x63 | 0x69 | 0x6B | 0x80..=0x8F | 0xC0 | 0xC1 | 0xC6 | 0xC7)
            || matches!(self.opcode, 0xD0..=0xD3 | 0xD8..=0xDF | 0xF6 | 0xF7 | 0xFE | 0xFF)
    }

    /// The size of the immediate, which an address relative to RIP depends on. `digit` is ModRM's middle field.
    fn immediate_size(self, digit: u8) -> u64 {
        let full = if self.has_operand_size_prefix && self.rex & 8 == 0 { 2 } else { 4 };
        match (self.map, self.opcode, digit) {
            (ONE_BYTE, 0x69 | 0x81 | 0xC7, _) | (ONE_BYTE, 0xF7, 0) => full,
            (ONE_BYTE, 0x6B | 0x80 | 0x83 | 0xC0 | 0xC1 | 0xC6, _) | (ONE_BYTE, 0xF6, 0) => 1,
            (MAP_0F, 0x70 | 0xA4 | 0xAC | 0xBA | 0xC2 | 0xC4 | 0xC6, _) | (MAP_0F3A, ..) => 1,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Register(u64),
    Memory(u64),
}

pub(super) struct Instruction {
    head: Head,
    /// ModRM's middle field, and the operand that its other fields name.
    modrm: Option<(u8, Operand)>,
    /// In the order of their numbers.
    registers: [u64; 16],
}

impl Instruction {
    /// Decodes the instruction that starts `code`, which lies at `address`.
    pub fn decode(code: &[u8], address: u64, registers: &Registers, rsp: u64) -> Option<Self> {
        let Registers { rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15 } = *registers;
        let registers = [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
        let mut instruction = Self { head: Head::decode(code)?, modrm: None, registers };
        if instruction.head.has_modrm() {
            instruction.modrm = instruction.decode_modrm(code, address);
        }
        Some(instruction)
    }

    fn decode_modrm(&self, code: &[u8], address: u64) -> Option<(u8, Operand)> {
        let fields = |byte: u8| (byte >> 6, byte >> 3 & 7, byte & 7);
        let number = |field: u8, rex_bit: u8| usize::from(field) + if self.head.rex & rex_bit == 0 { 0 } else { 8 };
        let mut next = self.head.length;
        let (mode, digit, mut base) = fields(*code.get(next)?);
        next += 1;
        if mode == 3 {
            return Some((digit, Operand::Register(self.registers[number(base, 1)])));
        }

        let has_sib = usize::from(base) == RSP;
        let mut sum = 0u64;
        if has_sib {
            let (scale, index);
            (scale, index, base) = fields(*code.get(next)?);
            next += 1;
            if number(index, 2) != RSP {
                sum = self.registers[number(index, 2)] << scale;
            }
        }
        let has_base = mode != 0 || usize::from(base) != RBP;
        let displacement = match mode {
            0 if has_base => 0,
            1 => i64::from(*code.get(next)? as i8),
            _ => i32::from_le_bytes(*code.get(next..)?.first_chunk()?).into(),
        };
        let origin = match (has_base, has_sib) {
            (true, _) => self.registers[number(base, 1)],
            (false, true) => 0,
            (false, false) => address + next as u64 + 4 + self.head.immediate_size(digit),
        };
        Some((digit, Operand::Memory(origin.wrapping_add(sum).wrapping_add_signed(displacement))))
    }

    fn memory_operand(&self) -> Option<u64> {
        match self.modrm? {
            (_, Operand::Memory(address)) => Some(address),
            (_, Operand::Register(_)) => None,
        }
    }

    /// For a bound check, the address that the SIP was about to touch or jump to.
    pub fn checked_address(&self, registers: &Registers) -> Option<u64> {
        match self.modrm? {
            (0, Operand::Register(address) | Operand::Memory(address)) => Some(address),
            _ => Some(registers.r11),
        }
    }

    /// The first address in `page` that the instruction touches, if it can touch any.
    pub fn first_address_in(&self, page: u64) -> Option<u64> {
        let [rsp, rbp, rsi, rdi] = [RSP, RBP, RSI, RDI].map(|number| Some(self.registers[number]));
        let pushed = rsp.map(|rsp| rsp.wrapping_sub(8));
        let starts = match (self.head.map, self.head.opcode, self.modrm) {
            (ONE_BYTE, 0xA4..=0xA7, _) => [rsi, rdi],
            (ONE_BYTE, 0xAA | 0xAB | 0xAE | 0xAF, _) => [rdi, None],
            (ONE_BYTE, 0xAC | 0xAD, _) => [rsi, None],
            (ONE_BYTE, 0x50..=0x57 | 0x68 | 0x6A | 0x9C | 0xE8, _) => [pushed, None],
            (ONE_BYTE, 0xFF, Some((2 | 6, _))) => [self.memory_operand(), pushed],
            (ONE_BYTE, 0x58..=0x5F | 0x8F, _) => [rsp, self.memory_operand()],
            (ONE_BYTE, 0xC9, _) => [rbp, None],
            // `lea`, bound checks, prefetches and no-ops only compute an address.
            (ONE_BYTE, 0x8D, _) | (MAP_0F, 0x0D | 0x18..=0x1F, _) => [None, None],
            _ => [self.memory_operand(), None],
        };
        let starts_within = starts.into_iter().flatten().find(|start| start.wrapping_sub(page) < PAGE);
        let runs_into = || starts.into_iter().flatten().any(|start| page.wrapping_sub(start) < MAX_ACCESS);
        starts_within.or_else(|| runs_into().then_some(page))
    }

    /// Whether it is `hlt`, loads MXCSR, or may need an alignment that its operand lacks.
    pub fn can_have_protection_fault(&self) -> bool {
        match (self.head.map, self.head.opcode) {
            (ONE_BYTE, opcode) => opcode == 0xF4,
            (MAP_0F, 0xAE) => true,
            (MAP_0F, 0x18..=0x1F | 0x40..=0x4F | 0x80..=0xC1) => false,
            _ => self.memory_operand().is_some_and(|address| !address.is_multiple_of(32)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: u64 = 0x40_0000;
    const STACK: u64 = 0x90_0000;
    const REGISTERS: Registers = Registers {
        rax: 0x10_0000,
        rbx: 0x20_0001,
        rsi: 0x30_0010,
        rdi: 0x50_0020,
        r9: 0x100,
        r11: 0x70_0000,
        r12: 0x200,
        r13: 0x60_0000,
        ..Registers::ZERO
    };

    fn decode(code: &[u8]) -> Instruction {
        Instruction::decode(code, AT, &REGISTERS, STACK).unwrap()
    }

    #[test]
    fn finds_what_an_instruction_touches() {
        let cases: [(&[u8], u64); 13] = [
            (&[0x89, 0x08], 0x10_0000),                                       // mov %ecx,(%rax)
            (&[0x4A, 0x8B, 0x4C, 0xC8, 0xF8], 0x10_07F8),                     // mov -8(%rax,%r9,8),%rcx
            (&[0x43, 0x0F, 0xB6, 0x4C, 0x25, 0], 0x60_0200),                  // movzbl (%r13,%r12),%ecx
            (&[0x42, 0x8B, 0x04, 0x4D, 0, 0x30, 0, 0], 0x3200),               // mov 0x3000(,%r9,2),%eax
            (&[0x8B, 0x44, 0x24, 0x10], STACK + 0x10),                        // mov 16(%rsp),%eax
            (&[0xC7, 0x05, 0, 0x10, 0, 0, 1, 0, 0, 0], AT + 0x100A),          // movl $1,0x1000(%rip)
            (&[0x66, 0xC7, 0x05, 0, 0x10, 0, 0, 1, 0], AT + 0x1009),          // movw $1,0x1000(%rip)
            (&[0xC4, 0xC1, 0x7E, 0x6F, 0x45, 0x20], 0x60_0020),               // vmovdqu 32(%r13),%ymm0
            (&[0xC5, 0xFC, 0x11, 0x03], 0x20_0001),                           // vmovups %ymm0,(%rbx)
            (&[0x66, 0x0F, 0x3A, 0x0F, 0x05, 0, 0x10, 0, 0, 1], AT + 0x100A), // palignr $1,0x1000(%rip),%xmm0
            (&[0xF3, 0xA4], 0x50_0020),                                       // rep movsb
            (&[0x41, 0xFF, 0xD3], STACK - 8),                                 // call *%r11
            (&[0x41, 0x5B], STACK),                                           // pop %r11
        ];
        for (code, address) in cases {
            let page = address & !(PAGE - 1);
            assert_eq!(decode(code).first_address_in(page), Some(address), "{code:02x?}");
            assert_eq!(decode(code).first_address_in(page + 2 * PAGE), None, "{code:02x?}");
        }
        // mov -2(%rax),%ecx runs into the next page.
        assert_eq!(decode(&[0x8B, 0x48, 0xFE]).first_address_in(0x10_0000), Some(0x10_0000));
    }

    #[test]
    fn an_instruction_that_touches_nothing_explains_no_fault() {
        // mov %ecx,%eax; lea (%rax),%ecx; bndcl (%rax),%bnd0; mov $0,%eax
        for code in [&[0x89, 0xC8][..], &[0x8D, 0x08], &[0xF3, 0x0F, 0x1A, 0x00], &[0xB8, 0, 0, 0, 0]] {
            assert_eq!(decode(code).first_address_in(0x10_0000), None, "{code:02x?}");
            assert!(!decode(code).can_have_protection_fault(), "{code:02x?}");
        }
        // movaps (%rbx),%xmm0 is misaligned, and movaps (%rax),%xmm0 is not.
        assert!(decode(&[0x0F, 0x28, 0x03]).can_have_protection_fault());
        assert!(!decode(&[0x0F, 0x28, 0x00]).can_have_protection_fault());
    }

    #[test]
    fn a_bound_check_gives_the_address_that_it_stopped() {
        let checked = |code: &[u8]| decode(code).checked_address(&REGISTERS);
        assert_eq!(checked(&[0xF3, 0x0F, 0x1A, 0x40, 0x08]), Some(0x10_0008));
        assert_eq!(checked(&[0xF2, 0x41, 0x0F, 0x1A, 0xC5]), Some(0x60_0000));
        assert_eq!(checked(&[0xF3, 0x41, 0x0F, 0x1A, 0xCA]), Some(0x70_0000));
    }

    #[test]
    fn no_bytes_make_the_decoder_panic() {
        for first in 0..=u16::MAX {
            let code = [first.to_le_bytes(), [0x84, 0xFF], [0xFF; 2], [0xFF; 2]].concat();
            for length in 0..=code.len() {
                let instruction = Instruction::decode(&code[..length], AT, &REGISTERS, u64::MAX);
                assert!(instruction.and_then(|found| found.first_address_in(PAGE)).is_none_or(|at| at / PAGE == 1));
            }
        }
    }
}

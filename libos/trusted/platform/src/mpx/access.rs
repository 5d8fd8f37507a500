//! Works out the address of a fault from the instruction that had it. #BR comes with none, and of a page fault only the
//! host hears, and only the page.
//!
//! Isolation does not rest on this: the result only goes into a signal for the SIP that faulted.

use occlum_abi::PAGE;

use crate::Registers;
use crate::x86::{self, Head, MAP_0F, ONE_BYTE, Operand, RBP, RDI, RSI, RSP, Tail};

/// The most bytes that one operand has: `fxsave`'s.
const MAX_ACCESS: u64 = 512;

pub(super) struct Instruction {
    head: Head,
    tail: Option<Tail>,
    /// In the order of their numbers.
    registers: [u64; 16],
}

impl Instruction {
    /// Decodes the instruction that starts `code`, which lies at `address`.
    pub fn decode(code: &[u8], address: u64, registers: &Registers, rsp: u64) -> Option<Self> {
        let head = Head::decode(code)?;
        Some(Self { head, tail: Tail::decode(head, code, address), registers: x86::by_number(registers, rsp) })
    }

    fn memory_operand(&self) -> Option<u64> {
        match self.tail?.operand {
            Operand::Memory(address) => Some(address.value(&self.registers)),
            Operand::Register(_) => None,
        }
    }

    /// For a bound check, the address that the SIP was about to touch or jump to.
    pub fn checked_address(&self, registers: &Registers) -> Option<u64> {
        match self.tail? {
            Tail { digit: 0, operand: Operand::Register(number), .. } => Some(self.registers[usize::from(number)]),
            Tail { digit: 0, .. } => self.memory_operand(),
            _ => Some(registers.r11),
        }
    }

    /// The first address in `page` that the instruction touches, if it can touch any.
    pub fn first_address_in(&self, page: u64) -> Option<u64> {
        let [rsp, rbp, rsi, rdi] = [RSP, RBP, RSI, RDI].map(|number| Some(self.registers[usize::from(number)]));
        let pushed = rsp.map(|rsp| rsp.wrapping_sub(8));
        let starts = match (self.head.map, self.head.opcode, self.tail.map(|tail| tail.digit)) {
            (ONE_BYTE, 0xA4..=0xA7, _) => [rsi, rdi],
            (ONE_BYTE, 0xAA | 0xAB | 0xAE | 0xAF, _) => [rdi, None],
            (ONE_BYTE, 0xAC | 0xAD, _) => [rsi, None],
            (ONE_BYTE, 0x50..=0x57 | 0x68 | 0x6A | 0x9C | 0xE8, _) => [pushed, None],
            (ONE_BYTE, 0xFF, Some(2 | 6)) => [self.memory_operand(), pushed],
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

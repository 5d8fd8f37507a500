//! Shows gdb a SIP as an ordinary process: every address is an offset in its window, and its code is as in the file.

use gdbstub_arch::x86::reg::{X86_64CoreRegs, X86SegmentRegs, X87FpuInternalRegs};

use super::session::{Session, Thread};
use crate::instruction::cut;

/// For each register in gdb's order, its place in `Registers::general`.
const BY_GDB_NUMBER: [usize; 16] = [13, 11, 14, 12, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];

// Places in the extended state. Each x87 and SSE register has 16 bytes.
const X87_CONTROL: usize = 0;
const X87_STATUS: usize = 2;
const X87_TAGS: usize = 4;
const MXCSR: usize = 24;
const X87_REGISTERS: usize = 32;
const XMM_REGISTERS: usize = 160;

impl Thread {
    pub fn registers(&self) -> X86_64CoreRegs {
        let state = &self.held.registers.extended;
        let half_word = |at: usize| u32::from(u16::from_le_bytes([state[at], state[at + 1]]));
        // The state has one bit for each x87 register in use, and gdb wants the tag 3 for each that is not.
        let tags = (0..8).filter(|register| state[X87_TAGS] >> register & 1 == 0).map(|register| 3 << (2 * register));
        let (fctrl, fstat, ftag) = (half_word(X87_CONTROL), half_word(X87_STATUS), tags.sum());
        X86_64CoreRegs {
            regs: BY_GDB_NUMBER.map(|place| self.held.registers.general[place]),
            eflags: self.held.registers.flags as u32,
            rip: self.pc,
            segments: X86SegmentRegs { cs: 0x33, ss: 0x2B, ..Default::default() },
            st: std::array::from_fn(|index| bytes_at(state, X87_REGISTERS + 16 * index)),
            fpu: X87FpuInternalRegs { fctrl, fstat, ftag, ..Default::default() },
            xmm: std::array::from_fn(|index| u128::from_le_bytes(bytes_at(state, XMM_REGISTERS + 16 * index))),
            mxcsr: u32::from_le_bytes(bytes_at(state, MXCSR)),
        }
    }

    /// Returns false, and changes nothing, if a register differs that a debugger cannot set.
    pub fn set_registers(&mut self, new: &X86_64CoreRegs) -> bool {
        let X86_64CoreRegs { regs, eflags, xmm, .. } = *new;
        if *new != (X86_64CoreRegs { regs, eflags, xmm, ..self.registers() }) {
            return false;
        }
        let registers = &mut self.held.registers;
        BY_GDB_NUMBER.into_iter().zip(regs).for_each(|(place, value)| registers.general[place] = value);
        registers.flags = eflags.into();
        registers.extended[XMM_REGISTERS..][..size_of_val(&xmm)]
            .copy_from_slice(xmm.map(u128::to_le_bytes).as_flattened());
        self.is_edited = true;
        true
    }
}

fn bytes_at<const N: usize>(state: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| state[at + index])
}

impl Session {
    /// The result is short where the rest cannot be read.
    pub fn read_memory(&self, thread: i32, address: u64, length: usize) -> Vec<u8> {
        let code = self.program.code.bytes_from(address);
        if !code.is_empty() {
            return code[..length.min(code.len())].to_vec();
        }
        let skipped = (address % 8) as usize;
        let mut bytes = self.enclave.read(thread, address - skipped as u64, (skipped + length).next_multiple_of(8));
        for word in bytes.as_chunks_mut::<8>().0 {
            let value = u64::from_le_bytes(*word);
            // A return address is absolute, and after a fork even has the parent's base.
            if self.bases.contains(&(value - cut(value))) && self.program.code.is_return_site(cut(value)) {
                *word = cut(value).to_le_bytes();
            }
        }
        bytes.into_iter().skip(skipped).take(length).collect()
    }
}

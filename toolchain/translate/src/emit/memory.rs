//! Guards for memory operands, and the cuts that keep absolute addresses out of the program's values.

use iced_x86::Register::{self, FS, R11, RDI, RIP, RSI, RSP};
use iced_x86::{Code, Instruction, MemoryOperand, Mnemonic, OpKind};

use super::Emitter;
use super::operands::{address_of, at, confined, has_address, low, runtime_word, thread_word, with_address};
use crate::abi::{THREAD_POINTER, WINDOW_BASE};

/// The unmapped ends keep every stack and object this far inside the window, so a smaller offset cannot wrap.
const WINDOW_MARGIN: i64 = 64 << 10;

impl Emitter<'_> {
    /// Emits an instruction, with a guard on its memory operand if it has one.
    pub(super) fn guard_address(&mut self, instruction: Instruction) {
        let address = address_of(&instruction);
        if !has_address(&instruction) {
            self.asm.emit(Ok(instruction));
        } else if instruction.mnemonic() == Mnemonic::Lea {
            self.guard_lea(instruction);
        } else if address.segment_prefix != FS {
            self.asm.emit(Ok(with_address(instruction, confined(address))));
        } else if let Some(destination) = loaded_register(&instruction) {
            self.access_thread_local(instruction, destination);
        } else {
            self.with_scratch(|out, scratch| out.access_thread_local(instruction, scratch));
        }
    }

    fn access_thread_local(&mut self, instruction: Instruction, scratch: Register) {
        let address = self.flatten(address_of(&instruction), scratch);
        self.asm.emit(Ok(with_address(instruction, confined(address))));
    }

    /// On Linux FS points at the thread's own block. Here the LibOS keeps that pointer in `%fs:0`.
    fn flatten(&mut self, address: MemoryOperand, scratch: Register) -> MemoryOperand {
        op!(self, Mov_r64_rm64, scratch, thread_word(THREAD_POINTER));
        if address.base != Register::None {
            op!(self, Lea_r32_m, low(scratch), MemoryOperand::with_base_index(address.base.full_register(), scratch));
        }
        MemoryOperand { base: scratch, segment_prefix: Register::None, ..address }
    }

    /// Puts the offset in the window that `address` stands for in `scratch`.
    pub(super) fn load_address(&mut self, scratch: Register, mut address: MemoryOperand) {
        if address.segment_prefix == FS {
            address = self.flatten(address, scratch);
        }
        op!(self, Lea_r32_m, low(scratch), MemoryOperand { segment_prefix: Register::None, ..confined(address) });
    }

    /// Programs do 64-bit arithmetic on addresses, so unless the sum is sure to be in the window, it is the source that
    /// is cut to 32 bits and not the result.
    fn guard_lea(&mut self, instruction: Instruction) {
        let (destination, address) = (instruction.op0_register(), address_of(&instruction));
        if instruction.code() != Code::Lea_r64_m || !matches!(address.base, RSP | RIP) {
            return self.asm.emit(Ok(instruction));
        }
        let is_in_window = match address.base {
            RIP => address.displacement > -WINDOW_MARGIN,
            _ => address.index == Register::None && address.displacement.abs() < WINDOW_MARGIN,
        };
        let add_to_cut = |out: &mut Self, cut: Register| {
            op!(out, Lea_r32_m, low(cut), MemoryOperand::with_base_displ_size(address.base, 0, 0));
            op!(out, Lea_r64_m, destination, MemoryOperand { base: cut, ..address });
        };
        if is_in_window {
            op!(self, Lea_r32_m, low(destination), address);
        } else if address.index == destination {
            self.with_scratch(add_to_cut);
        } else {
            add_to_cut(self, destination);
        }
    }

    pub(super) fn guard_string(&mut self, mut instruction: Instruction) {
        let pointers = [(OpKind::MemorySegRSI, RSI), (OpKind::MemoryESRDI, RDI)];
        let is_used = |&(kind, _): &(OpKind, Register)| instruction.op_kinds().any(|used| used == kind);
        let pointers: Vec<_> = pointers.into_iter().filter(is_used).map(|(_, pointer)| pointer).collect();
        if instruction.has_rep_prefix() {
            instruction.set_has_repne_prefix(false);
        }
        self.borrow(R11, |out| {
            op!(out, Mov_r64_rm64, R11, runtime_word(WINDOW_BASE));
            for &pointer in &pointers {
                op!(out, Mov_rm32_r32, low(pointer), low(pointer));
                op!(out, Lea_r64_m, pointer, MemoryOperand { index: R11, ..at(pointer, 0) });
            }
            out.asm.emit(Ok(instruction));
            for &pointer in &pointers {
                op!(out, Mov_rm32_r32, low(pointer), low(pointer));
            }
        });
    }
}

/// The register that a plain load fills, if it can serve as the load's own scratch.
fn loaded_register(instruction: &Instruction) -> Option<Register> {
    let register = instruction.op0_register().full_register();
    let others = [RSP, instruction.memory_base().full_register(), instruction.memory_index().full_register()];
    (matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_r32_rm32) && !others.contains(&register))
        .then_some(register)
}

//! Instructions that have `%rsp` as an operand. It is an absolute address, but the program sees only its offset.
//!
//! `%rsp` is anchored at every branch: a small adjustment is followed by a touch in the same straight line, the
//! program's own or an added one.

use iced_x86::Register::{self, AL, ESP, R11, RSP};
use iced_x86::{Code, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess, OpKind};

use super::operands::{
    address_of, at, has_address, is_near_stack_pointer, low, registers, resized, runtime_word, without_idle_prefixes,
};
use super::{Emitter, expansions};
use crate::abi::{STACK_REACH, WINDOW_BASE};
use crate::decode::{self, Flow};

/// How many instructions are searched for a touch.
const LOOKAHEAD: usize = 16;

impl Emitter<'_> {
    pub(super) fn guard_stack_operand(&mut self, instruction: Instruction) {
        if is_small_adjustment(&instruction) {
            self.asm.emit(Ok(instruction));
            if !self.is_touched_soon() {
                self.touch();
            }
            return;
        }
        if let Some(narrow) = self.narrowed(instruction) {
            return self.set_stack_pointer(narrow);
        }
        let writes = writes_stack_pointer(&instruction);
        if !writes
            && matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
            && !has_address(&instruction)
        {
            return op!(self, Mov_r32_rm32, low(instruction.op0_register()), ESP);
        }
        // Anything else works on a copy of the offset.
        self.with_scratch(|out, copy| {
            op!(out, Mov_r32_rm32, low(copy), ESP);
            out.guard_address(replacing_stack_pointer(instruction, |size| resized(copy, size)));
            if writes {
                let set = |out: &mut Self| {
                    op!(out, Mov_r32_rm32, ESP, low(copy));
                    out.rebase_keeping_flags();
                };
                if copy == R11 { set(out) } else { out.borrow(R11, set) }
            }
        });
    }

    /// The same write into `%esp`, if a stack guard may follow it.
    fn narrowed(&self, instruction: Instruction) -> Option<Instruction> {
        let (code, is_arithmetic) = match instruction.code() {
            Code::Mov_r64_rm64 => (Code::Mov_r32_rm32, false),
            Code::Mov_rm64_r64 => (Code::Mov_rm32_r32, false),
            Code::Lea_r64_m => (Code::Lea_r32_m, false),
            Code::Add_r64_rm64 => (Code::Add_r32_rm32, true),
            Code::Add_rm64_r64 => (Code::Add_rm32_r32, true),
            Code::Sub_r64_rm64 => (Code::Sub_r32_rm32, true),
            Code::Sub_rm64_r64 => (Code::Sub_rm32_r32, true),
            Code::And_rm64_imm8 => (Code::And_rm32_imm8, true),
            _ => return None,
        };
        // The flags of a 32-bit operation are not those of the 64-bit one.
        let is_write = instruction.op0_kind() == OpKind::Register && instruction.op0_register() == RSP;
        if !is_write || instruction.has_segment_prefix() || (is_arithmetic && self.are_flags_live_after()) {
            return None;
        }
        let mut narrow = instruction;
        narrow.set_code(code);
        narrow.set_op0_register(ESP);
        match narrow.op1_kind() {
            OpKind::Register => narrow.set_op1_register(low(narrow.op1_register())),
            OpKind::Immediate8to64 => narrow.set_op1_kind(OpKind::Immediate8to32),
            _ => {}
        }
        Some(narrow)
    }

    pub(super) fn set_stack_pointer(&mut self, write_to_esp: Instruction) {
        if !self.are_flags_live_after() {
            self.guard_address(write_to_esp);
            return op!(self, Add_r64_rm64, RSP, runtime_word(WINDOW_BASE));
        }
        // The write reads its operands before the guard clobbers `%r11`, so they may include it.
        self.borrow(R11, |out| {
            out.guard_address(write_to_esp);
            out.rebase_keeping_flags();
        });
    }

    fn rebase_keeping_flags(&mut self) {
        op!(self, Mov_r64_rm64, R11, runtime_word(WINDOW_BASE));
        op!(self, Lea_r64_m, RSP, MemoryOperand::with_base_index(RSP, R11));
    }

    fn is_touched_soon(&mut self) -> bool {
        let mut node = self.node;
        for _ in 0..LOOKAHEAD {
            let Some(next) = node.next().map(|next| &self.graph.nodes[next]) else { return false };
            // A jump may lead to such a node, over its label or over instructions that overlap.
            if next.is_entry || next.is_called || next.is_jumped_to {
                return false;
            }
            let instruction = without_idle_prefixes(self.reader.at(next.address));
            match next.flow {
                Flow::Call | Flow::IndirectCall | Flow::Return => return true,
                Flow::Next if decode::does_nothing(&instruction) => {}
                Flow::Next if expansions::find(&instruction).is_some() => return false,
                Flow::Next if registers(&instruction).any(|it| it.full_register() == RSP) => return false,
                Flow::Next if is_touch(&instruction) => return true,
                Flow::Next => {}
                _ => return false,
            }
            node = next;
        }
        false
    }

    fn touch(&mut self) {
        if self.are_flags_live_after() {
            self.with_scratch(|out, scratch| op!(out, Movzx_r32_rm8, low(scratch), at(RSP, 0)));
        } else {
            op!(self, Test_rm8_r8, at(RSP, 0), AL);
        }
    }
}

fn is_small_adjustment(instruction: &Instruction) -> bool {
    let amount = match instruction.code() {
        Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 => {
            instruction.immediate(1) as i64
        }
        Code::Lea_r64_m if (instruction.memory_base(), instruction.memory_index()) == (RSP, Register::None) => {
            instruction.memory_displacement64() as i64
        }
        _ => return false,
    };
    amount.abs() <= STACK_REACH
}

fn is_touch(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Push | Pop => true,
        Mov | Movups | Movaps | Movdqa | Movdqu | Movq | Movsd | Or => {
            has_address(instruction) && is_near_stack_pointer(&address_of(instruction))
        }
        _ => false,
    }
}

fn writes_stack_pointer(instruction: &Instruction) -> bool {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    (0..instruction.op_count()).any(|index| {
        instruction.op_kind(index) == OpKind::Register
            && instruction.op_register(index).full_register() == RSP
            && !matches!(info.op_access(index), OpAccess::Read | OpAccess::CondRead)
    })
}

fn replacing_stack_pointer(mut instruction: Instruction, of_size: impl Fn(usize) -> Register) -> Instruction {
    for index in 0..instruction.op_count() {
        let register = instruction.op_register(index);
        if instruction.op_kind(index) == OpKind::Register && register.full_register() == RSP {
            instruction.set_op_register(index, of_size(register.size()));
        }
    }
    instruction
}

//! Instructions that no guard covers, or that an enclave cannot run, and the sequences that stand for them.

use iced_x86::Register::{self, AL, AX, EAX, EBP, EBX, ECX, EDX, ESP, RAX, RBP, RBX, RCX, RDX, RSP};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Mnemonic, OpKind};

use super::Emitter;
use super::operands::{address_of, at, confined, low, resized, thread_word};
use crate::abi::{self, FLAGS_WORD, LABEL, RETURN_LABEL};

type Expansion<'a> = fn(&mut Emitter<'a>, Instruction);

pub fn find<'a>(instruction: &Instruction) -> Option<Expansion<'a>> {
    use Mnemonic::*;
    Some(match instruction.mnemonic() {
        _ if instruction.is_string_instruction() => Emitter::guard_string,
        _ if instruction.is_vsib() => Emitter::gather,
        Mov if absolute_move(instruction.code()).is_some() => Emitter::move_absolute,
        Mov if instruction.code() == Code::Mov_r64_imm64 && spells_label(instruction.immediate64()) => {
            Emitter::move_label_bytes
        }
        Movsxd if instruction.code() == Code::Movsxd_r32_rm32 => |out, mut instruction| {
            instruction.set_code(Code::Mov_r32_rm32);
            out.guard(instruction);
        },
        Bt | Bts | Btr | Btc
            if instruction.op0_kind() == OpKind::Memory && instruction.op1_kind() == OpKind::Register =>
        {
            Emitter::test_bit
        }
        Leave => Emitter::leave,
        Enter => Emitter::enter,
        Xlatb => Emitter::look_up_byte,
        Popfq => Emitter::pop_flags,
        // Each has seven more encodings, which the verifier refuses.
        Lfence => |out, _| op!(out, Lfence),
        Mfence => |out, _| op!(out, Mfence),
        Sfence => |out, _| op!(out, Sfence),
        Cpuid => |out, _| {
            op!(out, Mov_r32_rm32, EBX, EAX);
            op!(out, Mov_r32_rm32, EDX, ECX);
            out.call_gate(abi::CPUID);
        },
        Rdtsc => |out, _| {
            op!(out, Mov_r64_rm64, RDX, RCX);
            out.call_gate(abi::RDTSC);
        },
        Rdtscp => |out, _| out.call_gate(abi::RDTSCP),
        Fxsave | Fxsave64 | Xsave | Xsave64 | Xsavec | Xsavec64 => Emitter::save_state,
        Fxrstor | Fxrstor64 | Xrstor | Xrstor64 => Emitter::restore_state,
        _ => return None,
    })
}

/// The ordinary form of a move that has a 64-bit address.
fn absolute_move(code: Code) -> Option<Code> {
    Some(match code {
        Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
        Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
        Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
        Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
        Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
        Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
        Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
        Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
        _ => return None,
    })
}

/// The next instruction might supply a label's last byte.
fn spells_label(constant: u64) -> bool {
    constant.to_le_bytes().windows(7).any(|part| LABEL.starts_with(part) || RETURN_LABEL.starts_with(part))
}

impl Emitter<'_> {
    fn move_absolute(&mut self, mut instruction: Instruction) {
        instruction.set_code(absolute_move(instruction.code()).expect("that is why it is expanded"));
        self.guard(instruction);
    }

    fn move_label_bytes(&mut self, mut instruction: Instruction) {
        instruction.set_immediate64(!instruction.immediate64());
        self.guard(instruction);
        self.guard_made(Instruction::with1(Code::Not_rm64, instruction.op0_register()));
    }

    fn guard_made(&mut self, instruction: Result<Instruction, iced_x86::IcedError>) {
        self.guard(instruction.expect("the operands fit the form"));
    }

    fn leave(&mut self, _: Instruction) {
        self.set_stack_pointer(Instruction::with2(Code::Mov_r32_rm32, ESP, EBP).expect("the operands fit the form"));
        op!(self, Pop_r64, RBP);
    }

    fn enter(&mut self, instruction: Instruction) {
        op!(self, Push_r64, RBP);
        op!(self, Mov_r32_rm32, EBP, ESP);
        let below = Instruction::with2(Code::Lea_r32_m, ESP, at(RSP, -i64::from(instruction.immediate16())));
        self.set_stack_pointer(below.expect("the operands fit the form"));
    }

    fn look_up_byte(&mut self, instruction: Instruction) {
        self.with_scratch(|out, index| {
            op!(out, Movzx_r32_rm8, low(index), AL);
            let address = MemoryOperand { segment_prefix: instruction.segment_prefix(), index, ..at(RBX, 0) };
            out.guard_made(Instruction::with2(Code::Mov_r8_rm8, AL, address));
        });
    }

    /// Sets the arithmetic flags and the direction flag. The others belong to the LibOS, and stay as they are.
    fn pop_flags(&mut self, _: Instruction) {
        const DIRECTION: u32 = 1 << 10;
        const OVERFLOW: u32 = 1 << 11;
        let upwards = self.asm.label();
        self.borrow(RAX, |out| {
            op!(out, Pop_r64, RAX);
            op!(out, Cld);
            op!(out, Test_EAX_imm32, EAX, DIRECTION);
            out.asm.jump_if(ConditionCode::e, upwards);
            op!(out, Std);
            out.asm.bind(upwards);
            // The sum overflows just if the bit is set.
            op!(out, Rol_rm16_imm8, AX, 8);
            op!(out, And_AL_imm8, AL, OVERFLOW >> 8);
            op!(out, Add_AL_imm8, AL, 0x7F);
            op!(out, Sahf);
        });
    }

    /// A bit's number in a register can reach any address. So this finds the bit's word, and branches to the same
    /// instruction with a constant number, which is as atomic as the original. ZF changes, as it may on AMD's CPUs.
    fn test_bit(&mut self, instruction: Instruction) {
        let number = instruction.op1_register();
        let (word_size, codes) = match number.size() {
            2 => (2u32, [Code::Bt_rm16_imm8, Code::Bts_rm16_imm8, Code::Btr_rm16_imm8, Code::Btc_rm16_imm8]),
            _ => (4, [Code::Bt_rm32_imm8, Code::Bts_rm32_imm8, Code::Btr_rm32_imm8, Code::Btc_rm32_imm8]),
        };
        let kinds = [Mnemonic::Bt, Mnemonic::Bts, Mnemonic::Btr, Mnemonic::Btc];
        let code = codes[kinds.iter().position(|&kind| kind == instruction.mnemonic()).expect("it is one of those")];
        let done = self.asm.label();
        self.with_scratch(|out, word| {
            out.load_address(word, address_of(&instruction));
            op!(out, Mov_rm64_r64, thread_word(FLAGS_WORD), word);
            match number.size() {
                2 => op!(out, Movsx_r64_rm16, word, number),
                4 => op!(out, Movsxd_r64_rm32, word, number),
                _ => op!(out, Mov_r64_rm64, word, number),
            }
            op!(out, Sar_rm64_imm8, word, 3);
            op!(out, And_rm64_imm8, word, -(word_size as i32));
            op!(out, Add_r64_rm64, word, thread_word(FLAGS_WORD));
            let leaf = |out: &mut Self, bit: u32| {
                let with_lock = Instruction::with2(code, confined(at(word, 0)), bit).map(|mut constant| {
                    constant.set_has_lock_prefix(instruction.has_lock_prefix());
                    constant
                });
                out.asm.emit(with_lock);
                out.asm.jump(done);
            };
            out.branch_on_bits(resized(number, 1), 0, 4 * word_size, &leaf);
            out.asm.bind(done);
        });
    }

    /// Has `leaf` write the code for each value of the bits of `register` from `bit` down, with `known` above them.
    fn branch_on_bits(&mut self, register: Register, known: u32, bit: u32, leaf: &impl Fn(&mut Self, u32)) {
        if bit == 0 {
            return leaf(self, known);
        }
        let is_set = self.asm.label();
        op!(self, Test_rm8_imm8, register, bit);
        self.asm.jump_if(ConditionCode::ne, is_set);
        self.branch_on_bits(register, known, bit / 2, leaf);
        self.asm.bind(is_set);
        self.branch_on_bits(register, known | bit, bit / 2, leaf);
    }
}

//! Gathers, and the instructions that save and restore all the vector registers.

use iced_x86::Register::{self, RSP, XMM0, YMM0};
use iced_x86::{ConditionCode, Instruction, MemoryOperand, Mnemonic};

use super::Emitter;
use super::operands::{address_of, at, confined, low, thread_word};
use crate::abi::THREAD_POINTER;

// Offsets in the standard format of `xsave`. The x87's state is in its usual place, but in the format of `fnsave`.
const CONTROL_WORD: i64 = 0;
const MXCSR: i64 = 24;
const X87: i64 = 32;
const LOWER_HALVES: i64 = 160;
const COMPONENTS: i64 = 512;
const UPPER_HALVES: i64 = 576;

// A gather's copies of its operands, below the red zone.
const GATHER_FRAME: i64 = 128 + 96;
const INDICES: i64 = 0;
const MASK: i64 = 32;
const RESULT: i64 = 64;

fn has_upper_halves(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    !matches!(instruction.mnemonic(), Fxsave | Fxsave64 | Fxrstor | Fxrstor64)
}

impl Emitter<'_> {
    /// Saves every component, whichever are asked for.
    pub(super) fn save_state(&mut self, instruction: Instruction) {
        self.with_scratch(|out, area| {
            let field = |offset| confined(at(area, offset));
            out.load_address(area, address_of(&instruction));
            op!(out, Fnstcw_m2byte, field(CONTROL_WORD));
            op!(out, Fnsave_m108byte, field(X87));
            op!(out, Frstor_m108byte, field(X87));
            op!(out, Stmxcsr_m32, field(MXCSR));
            for number in 0..16u32 {
                let offset = 16 * i64::from(number);
                op!(out, VEX_Vmovups_xmmm128_xmm, field(LOWER_HALVES + offset), XMM0 + number);
                if has_upper_halves(&instruction) {
                    op!(out, VEX_Vextractf128_xmmm128_ymm_imm8, field(UPPER_HALVES + offset), YMM0 + number, 1);
                }
            }
            if has_upper_halves(&instruction) {
                op!(out, Mov_rm64_imm32, field(COMPONENTS), 0b111);
            }
        });
    }

    pub(super) fn restore_state(&mut self, instruction: Instruction) {
        self.with_scratch(|out, area| {
            let field = |offset| confined(at(area, offset));
            out.keeping_flags(area, |out| {
                out.load_address(area, address_of(&instruction));
                op!(out, Frstor_m108byte, field(X87));
                op!(out, Ldmxcsr_m32, field(MXCSR));
                if has_upper_halves(&instruction) {
                    out.restore_upper_halves(|number| field(UPPER_HALVES + 16 * i64::from(number)));
                }
                for number in 0..16u32 {
                    op!(out, Movups_xmm_xmmm128, XMM0 + number, field(LOWER_HALVES + 16 * i64::from(number)));
                }
            });
        });
    }

    /// Loading halves that are zero anyway would slow down the SSE code that follows.
    fn restore_upper_halves(&mut self, half: impl Fn(u32) -> MemoryOperand) {
        let done = self.asm.label();
        op!(self, VEX_Vzeroupper);
        op!(self, VEX_Vmovups_xmm_xmmm128, XMM0, half(0));
        (1..16).for_each(|number| op!(self, VEX_Vorps_xmm_xmm_xmmm128, XMM0, XMM0, half(number)));
        op!(self, VEX_Vptest_xmm_xmmm128, XMM0, XMM0);
        self.asm.jump_if(ConditionCode::e, done);
        for number in 0..16u32 {
            op!(self, VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, YMM0 + number, YMM0 + number, half(number), 1);
        }
        self.asm.bind(done);
    }

    /// Loads one element at a time, through copies of the operands on the stack.
    pub(super) fn gather(&mut self, instruction: Instruction) {
        let (result, mask, address) =
            (instruction.op0_register(), instruction.op2_register(), address_of(&instruction));
        let (size, index_size) = (instruction.memory_size().size(), if instruction.is_vsib64() { 8 } else { 4 });
        let count = (result.size() / size).min(address.index.size() / index_size);
        let whole = |register: Register| YMM0 + register.number() as u32;
        let base_shift = if address.base.full_register() == RSP { GATHER_FRAME } else { 0 };

        op!(self, Lea_r64_m, RSP, at(RSP, -GATHER_FRAME));
        for (offset, register) in [(INDICES, address.index), (MASK, mask), (RESULT, result)] {
            op!(self, VEX_Vmovups_ymmm256_ymm, at(RSP, offset), whole(register));
        }
        self.with_scratch(|out, scratch| {
            out.keeping_flags(scratch, |out| {
                for element in 0..count {
                    let (skip, offset) = (out.asm.label(), (element * size) as i64);
                    op!(out, Cmp_rm8_imm8, at(RSP, MASK + offset + size as i64 - 1), 0);
                    out.asm.jump_if(ConditionCode::ns, skip);
                    op!(
                        out,
                        Imul_r32_rm32_imm8,
                        low(scratch),
                        at(RSP, INDICES + (element * index_size) as i64),
                        address.scale
                    );
                    if address.segment_prefix == Register::FS {
                        op!(out, Add_r64_rm64, scratch, thread_word(THREAD_POINTER));
                    }
                    let displacement = address.displacement.wrapping_add(base_shift);
                    let source = confined(MemoryOperand { index: scratch, scale: 1, displacement, ..address });
                    if size == 8 {
                        op!(out, Mov_r64_rm64, scratch, source);
                        op!(out, Mov_rm64_r64, at(RSP, RESULT + offset), scratch);
                    } else {
                        op!(out, Mov_r32_rm32, low(scratch), source);
                        op!(out, Mov_rm32_r32, at(RSP, RESULT + offset), low(scratch));
                    }
                    out.asm.bind(skip);
                }
            });
        });
        match count * size {
            8 => op!(self, VEX_Vmovq_xmm_xmmm64, result, at(RSP, RESULT)),
            16 => op!(self, VEX_Vmovups_xmm_xmmm128, result, at(RSP, RESULT)),
            _ => op!(self, VEX_Vmovups_ymm_ymmm256, result, at(RSP, RESULT)),
        }
        op!(self, Lea_r64_m, RSP, at(RSP, GATHER_FRAME));
        // The first is a touch.
        let mask = XMM0 + mask.number() as u32;
        op!(self, VEX_Vmovd_xmm_rm32, mask, at(RSP, -4));
        op!(self, VEX_Vxorps_xmm_xmm_xmmm128, mask, mask, mask);
    }
}

//! Decodes the guest's instructions, and says which of them a SIP can have.

use iced_x86::{Code, CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::input::Text;

/// Where control goes after an instruction.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Flow {
    Next,
    Branch,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    /// The program's own `ud2` or `hlt`.
    Stop,
    /// No instruction, or one that becomes `ud2`.
    Unavailable,
}

impl Flow {
    /// Whether the next instruction can run after it, at once or after a return.
    pub fn continues(self) -> bool {
        matches!(self, Self::Next | Self::Branch | Self::Call | Self::IndirectCall | Self::SystemCall)
    }

    /// Whether it takes `%r10` and `%r11` from the guest.
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Call | Self::IndirectJump | Self::IndirectCall | Self::Return | Self::SystemCall)
    }

    pub fn has_target(self) -> bool {
        matches!(self, Self::Branch | Self::Jump | Self::Call)
    }
}

pub struct Reader<'a> {
    text: &'a Text,
    decoder: Decoder<'a>,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a Text) -> Self {
        Self { text, decoder: Decoder::new(64, &text.bytes, DecoderOptions::NONE) }
    }

    /// `address` lies in the text. An invalid instruction has a length too, after which a sweep can go on.
    pub fn at(&mut self, address: u32) -> Instruction {
        let offset = (address - self.text.start) as usize;
        self.decoder.set_position(offset).expect("the address is in the text");
        self.decoder.set_ip(address.into());
        let mut instruction = self.decoder.decode();
        if instruction.is_invalid() {
            let length = unknown_length(&self.text.bytes[offset..]).unwrap_or(1);
            instruction.set_len(length);
            instruction.set_next_ip(u64::from(address) + length as u64);
        }
        instruction
    }
}

/// The length of an instruction with an EVEX or XOP prefix, for which the decoder has no tables.
fn unknown_length(bytes: &[u8]) -> Option<usize> {
    let (modrm_at, immediate) = match *bytes {
        [0x62, map, _, _, 0x70..=0x73 | 0xC2 | 0xC4..=0xC6, ..] if map & 7 == 1 => (5, 1),
        [0x62, map, ..] => (5, usize::from(map & 7 == 3)),
        [0x8F, map, ..] => (4, *[1, 0, 4].get(usize::from(map & 31).checked_sub(8)?)?),
        _ => return None,
    };
    let modrm = *bytes.get(modrm_at)?;
    let (mode, has_index) = (modrm >> 6, modrm >> 6 != 3 && modrm & 7 == 4);
    let base = if has_index { *bytes.get(modrm_at + 1)? & 7 } else { modrm & 7 };
    let displacement = match mode {
        0 if base == 5 => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    Some(modrm_at + 1 + usize::from(has_index) + displacement + immediate)
}

pub fn flow(instruction: &Instruction) -> Flow {
    match instruction.code() {
        Code::Syscall => Flow::SystemCall,
        Code::Retnq | Code::Retnq_imm16 => Flow::Return,
        Code::Call_rel32_64 => Flow::Call,
        Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Flow::Jump,
        Code::Ud2 | Code::Ud1_r32_rm32 | Code::Ud1_r64_rm64 | Code::Hlt => Flow::Stop,
        Code::Int3 => Flow::Next,
        Code::Jrcxz_rel8_64 | Code::Loop_rel8_64_RCX | Code::Loope_rel8_64_RCX | Code::Loopne_rel8_64_RCX => {
            Flow::Branch
        }
        _ if instruction.is_jcc_short_or_near() => Flow::Branch,
        _ if does_nothing(instruction) => Flow::Next,
        _ if !has_plain_operands(instruction) => Flow::Unavailable,
        Code::Call_rm64 => Flow::IndirectCall,
        Code::Jmp_rm64 => Flow::IndirectJump,
        _ if instruction.flow_control() == FlowControl::Next && is_available(instruction) => Flow::Next,
        _ => Flow::Unavailable,
    }
}

/// Whether it may be there only to align what follows.
pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Whether it is left out: a no-op, or a hint that a CPU without its extension takes for one.
pub fn does_nothing(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.code() == Code::Prefetchreserved3_m8
        || matches!(
            instruction.mnemonic(),
            Nop | Reservednop
                | Endbr32
                | Endbr64
                | Rdsspd
                | Rdsspq
                | Cldemote
                | Prefetch
                | Prefetchwt1
                | Prefetchit0
                | Prefetchit1
        )
}

fn has_plain_operands(instruction: &Instruction) -> bool {
    let is_plain = |register: Register| {
        register.is_gpr() || register.is_xmm() || register.is_ymm() || register.is_mm() || register.is_st()
    };
    (0..instruction.op_count()).all(|index| match instruction.op_kind(index) {
        OpKind::Register => is_plain(instruction.op_register(index)),
        OpKind::Memory if instruction.mnemonic() == Mnemonic::Lea => true,
        OpKind::Memory => match instruction.segment_prefix() {
            Register::FS => !instruction.is_ip_rel_memory_operand(),
            segment => segment != Register::GS,
        },
        OpKind::MemorySegRSI => !matches!(instruction.segment_prefix(), Register::FS | Register::GS),
        OpKind::MemorySegESI | OpKind::MemoryESEDI | OpKind::MemorySegEDI | OpKind::MemorySegRDI => false,
        _ => true,
    })
}

/// Whether the verifier accepts the instruction, or the translator has an expansion for it.
fn is_available(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.code() {
        Code::Bswap_r16 | Code::Movsxd_r16_rm16 => return false,
        Code::Fldenv_m14byte | Code::Fnstenv_m14byte | Code::Frstor_m94byte | Code::Fnsave_m94byte => return false,
        _ => {}
    }
    match instruction.mnemonic() {
        Push | Pop => instruction.stack_pointer_increment().abs() == 8,
        Leave => instruction.code() == Code::Leaveq,
        Enter => instruction.code() == Code::Enterq_imm16_imm8 && instruction.immediate8_2nd() == 0,
        Fstpnce | Fneni | Fndisi | Fnsetpm => false,
        Mov | Movzx | Movsx | Movsxd | Movbe | Lea | Xchg | Xadd | Cmpxchg | Cmpxchg8b | Cmpxchg16b | Bswap | Xlatb
        | Cbw | Cwd | Cwde | Cdq | Cdqe | Cqo | Add | Adc | Sub | Sbb | Cmp | Inc | Dec | Neg | Mul | Imul | Div
        | Idiv | And | Or | Xor | Not | Test | Shl | Sal | Shr | Sar | Rol | Ror | Rcl | Rcr | Shld | Shrd | Bt
        | Bts | Btr | Btc | Bsf | Bsr | Clc | Stc | Cmc | Cld | Std | Lahf | Sahf | Pushfq | Popfq | Wait | Pause => {
            true
        }
        Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp | Setl | Setge
        | Setle | Setg => true,
        Cpuid | Rdtsc | Rdtscp | Xgetbv => true,
        Fxsave | Fxsave64 | Fxrstor | Fxrstor64 | Xsave | Xsave64 | Xsavec | Xsavec64 | Xrstor | Xrstor64 => true,
        Insb | Insw | Insd | Outsb | Outsw | Outsd => false,
        _ => instruction.is_string_instruction() || instruction.cpuid_features().iter().all(|it| only_computes(*it)),
    }
}

fn only_computes(extension: CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        extension,
        FPU | FPU287
            | FPU387
            | CMOV
            | MMX
            | SSE
            | SSE2
            | SSE3
            | SSSE3
            | SSE4_1
            | SSE4_2
            | AVX
            | AVX2
            | FMA
            | F16C
            | BMI1
            | BMI2
            | ADX
            | POPCNT
            | LZCNT
            | AES
            | PCLMULQDQ
            | SHA
            | RDRAND
            | RDSEED
            | PREFETCHW
            | CLFSH
            | CLFLUSHOPT
    )
}

//! The switch between the LibOS and a SIP. It uses jumps alone, so the CPU's return predictor stays in step with the
//! SIP's calls, and it never touches the SIP's stack.
//!
//! A SIP cannot set AC or TF, since the verifier rejects `popf` and resuming sets only DF and the arithmetic flags. So
//! DF is all there is to reset on the way in. On the way out every register is loaded from the context, so none holds a
//! value of the LibOS's.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use crate::context::Context;
use crate::cpu::{Block, THROUGH_GATE, THROUGH_STRING_GATE};

const DIRECTION_FLAG: u16 = 0x400;
const OVERFLOW_FLAG: u16 = 0x800;

unsafe extern "C" {
    pub(crate) fn occlum_gate();
    pub(crate) fn occlum_string_gate();
}

pub(crate) fn address() -> u64 {
    occlum_gate as *const () as u64
}

/// Runs the thread that `context` describes until it enters the gate or the handler stops it, and saves it there.
///
/// # Safety
///
/// GS, the bounds and the block's `sip_rip` and `sip_rsp` must be those of a verified SIP whose guards hold from there
/// on.
#[inline(always)]
pub(crate) unsafe fn enter(context: &mut Context) {
    // SAFETY: the SIP can come back only through `occlum_save_context`, which restores RSP and jumps to label 3. Every
    // other register is saved here or declared clobbered.
    unsafe {
        asm!(
            "push rbx",
            "push rbp",
            "lea rax, [rip + 3f]",
            "mov fs:[{kernel_rip}], rax",
            "mov fs:[{kernel_rsp}], rsp",
            "mov fs:[{context}], rdi",
            // Loading upper halves that are zero anyway would slow down the SSE code that most programs use.
            "cmp byte ptr [rdi + {has_upper_halves}], 0",
            "jnz 4f",
            "vzeroupper",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "vmovaps xmm\\n, [rdi + {vectors} + 32 * \\n]",
            ".endr",
            "2:",
            // `popfq` is slow. The addition overflows if OF is to be set, and `sahf` sets the other arithmetic flags.
            "movzx eax, word ptr [rdi + {flags}]",
            "test ah, {direction} >> 8",
            "jz 5f",
            "std",
            "5:",
            "rol ax, 8",
            "and al, {overflow} >> 8",
            "add al, 0x7F",
            "sahf",
            "lea rsp, [rdi + {registers}]",
            ".irp register, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx",
            "pop \\register",
            ".endr",
            "mov rsp, fs:[{sip_rsp}]",
            "jmp qword ptr fs:[{sip_rip}]",
            "4:",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "vmovaps ymm\\n, [rdi + {vectors} + 32 * \\n]",
            ".endr",
            "jmp 2b",
            "3:",
            "pop rbp",
            "pop rbx",
            kernel_rip = const offset_of!(Block, kernel_rip),
            kernel_rsp = const offset_of!(Block, kernel_rsp),
            context = const offset_of!(Block, context),
            sip_rip = const offset_of!(Block, sip_rip),
            sip_rsp = const offset_of!(Block, sip_rsp),
            vectors = const offset_of!(Context, vectors),
            registers = const offset_of!(Context, registers),
            flags = const offset_of!(Context, flags),
            has_upper_halves = const offset_of!(Context, has_upper_halves),
            direction = const DIRECTION_FLAG,
            overflow = const OVERFLOW_FLAG,
            in("rdi") context,
            out("rax") _, out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
        );
    }
}

global_asm!(
    ".globl occlum_gate, occlum_save_context, occlum_string_gate",
    "occlum_string_gate:",
    "mov qword ptr fs:[{cause}], {through_string_gate}",
    "jmp occlum_save_context",
    ".p2align 5",
    "occlum_gate:",
    "mov qword ptr fs:[{cause}], {through_gate}",
    "occlum_save_context:",
    "mov fs:[{sip_rsp}], rsp",
    "mov rsp, fs:[{context}]",
    "lea rsp, [rsp + {registers_end}]",
    ".irp register, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8",
    "push \\register",
    ".endr",
    "mov rdi, fs:[{context}]",
    "mov rsp, fs:[{kernel_rsp}]",
    "pushfq",
    "pop qword ptr [rdi + {flags}]",
    "cld",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
    "vmovaps [rdi + {vectors} + 32 * \\n], ymm\\n",
    ".endr",
    ".irp n, 1, 2, 3, 4, 5, 6, 7",
    "vpor ymm0, ymm0, ymm\\n",
    ".endr",
    ".irp n, 9, 10, 11, 12, 13, 14, 15",
    "vpor ymm8, ymm8, ymm\\n",
    ".endr",
    "vpor ymm0, ymm0, ymm8",
    "vextracti128 xmm0, ymm0, 1",
    "vptest xmm0, xmm0",
    "setnz byte ptr [rdi + {has_upper_halves}]",
    "vzeroupper",
    "jmp qword ptr fs:[{kernel_rip}]",
    cause = const offset_of!(Block, cause),
    through_gate = const THROUGH_GATE,
    through_string_gate = const THROUGH_STRING_GATE,
    context = const offset_of!(Block, context),
    sip_rsp = const offset_of!(Block, sip_rsp),
    kernel_rip = const offset_of!(Block, kernel_rip),
    kernel_rsp = const offset_of!(Block, kernel_rsp),
    vectors = const offset_of!(Context, vectors),
    registers_end = const offset_of!(Context, registers) + size_of::<crate::Registers>(),
    flags = const offset_of!(Context, flags),
    has_upper_halves = const offset_of!(Context, has_upper_halves),
);

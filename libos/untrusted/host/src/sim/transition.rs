//! The host's side of a jump into the enclave, and the segment bases that change with it.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

use occlum_abi::sgx::leaf;

use crate::backend::{DEFAULT_MXCSR, Registers};

/// What `transition` takes and gives.
#[repr(C)]
pub struct Transition {
    pub registers: Registers,
    /// On the way in, `ERESUME` or else CSSA; on the way out, `EEXIT` or else `ERESUME`.
    pub rax: u64,
    pub tcs: u64,
    pub entry: u64,
    pub fs: u64,
    pub gs: u64,
    /// PKRU inside, or zero to leave it alone.
    pub keys: u32,
    /// Where `EENTER` puts the host's RSP and RBP.
    pub frame_stack: u64,
    /// Where the way back is recorded.
    pub host_stack: *mut u64,
    pub exit_point: *mut u64,
}

pub fn read_fs() -> u64 {
    let base;
    // SAFETY: only reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// # Safety
///
/// Until FS is the host thread's own again, nothing may use thread-local storage.
pub unsafe fn write_fs(base: u64) {
    // SAFETY: by this function's contract.
    unsafe { asm!("wrfsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}

pub fn read_gs() -> u64 {
    let base;
    // SAFETY: only reads a register.
    unsafe { asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

pub fn write_gs(base: u64) {
    // SAFETY: the host does not use GS.
    unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}

/// Whether `address` is that of the `ERESUME` in [`transition`].
pub fn is_own_resumption(address: u64) -> bool {
    unsafe extern "C" {
        fn occlum_resume();
    }
    address == occlum_resume as *const () as u64
}

/// Jumps into the enclave, or executes `ERESUME` for the signal handler to emulate, and returns when it is left.
///
/// # Safety
///
/// The simulator's signal handler must be installed, and `state` must describe a TCS that admits the entry.
#[unsafe(naked)]
pub unsafe extern "C" fn transition(state: &mut Transition) {
    naked_asm!(
        ".irp register, rbp, rbx, r12, r13, r14, r15, rdi",
        "push \\register",
        ".endr",
        "mov rbp, rsp",
        "mov r10, rdi",
        "lea rcx, [rip + 3f]",
        "mov rax, [r10 + {exit_point}]",
        "mov [rax], rcx",
        "mov rax, [r10 + {host_stack}]",
        "mov [rax], rsp",
        "mov rax, [r10 + {rax}]",
        "mov rbx, [r10 + {tcs}]",
        "cmp eax, {eresume}",
        "je occlum_resume",
        "mov r11, [r10 + {frame_stack}]",
        "mov [r11], rsp",
        "mov [r11 + 8], rbp",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov r12, [r10 + 16]",
        "mov r8, [r10 + 24]",
        "mov r9, [r10 + 32]",
        "mov r11, [r10 + {gs}]",
        "wrgsbase r11",
        "mov r11, [r10 + {fs}]",
        "wrfsbase r11",
        "mov r11, [r10 + {entry}]",
        "mov r13, rax",
        "mov eax, [r10 + {keys}]",
        "test eax, eax",
        "jz 2f",
        "xor ecx, ecx",
        "xor edx, edx",
        "wrpkru",
        "2:",
        "mov rax, r13",
        "lea rcx, [rip + 3f]",
        "mov rdx, r12",
        "jmp r11",
        ".globl occlum_resume",
        "occlum_resume:",
        "enclu",
        "3:",
        "cld",
        "fninit",
        "push {mxcsr}",
        "ldmxcsr [rsp]",
        "pop r10",
        "pop r10",
        "mov [r10], rdi",
        "mov [r10 + 8], rsi",
        "mov [r10 + 16], rdx",
        "mov [r10 + 24], r8",
        "mov [r10 + 32], r9",
        "mov [r10 + {rax}], rax",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
        rax = const offset_of!(Transition, rax),
        tcs = const offset_of!(Transition, tcs),
        entry = const offset_of!(Transition, entry),
        fs = const offset_of!(Transition, fs),
        gs = const offset_of!(Transition, gs),
        keys = const offset_of!(Transition, keys),
        frame_stack = const offset_of!(Transition, frame_stack),
        host_stack = const offset_of!(Transition, host_stack),
        exit_point = const offset_of!(Transition, exit_point),
        mxcsr = const DEFAULT_MXCSR,
        eresume = const leaf::ERESUME,
    )
}

//! One stay in the enclave, through `__vdso_sgx_enter_enclave`.
//!
//! After an interrupt the vDSO resumes the enclave by itself. So the handler of [`INTERRUPT`] moves the thread past
//! the vDSO's `ENCLU`, to where an `EEXIT` would have taken it, and the call returns with the SSA frame still in use.

use std::arch::asm;
use std::cell::Cell;
use std::sync::Once;
use std::{io, mem, ptr};

use libc::{REG_RAX, REG_RBX, REG_RCX, REG_RIP, c_int, c_void, siginfo_t, ucontext_t};
use occlum_abi::sgx::leaf;

use super::uapi::EnclaveRun;
use crate::backend::{DEFAULT_MXCSR, ENCLU, Entry, Fault, Registers, is_enclu_at};
use crate::tick::{self, INTERRUPT};

pub enum Outcome {
    Left(Registers),
    Interrupted,
    /// An exception in the enclave, or of `ERESUME` itself: the vDSO cannot tell.
    Faulted(Fault),
    /// An exception of `EENTER`.
    Refused(Fault),
}

thread_local! {
    /// The TCS that this thread last entered.
    static TCS: Cell<u64> = const { Cell::new(0) };
    static WAS_INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

pub fn catch_interrupts() {
    static INSTALLED: Once = Once::new();
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for. The signal
    // can be caught, so this cannot fail.
    INSTALLED.call_once(|| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_interrupt as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(INTERRUPT, &raw const action, ptr::null_mut());
    });
}

/// An asynchronous exit restores the host's FS and stack, so this is ordinary code.
extern "C" fn on_interrupt(_: c_int, _: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid context.
    let registers = unsafe { &mut (*context.cast::<ucontext_t>()).uc_mcontext.gregs };
    let [rax, rbx, rcx, rip] = [REG_RAX, REG_RBX, REG_RCX, REG_RIP].map(|name| registers[name as usize] as u64);
    // SAFETY: the thread was about to execute the instruction there.
    if rax == leaf::ERESUME.into() && rbx == TCS.get() && rcx == rip && unsafe { is_enclu_at(rip) } {
        registers[REG_RIP as usize] += ENCLU.len() as i64;
        WAS_INTERRUPTED.set(true);
    } else {
        tick::note_missed();
    }
}

/// The vDSO promises the enclave's registers only to this callback.
unsafe extern "C" fn on_exit(rdi: u64, rsi: u64, rdx: u64, _: u64, r8: u64, r9: u64, run: *mut EnclaveRun) -> c_int {
    // SAFETY: `enter` has put the address of its own registers there.
    unsafe { *((*run).user_data as *mut Registers) = [rdi, rsi, rdx, r8, r9] };
    0
}

/// # Safety
///
/// `function` must be the vDSO's, and `tcs` that of one of our enclaves. A resumption must be made from as deep in the
/// same stack as the entry that it resumes, since the enclave leaves with that entry's RSP and RBP.
pub unsafe fn enter(function: u64, tcs: u64, entry: Entry) -> io::Result<Outcome> {
    let (leaf, [rdi, rsi, rdx, r8, r9]) = match entry {
        Entry::Enter(registers) => (leaf::EENTER, registers),
        Entry::Resume => (leaf::ERESUME, [0; 5]),
    };
    let mut registers: Registers = [0; 5];
    let mut run =
        EnclaveRun { user_handler: Some(on_exit), user_data: &raw mut registers as u64, ..EnclaveRun::new(tcs) };
    TCS.set(tcs);
    let status: c_int;
    // SAFETY: by this function's contract. The vDSO saves only RBX and RBP, and the stack stays aligned. An exit for a
    // floating-point exception leaves it pending, and any asynchronous exit leaves DF as the enclave had it.
    unsafe {
        asm!(
            "push {mxcsr}",
            "push r10",
            "call r11",
            "cld",
            "fninit",
            "ldmxcsr [rsp + 8]",
            "add rsp, 16",
            mxcsr = const DEFAULT_MXCSR,
            in("rdi") rdi, in("rsi") rsi, in("rdx") rdx, in("rcx") u64::from(leaf), in("r8") r8, in("r9") r9,
            in("r10") &raw mut run, in("r11") function,
            lateout("eax") status, lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("C"),
        );
    }
    if status != 0 {
        return Err(io::Error::from_raw_os_error(-status));
    }
    let fault = Fault {
        vector: run.exception_vector as u8,
        error_code: run.exception_error_code.into(),
        address: run.exception_address,
    };
    Ok(match run.function {
        _ if WAS_INTERRUPTED.replace(false) => Outcome::Interrupted,
        leaf::EEXIT => Outcome::Left(registers),
        leaf::ERESUME => Outcome::Faulted(fault),
        _ => Outcome::Refused(fault),
    })
}

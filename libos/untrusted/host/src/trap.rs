//! The signals by which a thread that is in the enclave comes back, and the stack on which they are handled.

use std::{io, mem, ptr};

use libc::{c_int, c_void, siginfo_t, ucontext_t};

use crate::backend::Fault;
use crate::confine::keys;
use crate::tick::INTERRUPT;

pub const TRAP_FLAG: i64 = 1 << 8;
pub const ALIGNMENT_FLAG: i64 = 1 << 18;

const SIGNALS: [c_int; 7] = {
    use libc::*;
    [SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGTRAP, SIGSYS, INTERRUPT]
};
/// No other stack for signals has this size.
const STACK_SIZE: usize = 129 << 10;

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn install(handler: extern "C" fn(c_int, *mut siginfo_t, *mut c_void)) -> io::Result<()> {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaddset(&raw mut action.sa_mask, INTERRUPT);
        SIGNALS.into_iter().try_for_each(|signal| check(libc::sigaction(signal, &raw const action, ptr::null_mut())))
    }
}

/// Gives the thread a stack for the handler, whose lowest word is `note`. Any other handler would run with the enclave's
/// registers, so the thread takes no other signal.
pub fn attach_thread(note: usize) -> io::Result<()> {
    // Without it the kernel would write below the enclave's RSP, if that pointed into this stack.
    const SS_AUTODISARM: c_int = 1 << 31;
    let stack = Box::leak(Box::<[usize]>::new_uninit_slice(STACK_SIZE / size_of::<usize>()));
    stack[0].write(note);
    let ss_flags = if keys::are_on() { SS_AUTODISARM } else { 0 };
    let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags, ss_size: STACK_SIZE };
    // SAFETY: the stack is never freed, and zeros are a valid `sigset_t`.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::sigfillset(&raw mut blocked);
        // Job control must still be able to stop a background run that uses its terminal.
        for signal in SIGNALS.into_iter().chain([libc::SIGTTIN, libc::SIGTTOU]) {
            libc::sigdelset(&raw mut blocked, signal);
        }
        check(libc::pthread_sigmask(libc::SIG_SETMASK, &raw const blocked, ptr::null_mut()))?;
        check(libc::sigaltstack(&raw const stack, ptr::null_mut()))
    }
}

/// The note of the thread that has this signal, if it is attached. No register has a say in this.
pub fn note_of(context: &ucontext_t) -> Option<usize> {
    // SAFETY: `attach_thread` has written it.
    (context.uc_stack.ss_size == STACK_SIZE).then(|| unsafe { context.uc_stack.ss_sp.cast::<usize>().read() })
}

/// A page fault's error code. The CPU blames a key only if the page is present, and Linux does for any.
pub fn error_code(signal: c_int, info: &siginfo_t, context: &ucontext_t) -> u32 {
    const SEGV_PKUERR: c_int = 4;
    let is_keys = (signal, info.si_code) == (libc::SIGSEGV, SEGV_PKUERR);
    context.uc_mcontext.gregs[libc::REG_ERR as usize] as u32 | if is_keys { Fault::REFUSED_BY_KEY } else { 0 }
}

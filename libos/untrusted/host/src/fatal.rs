//! Ends the host process as a signal ended the first program, so that its parent sees what it would see natively.

use std::{mem, process, ptr};

/// Dies of `signal`. Where that cannot kill us, as in a container's first process, exits with the shell's status for
/// it.
pub fn die_of(signal: u8) -> ! {
    let number = libc::c_int::from(signal);
    // SAFETY: these calls get plain numbers and a signal set on our stack, and install no handler.
    unsafe {
        // A core dump would hold the enclave's memory and keys.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(number, libc::SIG_DFL);
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        libc::raise(number);
    }
    process::exit(128 + number)
}

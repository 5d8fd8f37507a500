//! The signal that makes a virtual CPU leave the enclave, and the timer that sends it, so that the LibOS can pre-empt.

use std::cell::Cell;
use std::{io, mem, ptr};

/// Nothing else uses it, and it is ignored by default.
pub const INTERRUPT: libc::c_int = libc::SIGURG;
/// Nanoseconds between ticks, as in a Linux built with `HZ=250`.
pub const PERIOD: u64 = 4_000_000;

thread_local! {
    static MISSED: Cell<bool> = const { Cell::new(false) };
}

/// For a back end's signal handler: the signal came while the thread was outside the enclave.
pub fn note_missed() {
    MISSED.set(true);
}

pub fn take_missed() -> bool {
    MISSED.replace(false)
}

fn change_mask(how: libc::c_int) {
    // SAFETY: zeros are the empty set, which outlives the calls.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigaddset(&raw mut signals, INTERRUPT);
        libc::pthread_sigmask(how, &raw const signals, ptr::null_mut());
    }
}

/// Runs a system call that any signal would abort, as it does `fallocate` on a tmpfs before Linux 6.11. A tick that
/// falls due meanwhile comes afterwards.
pub fn held_off<T>(call: impl FnOnce() -> T) -> T {
    change_mask(libc::SIG_BLOCK);
    let result = call();
    change_mask(libc::SIG_UNBLOCK);
    result
}

/// A timer for the thread that makes it.
pub struct Ticker(libc::timer_t);

impl Ticker {
    pub fn new() -> io::Result<Self> {
        let mut timer = ptr::null_mut();
        change_mask(libc::SIG_UNBLOCK);
        // SAFETY: zeros are a valid `sigevent`, and the call writes only what it is given.
        let created = unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, INTERRUPT);
            event.sigev_notify_thread_id = libc::gettid();
            libc::timer_create(libc::CLOCK_MONOTONIC, &raw mut event, &raw mut timer)
        };
        if created == 0 { Ok(Self(timer)) } else { Err(io::Error::last_os_error()) }
    }

    pub fn set_running(&self, running: bool) {
        let period = libc::timespec { tv_sec: 0, tv_nsec: if running { PERIOD as i64 } else { 0 } };
        let setting = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: the timer exists and the setting is valid, so this cannot fail either.
        unsafe { libc::timer_settime(self.0, 0, &raw const setting, ptr::null_mut()) };
    }
}

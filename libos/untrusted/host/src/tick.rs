//! The signal that makes a virtual CPU leave the enclave, and the timer that sends it, so that the LibOS can pre-empt.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::Duration;

use nix::sys::signal::{SigEvent, SigSet, SigevNotify, SigmaskHow, Signal, pthread_sigmask};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;
use nix::unistd::gettid;

/// Nothing else uses it, and it is ignored by default.
pub const SIGNAL: Signal = Signal::SIGURG;
/// Its number, for the signal handlers.
pub const INTERRUPT: libc::c_int = SIGNAL as libc::c_int;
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

fn change_mask(how: SigmaskHow) {
    pthread_sigmask(how, Some(&SigSet::from(SIGNAL)), None).expect("the set is valid");
}

/// Runs a system call that any signal would abort, as it does `fallocate` on a tmpfs before Linux 6.11. A tick that
/// falls due meanwhile comes afterwards.
pub fn held_off<T>(call: impl FnOnce() -> T) -> T {
    change_mask(SigmaskHow::SIG_BLOCK);
    let result = call();
    change_mask(SigmaskHow::SIG_UNBLOCK);
    result
}

/// A timer for the thread that makes it.
pub struct Ticker(RefCell<Timer>);

impl Ticker {
    pub fn new() -> io::Result<Self> {
        change_mask(SigmaskHow::SIG_UNBLOCK);
        let notify = SigevNotify::SigevThreadId { signal: SIGNAL, thread_id: gettid().as_raw(), si_value: 0 };
        Ok(Self(Timer::new(ClockId::CLOCK_MONOTONIC, SigEvent::new(notify))?.into()))
    }

    pub fn set_running(&self, running: bool) {
        // A period of zero disarms the timer.
        let period = Duration::from_nanos(if running { PERIOD } else { 0 });
        // The timer exists and the setting is valid, so this cannot fail.
        let _ = self.0.borrow_mut().set(Expiration::Interval(period.into()), TimerSetTimeFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use nix::sys::signalfd::{SfdFlags, SignalFd};

    use super::*;

    #[test]
    fn a_thread_gets_ticks_only_while_its_ticker_runs() {
        let ticker = Ticker::new().unwrap();
        let pending = SignalFd::with_flags(&SIGNAL.into(), SfdFlags::SFD_NONBLOCK).unwrap();
        let ticks = || {
            thread::sleep(Duration::from_nanos(5 * PERIOD));
            pending.read_signal().unwrap().is_some()
        };
        held_off(|| {
            ticker.set_running(true);
            assert!(ticks() && ticks());
            ticker.set_running(false);
            pending.read_signal().unwrap();
            assert!(!ticks());
        });
    }
}

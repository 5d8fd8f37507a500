//! The signals that `occlum run` and `occlum exec` pass on. They are blocked in every thread, and one thread waits for
//! them.
//!
//! A `signalfd` would save that thread, but it wakes whoever polls it at every signal that the process gets, and in
//! simulation each exit is one. So only `occlum exec`, which has no enclave, uses one.

use std::mem::zeroed;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr};

use libc::{SIGCONT, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, pthread_sigmask, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeSpec;
use occlum_abi::shared::event::FOREGROUND_SHIFT;

use super::{errno, uninterrupted};

const PASSED_ON: [i32; 15] = {
    use libc::*;
    [
        SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH, SIGALRM, SIGXCPU, SIGVTALRM,
        SIGPROF, SIGIO, SIGPWR,
    ]
};
/// Those that a terminal sends to its foreground job.
const FROM_TERMINAL: [i32; 4] = [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH];

static IS_PASSING_ON: AtomicBool = AtomicBool::new(true);

/// While this is off there is no program to take the signals, and they act on this process.
pub fn pass_signals_on(on: bool) {
    IS_PASSING_ON.store(on, Relaxed);
}

/// This module deals only in the standard signals.
fn named(signal: i32) -> Signal {
    Signal::try_from(signal).expect("the signal is a standard one")
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> SigSet {
    signals.into_iter().map(named).collect()
}

fn change_mask(how: SigmaskHow, set: &SigSet) {
    pthread_sigmask(how, Some(set), None).expect("the set is valid");
}

/// Whether the user has turned the signal off, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Takes the signal's own action, although it is blocked otherwise.
pub fn suffer(signal: i32) {
    raise(named(signal)).expect("the signal is valid");
    change_mask(SigmaskHow::SIG_UNBLOCK, &set_of([signal]));
    if PASSED_ON.contains(&signal) {
        change_mask(SigmaskHow::SIG_BLOCK, &set_of([signal]));
    }
}

/// Stops the process until it is continued.
pub fn suspend(signal: i32) -> io::Result<()> {
    if ![libc::SIGSTOP, SIGTSTP, libc::SIGTTIN, libc::SIGTTOU].contains(&signal) {
        return Err(errno(libc::EINVAL));
    }
    suffer(signal);
    Ok(())
}

/// Lets the signals act on this thread again.
pub fn release() {
    change_mask(SigmaskHow::SIG_UNBLOCK, &set_of(PASSED_ON));
}

pub fn event_bit(signal: i32, for_foreground: bool) -> u64 {
    1 << signal << if for_foreground { FOREGROUND_SHIFT } else { 0 }
}

/// The event bit of a signal that has come with this `si_code`.
fn event_of(signal: i32, code: i32) -> u64 {
    event_bit(signal, code == libc::SI_KERNEL && FROM_TERMINAL.contains(&signal))
}

pub struct Signals(SigSet);

impl Signals {
    pub fn catch() -> Self {
        // A file that reaches `ulimit -f` then gives an error, which programs see as a full disk.
        change_mask(SigmaskHow::SIG_BLOCK, &set_of([libc::SIGXFSZ]));
        let caught = set_of(PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal)));
        change_mask(SigmaskHow::SIG_BLOCK, &caught);
        Self(caught)
    }

    /// Waits for a signal, and returns its event bit, or zero if there is none to pass on.
    pub fn wait(&self, timeout: Option<Duration>) -> u64 {
        let timeout = timeout.map(|timeout| *TimeSpec::from(timeout).as_ref());
        // SAFETY: all zeros is a valid `siginfo_t`, and everything outlives the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            (libc::sigtimedwait(self.0.as_ref(), &mut info, timeout.as_ref().map_or(ptr::null(), ptr::from_ref)), info)
        };
        match signal {
            ..=0 => 0,
            _ if IS_PASSING_ON.load(Relaxed) => event_of(signal, info.si_code),
            _ => {
                // The first process of a container is spared a signal's own action, and must end all the same.
                if std::process::id() == 1 && [libc::SIGHUP, SIGINT, SIGQUIT, libc::SIGTERM].contains(&signal) {
                    crate::die_of(signal as u8);
                }
                suffer(signal);
                0
            }
        }
    }
}

/// The same signals, for a process with one thread.
pub struct SignalFile(SignalFd);

impl SignalFile {
    pub fn catch() -> io::Result<Self> {
        let Signals(caught) = Signals::catch();
        Ok(Self(SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Waits for a signal, and returns its event bit.
    pub fn read(&self) -> io::Result<u64> {
        let info = uninterrupted(|| self.0.read_signal())?.ok_or(errno(libc::EAGAIN))?;
        Ok(event_of(info.ssi_signo as i32, info.ssi_code))
    }

    /// Stops the process, and returns whether a `SIGCONT` is there to be read. A process that no shell controls does
    /// not stop.
    pub fn suspend(&self, signal: i32) -> io::Result<bool> {
        suspend(signal)?;
        let mut pending = *SigSet::empty().as_ref();
        // SAFETY: the set outlives the calls.
        Ok(unsafe { libc::sigpending(&raw mut pending) == 0 && libc::sigismember(&raw const pending, SIGCONT) == 1 })
    }
}

impl AsFd for SignalFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

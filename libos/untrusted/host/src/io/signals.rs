//! The signals that `occlum run` and `occlum exec` pass on. They are blocked in every thread, and one thread waits for them.
//!
//! A `signalfd` would save that thread, but it wakes whoever polls it at every signal that the process gets, and in
//! simulation each exit is one. So only `occlum exec`, which has no enclave, uses one.

use std::mem::zeroed;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr};

use libc::{SIGCONT, SIGINT, SIGQUIT, SIGTSTP, SIGWINCH};
use occlum_abi::shared::event::FOREGROUND_SHIFT;

use super::{errno, system_call};
use crate::clock::timespec;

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

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: all zeros is the empty set, and `sigaddset` checks the number.
    unsafe {
        let mut set = zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn change_mask(how: i32, set: &libc::sigset_t) {
    // SAFETY: the set outlives the call, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, set, ptr::null_mut()) };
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
    // SAFETY: the call takes no pointer.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    if PASSED_ON.contains(&signal) {
        change_mask(libc::SIG_BLOCK, &set_of([signal]));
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
    change_mask(libc::SIG_UNBLOCK, &set_of(PASSED_ON));
}

pub fn event_bit(signal: i32, for_foreground: bool) -> u64 {
    1 << signal << if for_foreground { FOREGROUND_SHIFT } else { 0 }
}

/// The event bit of a signal that has come with this `si_code`.
fn event_of(signal: i32, code: i32) -> u64 {
    event_bit(signal, code == libc::SI_KERNEL && FROM_TERMINAL.contains(&signal))
}

pub struct Signals(libc::sigset_t);

impl Signals {
    pub fn catch() -> Self {
        // A file that reaches `ulimit -f` then gives an error, which programs see as a full disk.
        change_mask(libc::SIG_BLOCK, &set_of([libc::SIGXFSZ]));
        let caught = set_of(PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal)));
        change_mask(libc::SIG_BLOCK, &caught);
        Self(caught)
    }

    /// Waits for a signal, and returns its event bit, or zero if there is none to pass on.
    pub fn wait(&self, timeout: Option<Duration>) -> u64 {
        let timeout = timeout.map(timespec);
        // SAFETY: all zeros is a valid `siginfo_t`, and everything outlives the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            (libc::sigtimedwait(&self.0, &mut info, timeout.as_ref().map_or(ptr::null(), ptr::from_ref)), info)
        };
        match signal {
            ..=0 => 0,
            _ if IS_PASSING_ON.load(Relaxed) => event_of(signal, info.si_code),
            _ => {
                suffer(signal);
                0
            }
        }
    }
}

/// The same signals, for a process with one thread.
pub struct SignalFile(OwnedFd);

impl SignalFile {
    pub fn catch() -> io::Result<Self> {
        let Signals(caught) = Signals::catch();
        // SAFETY: the set outlives the call.
        let fd = system_call(|| unsafe { libc::signalfd(-1, &caught, libc::SFD_CLOEXEC) })?;
        // SAFETY: nothing else owns the new descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
    }

    pub fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Waits for a signal, and returns its event bit.
    pub fn read(&self) -> io::Result<u64> {
        // SAFETY: it holds only numbers.
        let mut info: libc::signalfd_siginfo = unsafe { zeroed() };
        // SAFETY: the call writes no more than the size that it is given.
        system_call(|| unsafe { libc::read(self.raw(), (&raw mut info).cast(), size_of::<libc::signalfd_siginfo>()) })?;
        Ok(event_of(info.ssi_signo as i32, info.ssi_code))
    }

    /// Stops the process, and returns whether a `SIGCONT` is there to be read. A process that no shell controls does
    /// not stop.
    pub fn suspend(&self, signal: i32) -> io::Result<bool> {
        suspend(signal)?;
        let mut pending = set_of([]);
        // SAFETY: the set outlives the calls.
        Ok(unsafe { libc::sigpending(&raw mut pending) == 0 && libc::sigismember(&raw const pending, SIGCONT) == 1 })
    }
}

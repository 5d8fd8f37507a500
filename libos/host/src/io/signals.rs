//! The signals that `occlum run` passes on. They are blocked in every thread, and one thread waits for them.
//!
//! A `signalfd` would save that thread, but it wakes whoever polls it at every signal that the process gets, and in
//! simulation each exit is one.

use std::mem::zeroed;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use occlum_abi::shared::event::FOREGROUND_SHIFT;

use super::escape::{Escape, Step};
use super::{errno, terminal};
use crate::clock::timespec;

const PASSED_ON: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, libc::SIGUSR1, libc::SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH];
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
fn suffer(signal: i32) {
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

pub struct Signals {
    caught: libc::sigset_t,
    pub escape: Escape,
}

impl Signals {
    pub fn catch() -> Self {
        let caught = set_of(PASSED_ON.into_iter().filter(|&signal| !is_ignored(signal)));
        change_mask(libc::SIG_BLOCK, &caught);
        Self { caught, escape: Escape::default() }
    }

    /// The next signal, and whether the terminal sent it. Gives nothing if a way out falls due first.
    fn next(&self) -> Option<(i32, bool)> {
        let timeout = self.escape.time_left().map(timespec);
        // SAFETY: all zeros is a valid `siginfo_t`, and everything outlives the call.
        let (signal, info) = unsafe {
            let mut info: libc::siginfo_t = zeroed();
            (libc::sigtimedwait(&self.caught, &mut info, timeout.as_ref().map_or(ptr::null(), ptr::from_ref)), info)
        };
        (signal > 0).then(|| (signal, info.si_code == libc::SI_KERNEL && FROM_TERMINAL.contains(&signal)))
    }

    /// Waits for a signal, or for a way out to fall due, and returns the event bits.
    pub fn wait(&self) -> u64 {
        let bit = |signal: i32, for_foreground: bool| 1 << signal << if for_foreground { FOREGROUND_SHIFT } else { 0 };
        let arrived = self.next();
        if let Some((signal, _)) = arrived.filter(|_| !IS_PASSING_ON.load(Relaxed)) {
            suffer(signal);
            return 0;
        }
        if let Some((SIGINT, _)) = arrived {
            self.escape.note_interrupt();
        }
        let bits = arrived.map_or(0, |(signal, from_terminal)| bit(signal, from_terminal));
        bits | match self.escape.take_due_step() {
            None => 0,
            Some(Step::KillForeground) => bit(SIGKILL, true),
            Some(Step::KillFirstProgram) => bit(SIGKILL, false),
            Some(Step::Abandon) => {
                terminal::restore();
                suffer(SIGINT);
                0
            }
        }
    }
}

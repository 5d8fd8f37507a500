//! What the files that can block have in common. Blocking is built from attempts that do not block.

use super::{Events, Io};
use crate::prelude::*;
use crate::signal::Signal;

/// How long a call waits for its file to become ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocking {
    None,
    Until(Deadline),
}

impl Blocking {
    pub fn unless(nonblocking: bool) -> Self {
        if nonblocking { Self::None } else { Self::Until(Deadline::NEVER) }
    }

    pub fn of(io: &Io) -> Self {
        Self::unless(io.is_nonblocking())
    }

    /// Repeats `attempt` after each notification of `queue`, for as long as it gives `EAGAIN` and time is left.
    #[inline]
    pub fn retry<T>(self, task: &Task, queue: &WaitQueue, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let Self::Until(deadline) = self else { return attempt() };
        let settled = || match attempt() {
            Ok(value) => Some(Ok(value)),
            Err(error) if error.errno == EAGAIN => None,
            Err(error) => Some(Err(error)),
        };
        match queue.wait_until(task, deadline, settled) {
            Ok(result) => result,
            Err(error) if error.errno == ETIMEDOUT => Err(EAGAIN.because(error.reason)),
            // A restart would begin the timeout again.
            Err(error) if deadline != Deadline::NEVER => Err(error.never_restart()),
            Err(error) => Err(error),
        }
    }
}

/// The queues of a file that tells its readers and its writers apart, so that neither is woken for the other.
#[derive(Default)]
pub struct Queues {
    pub readable: WaitQueue,
    pub writable: WaitQueue,
}

impl Queues {
    pub fn notify_both(&self) {
        self.readable.notify();
        self.writable.notify();
    }

    /// For [`File::wait_queues`](super::File::wait_queues). An error or a hang-up must be announced on both queues.
    pub fn select(&self, interest: Events) -> [Option<&WaitQueue>; 2] {
        let writes = interest.intersects(Events::WRITABLE | Events::WRBAND);
        let reads = interest.intersects(Events::READABLE | Events::PRI | Events::RDHUP) || !writes;
        [reads.then_some(&self.readable), writes.then_some(&self.writable)]
    }
}

/// `events` if `condition` holds, and otherwise none.
pub fn events_if(condition: bool, events: Events) -> Events {
    if condition { events } else { Events::empty() }
}

/// The result of a transfer that stopped with `result` after `done` bytes. An error is reported only if none moved.
pub fn progress_or(done: usize, result: Result<()>) -> Result<usize> {
    if done > 0 { Ok(done) } else { result.map(|()| 0) }
}

/// Raises `SIGPIPE` if `error` is `EPIPE`.
pub fn signal_broken_pipe(task: &Task, error: &Error) {
    if error.errno == EPIPE {
        task.raise(Signal::PIPE);
    }
}

/// Stores the `int` that an `ioctl` such as `FIONREAD` asks for.
pub fn report_count(task: &Task, address: u64, count: usize) -> Result<usize> {
    UserPtr::new(address).write(task, &i32::try_from(count).unwrap_or(i32::MAX)).map(|()| 0)
}

/// For a copy to or from a SIP that must be whole, and so can only have been cut short by a bad address.
pub fn expect_whole(copied: Result<usize>, wanted: usize) -> Result<()> {
    if copied? == wanted { Ok(()) } else { Err(EFAULT.because("part of the buffer cannot be accessed")) }
}

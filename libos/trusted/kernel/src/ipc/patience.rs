//! Blocking, built from attempts that do not block.

use crate::prelude::*;
use crate::vfs::Io;

/// How long a call waits for its file to become ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    None,
    Until(Deadline),
}

impl Patience {
    pub fn unless(nonblocking: bool) -> Self {
        if nonblocking { Self::None } else { Self::Until(Deadline::NEVER) }
    }

    pub fn of(io: &Io) -> Self {
        Self::unless(io.is_nonblocking())
    }

    /// Repeats `attempt` after each notification of `queue`, for as long as it gives `EAGAIN` and patience lasts.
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

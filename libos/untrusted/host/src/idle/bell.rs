//! Wakes a thread that waits for descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use smallvec::SmallVec;

use crate::clock::timespec;

pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Ends the present wait, or the next one.
    pub fn ring(&self) {
        // It fails only if it has been rung very often already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Waits until one of `fds` is readable. It may return early.
    pub fn wait<'a>(&'a self, fds: impl Iterator<Item = BorrowedFd<'a>>, timeout: Option<Duration>) {
        let all = [self.0.as_fd()].into_iter().chain(fds);
        let mut entries: SmallVec<[_; 8]> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // The kernel lets this call oversleep by a thousandth.
        let _ = poll(&mut entries, timeout.map(|time| timespec(time - time / 512)).as_ref());
        if !entries[0].revents().is_empty() {
            let _ = rustix::io::read(&self.0, &mut [0; 8]);
        }
    }
}

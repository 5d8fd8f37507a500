//! The operations that wait for their descriptors. A descriptor stays in the `epoll` set from one to the next, so a
//! connection's requests cost no change to that.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use smallvec::SmallVec;

use super::operation::Operation;
use crate::io::system_call;

/// What `epoll` reports unasked. It would never stop, so a descriptor that nothing waits for is armed only once.
const FAILURES: u32 = (libc::EPOLLERR | libc::EPOLLHUP) as u32;
const ONCE: u32 = libc::EPOLLONESHOT as u32;

/// A socket's receive lies in the table itself. As blocks of their own, the last few of a crowd would each keep a page
/// of `malloc`'s.
pub type Operations = SmallVec<[Operation; 1]>;

#[derive(Default)]
struct Watch {
    /// What the set has for the descriptor, or zero if it does not have it.
    events: u32,
    operations: Operations,
}

#[derive(Default)]
pub struct Waiting(HashMap<RawFd, Watch>);

fn control(epoll: BorrowedFd, change: i32, fd: RawFd, events: u32) -> io::Result<()> {
    let mut event = libc::epoll_event { events, u64: fd as u64 };
    // SAFETY: the event outlives the call.
    system_call(|| unsafe { libc::epoll_ctl(epoll.as_raw_fd(), change, fd, &raw mut event) }).map(drop)
}

fn events_of(operation: &Operation) -> u32 {
    operation.awaits().unwrap_or(0) | FAILURES
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the operation's token back if the descriptor cannot be watched.
    pub fn add(&mut self, epoll: BorrowedFd, operation: Operation) -> Result<(), (u64, io::Error)> {
        let fd = operation.grant.raw();
        let watch = self.0.entry(fd).or_default();
        let events = watch.events & !ONCE | events_of(&operation);
        if events != watch.events {
            let change = if watch.events == 0 { libc::EPOLL_CTL_ADD } else { libc::EPOLL_CTL_MOD };
            control(epoll, change, fd, events).map_err(|error| (operation.token, error))?;
            watch.events = events;
        }
        watch.operations.push(operation);
        Ok(())
    }

    /// Takes out the operations that these events may let go on, and stops asking for what none wants.
    pub fn take_ready(&mut self, epoll: BorrowedFd, fd: RawFd, happened: u32) -> Operations {
        let Some(watch) = self.0.get_mut(&fd) else { return Operations::new() };
        let wanted = watch.operations.iter().map(events_of).fold(0, |all, one| all | one);
        if happened & !wanted != 0 {
            watch.events = if wanted == 0 { ONCE } else { wanted };
            // The descriptor is in the set, and a change needs no memory.
            let _ = control(epoll, libc::EPOLL_CTL_MOD, fd, watch.events);
        }
        let all = std::mem::take(&mut watch.operations).into_iter();
        let ready;
        (ready, watch.operations) = all.partition(|operation| events_of(operation) & happened != 0);
        ready
    }

    pub fn take(&mut self, fd: RawFd, token: u64) -> Option<Operation> {
        let operations = &mut self.0.get_mut(&fd)?.operations;
        Some(operations.remove(operations.iter().position(|operation| operation.token == token)?))
    }

    /// For a descriptor that is about to be closed. That alone would not do if another process has it too.
    pub fn forget(&mut self, epoll: BorrowedFd, fd: RawFd) -> Operations {
        let Watch { events, operations } = self.0.remove(&fd).unwrap_or_default();
        if events != 0 {
            let _ = control(epoll, libc::EPOLL_CTL_DEL, fd, 0);
        }
        operations
    }

    pub fn shrink_to_fit(&mut self) {
        self.0.shrink_to_fit();
    }
}

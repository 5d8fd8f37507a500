//! How SIPs pass bytes to each other and wait for events: pipes, `poll`, `epoll`, and the descriptors of counters,
//! timers and signals. None of it leaves the enclave.

pub mod epoll;
pub mod eventfd;
pub mod host;
mod patience;
pub mod pipe;
pub mod poll;
pub mod select;
pub mod signalfd;
pub mod timerfd;

use linux_raw_sys::general::{O_CLOEXEC, O_NONBLOCK};
pub use patience::Patience;
pub use pipe::open_fifo;

use crate::prelude::*;
use crate::signal::Signal;
use crate::syscall::flags;
use crate::vfs::{Events, File, OpenFile, OpenFlags};

flags! {
    /// What the calls that create a descriptor have in common.
    pub struct CreateFlags {
        const NONBLOCK = O_NONBLOCK;
        const CLOEXEC = O_CLOEXEC;
    }
}

impl CreateFlags {
    /// Refuses any flag but these two and `others`.
    pub fn check(self, others: u32) -> Result<()> {
        match self.bits() & !Self::all().bits() & !others {
            0 => Ok(()),
            _ => Err(EINVAL.because("unknown flags")),
        }
    }

    pub fn open(self, file: impl File, access: OpenFlags) -> Arc<OpenFile> {
        OpenFile::new(file, access | OpenFlags::from_bits_retain((self & Self::NONBLOCK).bits()))
    }

    /// Gives `file` a descriptor for reading and writing.
    pub fn install(self, task: &Task, file: impl File) -> Result<usize> {
        Ok(task.files().insert(task, self.open(file, OpenFlags::O_RDWR), self.contains(Self::CLOEXEC))?.into())
    }

    /// Gives two files descriptors, and stores their numbers. If that fails, neither is ever visible.
    pub fn install_pair(self, task: &Task, files: [Arc<OpenFile>; 2], numbers: UserPtr<[i32; 2]>) -> Result<usize> {
        let slots = [task.files().reserve(task)?, task.files().reserve(task)?];
        numbers.write(task, &slots.each_ref().map(|slot| slot.fd().0))?;
        for (slot, file) in slots.into_iter().zip(files) {
            slot.install(file, self.contains(Self::CLOEXEC));
        }
        Ok(0)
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

    /// For [`File::wait_queues`]. An error or a hang-up must be announced on both queues.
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

//! Waiting for many files at once: `poll` and `ppoll`, whose wait [`select`] shares, and [`epoll`].

pub mod epoll;
pub mod select;

use crate::account::Charge;
use crate::prelude::*;
use crate::sched;
use crate::signal::SignalSet;
use crate::time::Timespec;
use crate::vfs::{self, Events, Fd, OpenFile};

/// One descriptor that a call waits for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PollFd {
    pub fd: i32,
    pub wanted: u16,
    pub found: u16,
}

impl PollFd {
    fn file(&self, task: &Task) -> Option<Arc<OpenFile>> {
        task.files().get(Fd(self.fd)).ok()
    }

    fn wanted(&self) -> Events {
        Events::from_bits_truncate(self.wanted.into())
    }

    /// Fills in `found` with the events that were wanted, or are in `always`.
    fn look(&mut self, task: &Task, always: Events) -> bool {
        // A list can have a million entries. A kill ends the wait that follows.
        let _ = sched::give_way();
        let events = match self.file(task) {
            _ if self.fd < 0 => Events::empty(),
            Some(file) => file.file().poll(task),
            None => Events::NVAL,
        };
        self.found = (events & (self.wanted() | always)).bits() as u16;
        self.found != 0
    }
}

/// Waits until some of `entries` have events that they want or that are in `always`, and returns how many have.
fn wait_for_any(task: &Task, entries: &mut [PollFd], always: Events, deadline: Deadline) -> Result<usize> {
    let look = |entries: &mut [PollFd]| {
        let count = entries.iter_mut().map(|entry| usize::from(entry.look(task, always))).sum();
        (count > 0).then_some(count)
    };
    if let Some(count) = look(entries) {
        return Ok(count);
    }
    if deadline.has_passed() {
        return task.check_signals().map(|()| 0).map_err(Error::never_restart);
    }

    let files: Vec<_> = entries.iter().filter_map(|entry| Some((entry.file(task)?, entry.wanted()))).collect();
    let mut queues: Vec<_> =
        files.iter().flat_map(|(file, wanted)| file.file().wait_queues(*wanted)).flatten().collect();
    queues.sort_unstable_by_key(|queue| core::ptr::from_ref(*queue));
    queues.dedup_by_key(|queue| core::ptr::from_ref(*queue));
    let _subscriptions: Vec<_> = queues.iter().map(|queue| queue.subscribe(task.strand().clone())).collect();
    match task.wait_until(deadline, || look(entries)) {
        Err(error) if error.errno == ETIMEDOUT => Ok(0),
        result => result.map_err(Error::never_restart),
    }
}

/// Pays for keeping track of `count` descriptors during a call.
fn charge_for(task: &Task, count: usize) -> Result<Option<Charge>> {
    const BYTES_EACH: usize = 128;
    /// So many are part of what a thread has paid for.
    const FEW: usize = 32;
    // An event loop must go on when its buffers have taken all that it can get.
    (count > FEW).then(|| task.process.account.charge_essential(count * BYTES_EACH)).transpose()
}

/// The end of a timeout in milliseconds. A negative one has none.
fn deadline_in(milliseconds: i32) -> Deadline {
    u64::try_from(milliseconds).map_or(Deadline::NEVER, |milliseconds| Deadline::after(milliseconds * 1_000_000))
}

/// Runs `wait` with the signal mask at `mask`, if that is not null.
fn with_mask(
    task: &Task,
    mask: UserPtr<SignalSet>,
    size: usize,
    wait: impl FnOnce() -> Result<usize>,
) -> Result<usize> {
    if mask.is_null() {
        return wait();
    }
    task.with_signal_mask(Some(mask.sized(size)?.read(task)?), wait)
}

/// Runs `wait` until the end of `timeout`, and then stores the time that is left there.
fn with_timeout(
    task: &Task,
    timeout: UserPtr<Timespec>,
    wait: impl FnOnce(Deadline) -> Result<usize>,
) -> Result<usize> {
    let deadline = timeout.read_timeout(task)?;
    let result = wait(deadline);
    // As in Linux, the timeout may lie in read-only memory.
    let _ = timeout.write_optional(task, &Timespec::from_nanoseconds(deadline.remaining()));
    result
}

fn poll(task: &Task, list: UserPtr<PollFd>, count: u32, deadline: Deadline) -> Result<usize> {
    let count = count as usize;
    if count > vfs::descriptor_limit(task) {
        return Err(EINVAL.because("more entries than RLIMIT_NOFILE"));
    }
    let _charge = charge_for(task, count)?;
    let mut entries = list.read_vec(task, count)?;
    let result = wait_for_any(task, &mut entries, Events::ERR | Events::HUP | Events::NVAL, deadline);
    // Another thread may have changed the other fields meanwhile.
    for (index, entry) in entries.iter().enumerate() {
        sched::give_way()?;
        list.at(index).cast::<u16>().at(core::mem::offset_of!(PollFd, found) / 2).write(task, &entry.found)?;
    }
    result
}

pub fn sys_poll(task: &Task, list: UserPtr<PollFd>, count: u32, milliseconds: i32) -> Result<usize> {
    poll(task, list, count, deadline_in(milliseconds))
}

pub fn sys_ppoll(
    task: &Task,
    list: UserPtr<PollFd>,
    count: u32,
    timeout: UserPtr<Timespec>,
    mask: UserPtr<SignalSet>,
    mask_size: usize,
) -> Result<usize> {
    with_timeout(task, timeout, |deadline| with_mask(task, mask, mask_size, || poll(task, list, count, deadline)))
}

//! The CPU time, memory and I/O that processes have used. Time in the LibOS counts as the SIP's own.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{RUSAGE_CHILDREN, RUSAGE_SELF, RUSAGE_THREAD};

use super::{Process, Thread};
use crate::prelude::*;
use crate::time::{self, Timeval};

/// Nanoseconds in a `clock_t`.
pub const CLOCK_TICK: u64 = 10_000_000;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cpu_time: u64,
    pub peak_memory: u64,
    /// The bytes read and written, and the numbers of reads and writes.
    pub transfers: [u64; 4],
}

/// A thread's own [`Usage::transfers`]. Only that thread changes them.
#[derive(Default)]
pub struct Transfers([AtomicU64; 4]);

impl Transfers {
    #[inline]
    pub fn count(&self, is_write: bool, bytes: usize) {
        for (index, amount) in [(0, bytes as u64), (2, 1)] {
            let counter = &self.0[index + usize::from(is_write)];
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }
}

impl Thread {
    pub fn usage(&self) -> Usage {
        let transfers = self.transfers.0.each_ref().map(|counter| counter.load(Relaxed));
        Usage { cpu_time: self.strand.cpu_time(), peak_memory: 0, transfers }
    }
}

impl Usage {
    pub(super) fn note_memory(&mut self, bytes: u64) {
        self.peak_memory = self.peak_memory.max(bytes);
    }

    pub(super) fn add(&mut self, other: Self) {
        self.cpu_time = (self.cpu_time + other.cpu_time).min(time::MAX);
        self.note_memory(other.peak_memory);
        self.transfers.iter_mut().zip(other.transfers).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
    }
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rusage {
    user_time: Timeval,
    system_time: Timeval,
    peak_kibibytes: u64,
    uncounted: [u64; 13],
}

impl From<Usage> for Rusage {
    fn from(usage: Usage) -> Self {
        Self {
            user_time: Timeval::from_nanoseconds(usage.cpu_time),
            peak_kibibytes: usage.peak_memory >> 10,
            ..Self::default()
        }
    }
}

impl Process {
    fn usage(&self) -> Usage {
        let state = self.state.lock();
        let mut usage = state.past_usage;
        state.threads.iter().for_each(|thread| usage.add(thread.usage()));
        usage
    }

    pub fn cpu_time(&self) -> u64 {
        self.usage().cpu_time
    }

    /// The most memory that it has been seen to have.
    pub fn peak_memory(&self) -> u64 {
        let resident = self.memory().map_or(0, |memory| memory.sizes().resident);
        let usage = &mut self.state.lock().past_usage;
        usage.note_memory(resident);
        usage.peak_memory
    }

    pub fn children_usage(&self) -> Usage {
        self.state.lock().children_usage
    }

    pub fn total_usage(&self) -> Usage {
        let mut usage = self.usage();
        usage.add(self.children_usage());
        usage
    }
}

pub fn sys_getrusage(task: &Task, who: i32, result: UserPtr<Rusage>) -> Result<usize> {
    let resident = task.memory().sizes().resident;
    task.process.state.lock().past_usage.note_memory(resident);
    let usage = match who {
        RUSAGE_CHILDREN => task.process.children_usage(),
        _ if who as u32 == RUSAGE_SELF => task.process.usage(),
        _ if who as u32 == RUSAGE_THREAD => Usage { cpu_time: task.strand().cpu_time(), ..task.process.usage() },
        _ => return Err(EINVAL.because("neither the process, its thread nor its children")),
    };
    result.write(task, &usage.into()).map(|()| 0)
}

pub fn sys_times(task: &Task, result: UserPtr<[u64; 4]>) -> Result<usize> {
    let times = [task.process.cpu_time(), 0, task.process.children_usage().cpu_time, 0];
    result.write_optional(task, &times.map(|time| time / CLOCK_TICK))?;
    Ok((time::monotonic() / CLOCK_TICK) as usize)
}

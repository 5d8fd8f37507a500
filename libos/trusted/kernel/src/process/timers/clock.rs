//! The clocks that a `clockid_t` can name.

use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_COARSE, CLOCK_MONOTONIC_RAW, CLOCK_PROCESS_CPUTIME_ID,
    CLOCK_REALTIME, CLOCK_REALTIME_COARSE, CLOCK_TAI, CLOCK_THREAD_CPUTIME_ID,
};

use crate::prelude::*;
use crate::process::Process;
use crate::sched::Strand;

#[derive(Clone)]
pub enum Clock {
    Realtime,
    Monotonic,
    ProcessCpu(Weak<Process>),
    ThreadCpu(Weak<Strand>),
}

impl Clock {
    pub fn from_id(task: &Task, id: i32) -> Result<Self> {
        let unknown = EINVAL.because("no such clock");
        // A negative id is the complement of a process or thread id, shifted over three bits that say which.
        let (owner, of_thread) = match id as u32 {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_TAI => return Ok(Self::Realtime),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                return Ok(Self::Monotonic);
            }
            CLOCK_PROCESS_CPUTIME_ID => (0, false),
            CLOCK_THREAD_CPUTIME_ID => (0, true),
            _ if id < 0 && id & 3 != 3 => (!(id >> 3), id & 4 != 0),
            _ => return Err(unknown),
        };
        Ok(match (owner, of_thread) {
            (0, false) => Self::ProcessCpu(Arc::downgrade(&task.process)),
            (0, true) => Self::ThreadCpu(Arc::downgrade(task.strand())),
            (_, false) => Self::ProcessCpu(Arc::downgrade(&task.find_process(owner).map_err(|_| unknown)?)),
            (_, true) => Self::ThreadCpu(Arc::downgrade(&task.process.thread(owner).ok_or(unknown)?.strand)),
        })
    }

    pub fn now(&self) -> u64 {
        match self {
            Self::Realtime => crate::time::realtime(),
            Self::Monotonic => crate::time::monotonic(),
            Self::ProcessCpu(process) => process.upgrade().map_or(0, |process| process.cpu_time()),
            Self::ThreadCpu(strand) => strand.upgrade().map_or(0, |strand| strand.cpu_time()),
        }
    }

    /// The earliest moment at which this clock can show `time`. A CPU clock may get there later.
    pub fn deadline(&self, time: u64) -> Deadline {
        let remaining = time.saturating_sub(self.now());
        Deadline::after(match self {
            Self::Realtime | Self::Monotonic => remaining,
            _ if remaining == 0 => 0,
            // A process can use every virtual CPU at once. Looking more often than ticks come would gain nothing.
            Self::ProcessCpu(_) | Self::ThreadCpu(_) => {
                (remaining / u64::from(crate::sched::cpu_count())).max(1_000_000)
            }
        })
    }
}

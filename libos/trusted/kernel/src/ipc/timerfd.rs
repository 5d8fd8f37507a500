//! `timerfd`: a timer whose expirations are read from a descriptor.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::{
    CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_REALTIME, TFD_TIMER_ABSTIME, TFD_TIMER_CANCEL_ON_SET,
};

use super::eventfd::read_count;
use crate::arg::{Sink, flags};
use crate::prelude::*;
use crate::process::{Clock, IntervalTimer};
use crate::time::{Itimerspec, Setting};
use crate::vfs::{CreateFlags, Events, Fd, File, Io, OpenFile, Whence, events_if};

flags! {
    pub struct SetFlags {
        const ABSTIME = TFD_TIMER_ABSTIME;
        /// Never has cause to act, since nothing in the enclave can set a clock.
        const CANCEL_ON_SET = TFD_TIMER_CANCEL_ON_SET;
    }
}

#[derive(Default)]
struct Expirations {
    unread: AtomicU64,
    queue: WaitQueue,
}

struct TimerFd {
    timer: IntervalTimer,
    expirations: Arc<Expirations>,
}

impl TimerFd {
    fn of(file: &OpenFile) -> Result<&Self> {
        file.downcast().ok_or(EINVAL.because("the file is not a timerfd"))
    }

    /// The count, with the expirations that are overdue.
    fn unread(&self) -> &AtomicU64 {
        self.timer.get();
        &self.expirations.unread
    }
}

impl File for TimerFd {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        read_count(io, sink, &self.expirations.queue, || self.unread().swap(0, SeqCst))
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn poll(&self, _task: &Task) -> Events {
        events_if(self.unread().load(SeqCst) > 0, Events::IN)
    }

    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [Some(&self.expirations.queue), None]
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[timerfd]".to_vec()
    }
}

pub fn sys_timerfd_create(task: &Task, clock: i32, flags: CreateFlags) -> Result<usize> {
    flags.check(0)?;
    if ![CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME].contains(&(clock as u32)) {
        return Err(EINVAL.because("a timerfd cannot use that clock"));
    }
    let expirations = Arc::new(Expirations::default());
    let counter = expirations.clone();
    let timer = IntervalTimer::new(Clock::from_id(task, clock)?, move |count| {
        // Only the first unread expiration is an edge.
        if counter.unread.fetch_add(count, SeqCst) == 0 {
            counter.queue.notify();
        }
    });
    flags.install(task, TimerFd { timer, expirations })
}

pub fn sys_timerfd_settime(
    task: &Task,
    fd: Fd,
    flags: SetFlags,
    new: UserPtr<Itimerspec>,
    old: UserPtr<Itimerspec>,
) -> Result<usize> {
    let setting = new.read(task)?.to_setting()?;
    if !SetFlags::all().contains(flags) {
        return Err(EINVAL.because("unknown flags"));
    }
    let file = task.files().get(fd)?;
    let TimerFd { timer, expirations } = TimerFd::of(&file)?;
    // The timer is off while the count is cleared, so that no old expiration stays and no new one is lost.
    let earlier = timer.set(Setting::default(), false);
    expirations.unread.store(0, SeqCst);
    timer.set(setting, flags.contains(SetFlags::ABSTIME));
    old.write_optional(task, &earlier.into()).map(|()| 0)
}

pub fn sys_timerfd_gettime(task: &Task, fd: Fd, current: UserPtr<Itimerspec>) -> Result<usize> {
    let file = task.files().get(fd)?;
    current.write(task, &TimerFd::of(&file)?.timer.get().into()).map(|()| 0)
}

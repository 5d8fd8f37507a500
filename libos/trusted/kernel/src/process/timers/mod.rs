//! The timers that send a process signals: its three interval timers, and its POSIX timers.

mod clock;
mod interval;

use alloc::collections::BTreeMap;

pub use clock::Clock;
pub use interval::IntervalTimer;
use linux_raw_sys::general::{SIGEV_NONE, SIGEV_SIGNAL, SIGEV_THREAD, SIGEV_THREAD_ID, TIMER_ABSTIME};

use crate::account::Charge;
use crate::prelude::*;
use crate::process::Resource;
use crate::signal::{Info, Signal};
use crate::time::{Itimerspec, SECOND, Setting, Timeval};

/// Of `ITIMER_REAL`, `ITIMER_VIRTUAL` and `ITIMER_PROF`.
const INTERVAL_SIGNALS: [Signal; 3] = [Signal::ALRM, Signal::VTALRM, Signal::PROF];

/// About what a POSIX timer takes while it runs.
const TIMER_SIZE: usize = 384;

struct PosixTimer {
    timer: IntervalTimer,
    /// As of the last signal that was taken.
    overruns: u32,
    _charge: Charge,
}

#[derive(Default)]
struct Timers {
    interval: [Option<IntervalTimer>; 3],
    posix: BTreeMap<i32, PosixTimer>,
    next_id: i32,
}

#[derive(Default)]
pub struct ProcessTimers(SpinLock<Timers>);

impl ProcessTimers {
    pub fn delete_posix_timers(&self) {
        self.0.lock().posix.clear();
    }

    pub fn delete_all(&self) {
        *self.0.lock() = Timers::default();
    }

    /// The process has taken a signal, which one of its timers may have sent.
    pub fn note_taken(&self, info: &Info) {
        if let Some((id, overruns)) = info.timer() {
            // The timer may have been deleted since.
            let _ = self.with_posix(id, |posix| {
                posix.overruns = overruns;
                posix.timer.acknowledge();
            });
        } else if let Some(which) = INTERVAL_SIGNALS.iter().position(|&signal| signal == info.signal) {
            self.0.lock().interval[which].as_ref().inspect(|timer| timer.acknowledge());
        }
    }

    fn with_posix<T>(&self, id: i32, action: impl FnOnce(&mut PosixTimer) -> T) -> Result<T> {
        self.0.lock().posix.get_mut(&id).map(action).ok_or(NO_SUCH_TIMER)
    }
}

const NO_SUCH_TIMER: Error = EINVAL.because("no such timer");

fn with_interval_timer(task: &Task, which: u32, action: impl FnOnce(&IntervalTimer) -> Setting) -> Result<Setting> {
    let signal = *INTERVAL_SIGNALS.get(which as usize).ok_or(NO_SUCH_TIMER)?;
    let mut timers = task.process.timers.0.lock();
    Ok(action(timers.interval[which as usize].get_or_insert_with(|| {
        let process = Arc::downgrade(&task.process);
        let clock = if signal == Signal::ALRM { Clock::Monotonic } else { Clock::ProcessCpu(process.clone()) };
        IntervalTimer::new(clock, move |_| {
            // Only real-time signals can overflow a queue.
            let _ = process.upgrade().map(|process| process.send(Info::from_kernel(signal)));
        })
    })))
}

/// `struct itimerval`: the interval, then the value. A timer that is running never shows zero.
fn to_timevals(setting: Setting) -> [Timeval; 2] {
    [setting.interval, setting.value.next_multiple_of(1000)].map(Timeval::from_nanoseconds)
}

pub fn sys_getitimer(task: &Task, which: u32, current: UserPtr<[Timeval; 2]>) -> Result<usize> {
    current.write(task, &to_timevals(with_interval_timer(task, which, IntervalTimer::get)?)).map(|()| 0)
}

pub fn sys_setitimer(task: &Task, which: u32, new: UserPtr<[Timeval; 2]>, old: UserPtr<[Timeval; 2]>) -> Result<usize> {
    let [interval, value] = new.read_optional(task)?.unwrap_or_default();
    let (interval, value) = (interval.to_nanoseconds()?, value.to_nanoseconds()?);
    let new = Setting { value, interval: if value == 0 { 0 } else { interval } };
    old.write_optional(task, &to_timevals(with_interval_timer(task, which, |timer| timer.set(new, false))?)).map(|()| 0)
}

pub fn sys_alarm(task: &Task, seconds: u32) -> Result<usize> {
    let new = Setting { value: u64::from(seconds) * SECOND, interval: 0 };
    let left = with_interval_timer(task, 0, |timer| timer.set(new, false))?.value;
    Ok(((left + SECOND / 2) / SECOND).max((left != 0).into()) as usize)
}

/// The start of `struct sigevent`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SignalEvent {
    pub value: u64,
    pub signal: i32,
    pub kind: u32,
    thread: Pid,
    padding: u32,
}

pub fn sys_timer_create(task: &Task, clock: i32, event: UserPtr<SignalEvent>, result: UserPtr<i32>) -> Result<usize> {
    let (event, clock) = (event.read_optional(task)?, Clock::from_id(task, clock)?);
    let (signal, thread) = match event {
        None => (Some(Signal::ALRM), None),
        Some(SignalEvent { kind: SIGEV_NONE, .. }) => (None, None),
        Some(SignalEvent { kind: SIGEV_SIGNAL | SIGEV_THREAD, signal, .. }) => (Some(Signal::new(signal)?), None),
        Some(SignalEvent { kind: SIGEV_THREAD_ID, signal, thread, .. }) => {
            let thread = task.process.thread(thread).ok_or(EINVAL.because("the process has no such thread"))?;
            (Some(Signal::new(signal)?), Some(thread))
        }
        Some(_) => return Err(EINVAL.because("an unknown way to notify")),
    };
    let _charge = task.charge(TIMER_SIZE).map_err(|error| EAGAIN.because(error.reason))?;
    let limit = task.process.limit(Resource::SIGPENDING).min(1 << 20);

    let mut timers = task.process.timers.0.lock();
    if timers.posix.len() as u64 >= limit {
        return Err(EAGAIN.because("the process has too many timers"));
    }
    let id = (timers.next_id..i32::MAX).chain(0..).find(|id| !timers.posix.contains_key(id)).ok_or(NO_SUCH_TIMER)?;
    timers.next_id = id + 1;
    let (process, value) = (Arc::downgrade(&task.process), event.map_or(id as u64, |event| event.value));
    let timer = IntervalTimer::new(clock, move |count| {
        if let Some((signal, process)) = signal.zip(process.upgrade()) {
            // A full queue loses the signal, as it would lose any other.
            let _ = process.send_to(thread.as_deref(), Info::from_timer(signal, id, count - 1, value));
        }
    });
    timers.posix.insert(id, PosixTimer { timer, overruns: 0, _charge });
    drop(timers);
    result.write(task, &id).map(|()| 0).or_else(|error| sys_timer_delete(task, id).and(Err(error)))
}

pub fn sys_timer_settime(
    task: &Task,
    id: i32,
    flags: u32,
    new: UserPtr<Itimerspec>,
    old: UserPtr<Itimerspec>,
) -> Result<usize> {
    let new = new.read_optional(task)?.ok_or(EINVAL.because("there is no setting"))?.to_setting()?;
    let setting = task.process.timers.with_posix(id, |posix| {
        posix.overruns = 0;
        posix.timer.set(new, flags & TIMER_ABSTIME != 0)
    })?;
    old.write_optional(task, &setting.into()).map(|()| 0)
}

pub fn sys_timer_gettime(task: &Task, id: i32, current: UserPtr<Itimerspec>) -> Result<usize> {
    current.write(task, &task.process.timers.with_posix(id, |posix| posix.timer.get())?.into()).map(|()| 0)
}

pub fn sys_timer_getoverrun(task: &Task, id: i32) -> Result<usize> {
    task.process.timers.with_posix(id, |posix| posix.overruns as usize)
}

pub fn sys_timer_delete(task: &Task, id: i32) -> Result<usize> {
    task.process.timers.0.lock().posix.remove(&id).map(|_| 0).ok_or(NO_SUCH_TIMER)
}

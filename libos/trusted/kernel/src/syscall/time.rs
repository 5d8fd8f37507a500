//! The system calls that read clocks and sleep.

use linux_raw_sys::general::{CLOCK_REALTIME, CLOCK_THREAD_CPUTIME_ID, TIMER_ABSTIME};

use crate::prelude::*;
use crate::process::Clock;
use crate::time::{MAX, SECOND, Timespec, Timeval};

const UNSETTABLE: Error = EPERM.because("the clock is the host's, and cannot be set");

pub fn sys_clock_gettime(task: &Task, clock: i32, time: UserPtr<Timespec>) -> Result<usize> {
    time.write(task, &Timespec::from_nanoseconds(Clock::from_id(task, clock)?.now())).map(|()| 0)
}

pub fn sys_clock_getres(task: &Task, clock: i32, resolution: UserPtr<Timespec>) -> Result<usize> {
    Clock::from_id(task, clock)?;
    resolution.write_optional(task, &Timespec::from_nanoseconds(1)).map(|()| 0)
}

pub fn sys_gettimeofday(task: &Task, time: UserPtr<Timeval>, zone: UserPtr<[i32; 2]>) -> Result<usize> {
    time.write_optional(task, &Timeval::from_nanoseconds(crate::time::realtime()))?;
    zone.write_optional(task, &[0, 0]).map(|()| 0)
}

pub fn sys_clock_settime(task: &Task, clock: i32, time: UserPtr<Timespec>) -> Result<usize> {
    // As on Linux, a CPU clock that is named by its process or thread is refused rather than unknown.
    if clock != CLOCK_REALTIME as i32 && (clock >= 0 || Clock::from_id(task, clock).is_err()) {
        return Err(EINVAL.because("no such clock can ever be set"));
    }
    time.read(task)?.to_nanoseconds().and(Err(UNSETTABLE))
}

pub fn sys_settimeofday(task: &Task, time: UserPtr<[i64; 2]>, zone: UserPtr<[i32; 2]>) -> Result<usize> {
    match (time.read_optional(task)?, zone.read_optional(task)?) {
        (Some([..0, _] | [_, ..0 | 1_000_000..]), _) => Err(EINVAL.because("that is not a time")),
        _ => Err(UNSETTABLE),
    }
}

pub fn sys_time(task: &Task, time: UserPtr<u64>) -> Result<usize> {
    let seconds = crate::time::realtime() / SECOND;
    time.write_optional(task, &seconds).map(|()| seconds as usize)
}

fn sleep_until(task: &Task, clock: &Clock, end: u64) -> Result<usize> {
    while clock.now() < end {
        match task.wait_until(clock.deadline(end), || None) {
            Err(error) if error.errno == ETIMEDOUT => {}
            interrupted => return interrupted.map_err(Error::never_restart),
        }
    }
    Ok(0)
}

fn sleep_for(task: &Task, clock: &Clock, duration: UserPtr<Timespec>, left: UserPtr<Timespec>) -> Result<usize> {
    let end = (clock.now() + duration.read(task)?.to_nanoseconds()?).min(MAX);
    sleep_until(task, clock, end).or_else(|error| {
        left.write_optional(task, &Timespec::from_nanoseconds(end.saturating_sub(clock.now())))?;
        Err(error)
    })
}

pub fn sys_nanosleep(task: &Task, duration: UserPtr<Timespec>, left: UserPtr<Timespec>) -> Result<usize> {
    sleep_for(task, &Clock::Monotonic, duration, left)
}

pub fn sys_clock_nanosleep(
    task: &Task,
    id: i32,
    flags: u32,
    time: UserPtr<Timespec>,
    left: UserPtr<Timespec>,
) -> Result<usize> {
    let clock = Clock::from_id(task, id)?;
    match clock {
        _ if id as u32 == CLOCK_THREAD_CPUTIME_ID => Err(EOPNOTSUPP.because("a sleeping thread uses no CPU time")),
        _ if flags & TIMER_ABSTIME != 0 => sleep_until(task, &clock, time.read(task)?.to_nanoseconds()?),
        Clock::Realtime => sys_nanosleep(task, time, left),
        _ => sleep_for(task, &clock, time, left),
    }
}

/// `struct timex`. The fields that are 32 bits wide come with their padding.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Discipline {
    modes: u64,
    offset_and_frequency: [i64; 2],
    /// The greatest and the estimated one, in microseconds.
    errors: [i64; 2],
    status: u64,
    constant: i64,
    precision: i64,
    tolerance: i64,
    time: Timeval,
    tick: i64,
    pulses_and_padding: [u64; 14],
}

pub fn sys_adjtimex(task: &Task, place: UserPtr<Discipline>) -> Result<usize> {
    sys_clock_adjtime(task, CLOCK_REALTIME as i32, place)
}

/// Describes the clock as Linux does one that nothing keeps right: the enclave cannot vouch for the host's.
pub fn sys_clock_adjtime(task: &Task, clock: i32, place: UserPtr<Discipline>) -> Result<usize> {
    const ADJ_OFFSET_SS_READ: u32 = 0xA001;
    const STA_UNSYNC: u64 = 0x40;
    const TIME_ERROR: usize = 5;
    let modes = place.read(task)?.modes;
    if clock != CLOCK_REALTIME as i32 {
        return Clock::from_id(task, clock).and(Err(EOPNOTSUPP.because("only the real-time clock has a discipline")));
    }
    if ![0, ADJ_OFFSET_SS_READ].contains(&(modes as u32)) {
        return Err(UNSETTABLE);
    }
    let discipline = Discipline {
        modes,
        errors: [16_000_000; 2],
        status: STA_UNSYNC,
        constant: 2,
        precision: 1,
        tolerance: 500 << 16,
        time: Timeval::from_nanoseconds(crate::time::realtime()),
        tick: 10_000,
        ..Discipline::zeroed()
    };
    place.write(task, &discipline).map(|()| TIME_ERROR)
}

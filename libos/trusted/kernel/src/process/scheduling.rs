//! The system calls that steer the scheduler. Threads always take turns, so none can starve another. A policy, like
//! niceness, only decides how long a turn is.

use linux_raw_sys::general::{
    PRIO_PGRP, PRIO_PROCESS, PRIO_USER, SCHED_BATCH, SCHED_DEADLINE, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL,
    SCHED_RESET_ON_FORK, SCHED_RR,
};
use occlum_abi::PAGE;
use occlum_platform::cpu;

use super::tree::NO_SUCH_PROCESS;
use super::{Process, Resource, Thread};
use crate::prelude::*;
use crate::sched;
use crate::time::Timespec;

/// Nanoseconds between the host's ticks.
const TICK: u64 = 4_000_000;
/// Linux's 100 ms for `SCHED_RR`.
const REAL_TIME_TURN: u32 = 25;

/// What a thread has asked of the scheduler.
#[derive(Clone, Copy, Default)]
pub struct Scheduling {
    pub policy: u32,
    /// From 1 to 99 under a real-time policy, and otherwise 0.
    pub priority: u32,
    pub(super) resets_on_fork: bool,
    io_priority: u16,
}

impl Scheduling {
    fn is_real_time(self) -> bool {
        matches!(self.policy, SCHED_FIFO | SCHED_RR)
    }

    pub(super) fn for_child(self) -> Self {
        match self.resets_on_fork && self.is_real_time() {
            true => Self { io_priority: self.io_priority, ..Self::default() },
            false => Self { resets_on_fork: false, ..self },
        }
    }

    /// Whether a caller without `CAP_SYS_NICE` may change a thread of `process` from this to `new`.
    fn may_become(self, new: Self, process: &Process, niceness: i32) -> bool {
        let (limit, old_niceness) = (process.limit(Resource::RTPRIO), process.attributes.lock().niceness);
        let leaves_idle = self.policy == SCHED_IDLE && new.policy != SCHED_IDLE;
        (!new.is_real_time() || new.policy == self.policy || limit > 0)
            && u64::from(new.priority) <= limit.max(self.priority.into())
            && (niceness >= old_niceness && !leaves_idle || process.limit_allows_niceness(niceness))
            && (new.resets_on_fork || !self.resets_on_fork)
    }
}

impl Process {
    fn limit_allows_niceness(&self, niceness: i32) -> bool {
        (20 - niceness) as u64 <= self.limit(Resource::NICE)
    }

    /// How many ticks `thread` may run while others wait. By niceness, that is from 1 at the nicest, through 2, to 6.
    fn ticks_per_turn(&self, thread: &Thread) -> u32 {
        let scheduling = *thread.scheduling.lock();
        match self.attributes.lock().niceness {
            _ if scheduling.is_real_time() => REAL_TIME_TURN,
            niceness if niceness > 0 || scheduling.policy == SCHED_IDLE => 1,
            niceness => 2 + niceness.unsigned_abs() / 5,
        }
    }
}

impl Task {
    pub fn ticks_per_turn(&self) -> u32 {
        self.process.ticks_per_turn(&self.thread)
    }
}

fn check_schedulable(task: &Task, process: &Process) -> Result<()> {
    match task.process.credentials().may_schedule(&process.credentials()) {
        true => Ok(()),
        false => Err(EPERM.because("the process is another user's")),
    }
}

pub fn sys_sched_yield(task: &Task) -> Result<usize> {
    sched::yield_now(task.strand());
    Ok(0)
}

pub fn sys_sched_getaffinity(task: &Task, id: Pid, size: u32, mask: UserPtr<u64>) -> Result<usize> {
    if size == 0 || !size.is_multiple_of(8) {
        return Err(EINVAL.because("the mask is not a whole number of words"));
    }
    mask.write(task, &task.thread_named(id)?.1.strand.affinity()).map(|()| 8)
}

pub fn sys_sched_setaffinity(task: &Task, id: Pid, size: u32, mask: UserPtr<u8>) -> Result<usize> {
    let mut bytes = [0; 8];
    mask.read_slice(task, &mut bytes[..size.min(8) as usize])?;
    let (process, thread) = task.thread_named(id)?;
    check_schedulable(task, &process)?;
    match u64::from_le_bytes(bytes) & sched::all_cpus() {
        0 => return Err(EINVAL.because("the mask has no virtual CPU that exists")),
        cpus => thread.strand.set_affinity(cpus),
    }
    sys_sched_yield(task)
}

pub fn sys_getcpu(task: &Task, index: UserPtr<u32>, node: UserPtr<u32>) -> Result<usize> {
    index.write_optional(task, &cpu::index())?;
    node.write_optional(task, &0).map(|()| 0)
}

fn processes_named(task: &Task, kind: u32, id: Pid) -> Result<Vec<Arc<Process>>> {
    let processes = match kind {
        PRIO_PROCESS => vec![task.process_named(id)?],
        PRIO_PGRP => super::group_members(if id == 0 { task.process.group() } else { id }),
        PRIO_USER => {
            let user = if id == 0 { task.process.credentials().user.real } else { id as u32 };
            super::all().into_iter().filter(|process| process.credentials().user.real == user).collect()
        }
        _ => return Err(EINVAL.because("neither a process, a group nor a user")),
    };
    if processes.is_empty() { Err(NO_SUCH_PROCESS) } else { Ok(processes) }
}

pub fn sys_getpriority(task: &Task, kind: u32, id: Pid) -> Result<usize> {
    let least_nice = processes_named(task, kind, id)?.iter().map(|process| process.attributes.lock().niceness).min();
    Ok((20 - least_nice.unwrap_or(0)) as usize)
}

pub fn sys_setpriority(task: &Task, kind: u32, id: Pid, niceness: i32) -> Result<usize> {
    let niceness = niceness.clamp(-20, 19);
    let change = |process: &Arc<Process>| {
        check_schedulable(task, process)?;
        let may_lower = task.can(Capability::SYS_NICE) || process.limit_allows_niceness(niceness);
        let current = &mut process.attributes.lock().niceness;
        if niceness < *current && !may_lower {
            return Err(EACCES.because("making a process less nice needs CAP_SYS_NICE or RLIMIT_NICE"));
        }
        *current = niceness;
        Ok(0)
    };
    // One that is refused does not keep the others from changing.
    processes_named(task, kind, id)?.iter().map(change).reduce(Result::and).unwrap_or(Ok(0))
}

fn scheduled_thread(task: &Task, id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
    if id < 0 { Err(EINVAL.because("the id is negative")) } else { task.thread_named(id) }
}

/// Gives a thread what `change` makes of its settings. `niceness` counts only under the policies that heed it.
fn reschedule(
    task: &Task,
    id: Pid,
    niceness: Option<i32>,
    change: impl FnOnce(Scheduling) -> Scheduling,
) -> Result<usize> {
    let (process, thread) = scheduled_thread(task, id)?;
    let old = *thread.scheduling.lock();
    let new = change(old);
    let priorities = if new.is_real_time() { 1..=99 } else { 0..=0 };
    if !(new.is_real_time() || [SCHED_NORMAL, SCHED_BATCH, SCHED_IDLE].contains(&new.policy))
        || !priorities.contains(&new.priority)
    {
        return Err(EINVAL.because("there is no such policy, or it has no such priority"));
    }
    check_schedulable(task, &process)?;
    let niceness = niceness.filter(|_| matches!(new.policy, SCHED_NORMAL | SCHED_BATCH));
    let current = process.attributes.lock().niceness;
    if !task.can(Capability::SYS_NICE) && !old.may_become(new, &process, niceness.unwrap_or(current)) {
        return Err(EPERM.because("that needs CAP_SYS_NICE, or a higher RLIMIT_RTPRIO or RLIMIT_NICE"));
    }
    *thread.scheduling.lock() = new;
    if let Some(niceness) = niceness {
        process.attributes.lock().niceness = niceness;
    }
    Ok(0)
}

const NO_PARAMETERS: Error = EINVAL.because("the pointer to the parameters is null");

pub fn sys_sched_getscheduler(task: &Task, id: Pid) -> Result<usize> {
    let Scheduling { policy, resets_on_fork, .. } = *scheduled_thread(task, id)?.1.scheduling.lock();
    Ok((policy | if resets_on_fork { SCHED_RESET_ON_FORK } else { 0 }) as usize)
}

pub fn sys_sched_setscheduler(task: &Task, id: Pid, policy: u32, priority: UserPtr<u32>) -> Result<usize> {
    let priority = priority.read_optional(task)?.ok_or(NO_PARAMETERS)?;
    let (policy, resets_on_fork) = (policy & !SCHED_RESET_ON_FORK, policy & SCHED_RESET_ON_FORK != 0);
    reschedule(task, id, None, |old| Scheduling { policy, priority, resets_on_fork, ..old })
}

pub fn sys_sched_getparam(task: &Task, id: Pid, priority: UserPtr<u32>) -> Result<usize> {
    let place = priority.non_null().map_err(|_| NO_PARAMETERS)?;
    let priority = scheduled_thread(task, id)?.1.scheduling.lock().priority;
    place.write(task, &priority).map(|()| 0)
}

pub fn sys_sched_setparam(task: &Task, id: Pid, priority: UserPtr<u32>) -> Result<usize> {
    let priority = priority.read_optional(task)?.ok_or(NO_PARAMETERS)?;
    reschedule(task, id, None, |old| Scheduling { priority, ..old })
}

/// `struct sched_attr`, as it first was.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    size: u32,
    policy: u32,
    flags: u64,
    niceness: i32,
    priority: u32,
    for_deadlines: [u64; 3],
}

const RESET_ON_FORK: u64 = 1;
const KEEP_POLICY: u64 = 8;
const KEEP_PARAMETERS: u64 = 0x10;

pub fn sys_sched_getattr(task: &Task, id: Pid, place: UserPtr<Settings>, room: u32, flags: u32) -> Result<usize> {
    if place.is_null() || flags != 0 || !(size_of::<Settings>()..=PAGE as usize).contains(&(room as usize)) {
        return Err(EINVAL.because("unknown flags, or no structure of a possible size"));
    }
    let (process, thread) = scheduled_thread(task, id)?;
    let scheduling @ Scheduling { policy, priority, .. } = *thread.scheduling.lock();
    let niceness = if scheduling.is_real_time() { 0 } else { process.attributes.lock().niceness };
    let (size, flags) = (size_of::<Settings>() as u32, scheduling.resets_on_fork.into());
    place.write(task, &Settings { size, policy, flags, niceness, priority, for_deadlines: [0; 3] }).map(|()| 0)
}

pub fn sys_sched_setattr(task: &Task, id: Pid, place: UserPtr<Settings>, flags: u32) -> Result<usize> {
    const SIZE: usize = size_of::<Settings>();
    if place.is_null() || flags != 0 {
        return Err(EINVAL.because("unknown flags, or no structure"));
    }
    let size = Some(place.cast::<u32>().read(task)? as usize).filter(|&size| size != 0).unwrap_or(SIZE);
    let Settings { policy, flags, niceness, priority, .. } = match place.read_extensible(task, size, SIZE) {
        Err(error) if error.errno != EFAULT => {
            return place.cast().write(task, &(SIZE as u32)).and(Err(E2BIG.because(error.reason)));
        }
        settings => settings?,
    };
    if flags & !(RESET_ON_FORK | KEEP_POLICY | KEEP_PARAMETERS) != 0 {
        return Err(EINVAL.because("there are no deadlines, and no clamps on utilization"));
    }
    let keeps_parameters = flags & KEEP_PARAMETERS != 0;
    reschedule(task, id, (!keeps_parameters).then_some(niceness.clamp(-20, 19)), |old| {
        let resets_on_fork = flags & RESET_ON_FORK != 0;
        let new = if flags & KEEP_POLICY != 0 { old } else { Scheduling { policy, resets_on_fork, ..old } };
        if keeps_parameters { new } else { Scheduling { priority, ..new } }
    })
}

pub fn sys_sched_rr_get_interval(task: &Task, id: Pid, interval: UserPtr<Timespec>) -> Result<usize> {
    let (process, thread) = scheduled_thread(task, id)?;
    let policy = thread.scheduling.lock().policy;
    let ticks = if policy == SCHED_FIFO { 0 } else { process.ticks_per_turn(&thread) };
    interval.write(task, &Timespec::from_nanoseconds(u64::from(ticks) * TICK)).map(|()| 0)
}

pub fn sys_sched_get_priority_min(task: &Task, policy: u32) -> Result<usize> {
    sys_sched_get_priority_max(task, policy).map(|highest| highest.min(1))
}

pub fn sys_sched_get_priority_max(_: &Task, policy: u32) -> Result<usize> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(99),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE | SCHED_DEADLINE => Ok(0),
        _ => Err(EINVAL.because("no such policy")),
    }
}

/// The threads that `ioprio_get` or `ioprio_set` is about. Its kinds are those of `getpriority`, counted from 1.
fn threads_named(task: &Task, kind: u32, id: Pid) -> Result<Vec<(Arc<Process>, Arc<Thread>)>> {
    let threads_of = |process: Arc<Process>| process.threads().into_iter().map(move |thread| (process.clone(), thread));
    match kind.wrapping_sub(1) {
        PRIO_PROCESS => Ok(vec![task.thread_named(id)?]),
        kind => Ok(processes_named(task, kind, id)?.into_iter().flat_map(threads_of).collect()),
    }
}

pub fn sys_ioprio_get(task: &Task, kind: u32, id: Pid) -> Result<usize> {
    /// The middle of the best-effort class, as which a thread counts that has not chosen.
    const USUAL: u16 = 2 << 13 | 4;
    let priorities = threads_named(task, kind, id)?.into_iter().map(|(_, thread)| thread.scheduling.lock().io_priority);
    priorities
        .min_by_key(|&priority| if priority == 0 { USUAL } else { priority })
        .map(usize::from)
        .ok_or(NO_SUCH_PROCESS)
}

/// As under Linux's scheduler `none`, the priority is kept and inherited, and requests are served in order.
pub fn sys_ioprio_set(task: &Task, kind: u32, id: Pid, priority: u32) -> Result<usize> {
    let priority = priority as u16;
    match (priority >> 13, priority & 7) {
        (1, _) if !task.can(Capability::SYS_NICE) && !task.can(Capability::SYS_ADMIN) => {
            return Err(EPERM.because("the real-time class needs CAP_SYS_NICE"));
        }
        (0, 0) | (1..=3, _) => {}
        _ => return Err(EINVAL.because("no such class or level")),
    }
    for (process, thread) in threads_named(task, kind, id)? {
        check_schedulable(task, &process)?;
        thread.scheduling.lock().io_priority = priority;
    }
    Ok(0)
}

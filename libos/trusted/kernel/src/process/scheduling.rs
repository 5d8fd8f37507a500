//! The system calls that steer the scheduler. There is one policy, `SCHED_OTHER`: threads take turns.

use linux_raw_sys::general::{
    PRIO_PGRP, PRIO_PROCESS, PRIO_USER, SCHED_BATCH, SCHED_FIFO, SCHED_IDLE, SCHED_NORMAL, SCHED_RR,
};
use occlum_platform::cpu;

use super::tree::NO_SUCH_PROCESS;
use super::{Process, Thread};
use crate::prelude::*;
use crate::sched;

impl Process {
    /// How many ticks one of its threads may run while others wait: from 1 at the nicest, through 2, to 6.
    pub fn ticks_per_turn(&self) -> u32 {
        match self.attributes.lock().niceness {
            1.. => 1,
            niceness => 2 + niceness.unsigned_abs() / 5,
        }
    }
}

fn thread_named(task: &Task, id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
    if id == 0 { Ok((task.process.clone(), task.thread.clone())) } else { super::find_thread(id) }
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
    mask.write(task, &thread_named(task, id)?.1.strand.affinity()).map(|()| 8)
}

pub fn sys_sched_setaffinity(task: &Task, id: Pid, size: u32, mask: UserPtr<u8>) -> Result<usize> {
    let mut bytes = [0; 8];
    mask.read_slice(task, &mut bytes[..size.min(8) as usize])?;
    let (process, thread) = thread_named(task, id)?;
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
    let (credentials, niceness) = (task.process.credentials(), niceness.clamp(-20, 19));
    let change = |process: &Arc<Process>| {
        check_schedulable(task, process)?;
        let current = &mut process.attributes.lock().niceness;
        if niceness < *current && !credentials.is_root() {
            return Err(EACCES.because("only root can make a process less nice"));
        }
        *current = niceness;
        Ok(0)
    };
    // One that is refused does not keep the others from changing.
    processes_named(task, kind, id)?.iter().map(change).reduce(Result::and).unwrap_or(Ok(0))
}

pub fn sys_sched_getscheduler(task: &Task, id: Pid) -> Result<usize> {
    if id < 0 {
        return Err(EINVAL.because("the id is negative"));
    }
    task.process_named(id).map(|_| SCHED_NORMAL as usize)
}

pub fn sys_sched_setscheduler(task: &Task, id: Pid, policy: u32, priority: UserPtr<i32>) -> Result<usize> {
    sys_sched_getscheduler(task, id)?;
    match (policy, priority.read_optional(task)?) {
        (SCHED_NORMAL, Some(0)) => check_schedulable(task, &*task.process_named(id)?).map(|()| 0),
        (SCHED_FIFO | SCHED_RR, Some(1..=99)) => Err(EPERM.because("there is no real-time scheduling")),
        _ => Err(EINVAL.because("the only policy is SCHED_OTHER, with priority 0")),
    }
}

pub fn sys_sched_getparam(task: &Task, id: Pid, priority: UserPtr<i32>) -> Result<usize> {
    sys_sched_getscheduler(task, id)?;
    priority.write(task, &0).map(|()| 0)
}

pub fn sys_sched_setparam(task: &Task, id: Pid, priority: UserPtr<i32>) -> Result<usize> {
    sys_sched_setscheduler(task, id, SCHED_NORMAL, priority)
}

pub fn sys_sched_get_priority_min(task: &Task, policy: u32) -> Result<usize> {
    sys_sched_get_priority_max(task, policy).map(|highest| highest.min(1))
}

pub fn sys_sched_get_priority_max(_: &Task, policy: u32) -> Result<usize> {
    match policy {
        SCHED_FIFO | SCHED_RR => Ok(99),
        SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE => Ok(0),
        _ => Err(EINVAL.because("no such policy")),
    }
}

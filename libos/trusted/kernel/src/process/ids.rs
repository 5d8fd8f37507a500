//! The system calls on the ids of threads, processes, groups and sessions.

use super::tree::NO_SUCH_PROCESS;
use super::{Process, Thread};
use crate::prelude::*;

impl Task {
    /// A shield finds only itself.
    pub fn find_process(&self, id: Pid) -> Result<Arc<Process>> {
        match self.process.shield {
            None => super::find(id),
            Some(_) => (id == self.process.id).then(|| self.process.clone()).ok_or(NO_SUCH_PROCESS),
        }
    }

    /// A shield finds only its own.
    pub fn find_thread(&self, id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
        match self.process.shield {
            None => super::find_thread(id),
            Some(_) => Ok((self.process.clone(), self.process.thread(id).ok_or(NO_SUCH_PROCESS)?)),
        }
    }

    /// The process that a system call's argument names: zero is the caller's, and a thread's id stands for its process.
    pub fn process_named(&self, id: Pid) -> Result<Arc<Process>> {
        if id == 0 { Ok(self.process.clone()) } else { self.find_process(id).or_else(|_| Ok(self.find_thread(id)?.0)) }
    }

    /// The thread that an argument names. Zero is the caller.
    pub(super) fn thread_named(&self, id: Pid) -> Result<(Arc<Process>, Arc<Thread>)> {
        if id == 0 { Ok((self.process.clone(), self.thread.clone())) } else { self.find_thread(id) }
    }
}

pub fn sys_getpid(task: &Task) -> Result<usize> {
    Ok(task.process.id as usize)
}

pub fn sys_getppid(task: &Task) -> Result<usize> {
    Ok(task.process.parent_id() as usize)
}

pub fn sys_gettid(task: &Task) -> Result<usize> {
    Ok(task.thread.id() as usize)
}

pub fn sys_getpgrp(task: &Task) -> Result<usize> {
    Ok(task.process.group() as usize)
}

pub fn sys_getpgid(task: &Task, id: Pid) -> Result<usize> {
    match task.process_named(id)?.group() {
        0 => Err(NO_SUCH_PROCESS),
        group => Ok(group as usize),
    }
}

pub fn sys_setpgid(task: &Task, id: Pid, group: Pid) -> Result<usize> {
    let target = if id == 0 { task.process.id } else { id };
    let group = if group == 0 { target } else { group };
    if group < 0 {
        return Err(EINVAL.because("the group is negative"));
    }
    task.process.set_group(target, group).map(|()| 0)
}

pub fn sys_getsid(task: &Task, id: Pid) -> Result<usize> {
    Ok(task.process_named(id)?.session().ok_or(NO_SUCH_PROCESS)?.id as usize)
}

pub fn sys_setsid(task: &Task) -> Result<usize> {
    task.process.start_session().map(|()| task.process.id as usize)
}

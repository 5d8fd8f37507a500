//! Descriptors that stand for a process, and never for a later one that has its id.

use super::tree::{NO_SUCH_PROCESS, Node, TREE};
use super::{PROCESS_SIZE, Process};
use crate::account::Charge;
use crate::prelude::*;
use crate::vfs::{CreateFlags, Events, Fd, File, OpenFile, OpenFlags, events_if};

pub struct PidFd {
    process: Weak<Process>,
    ended: Arc<WaitQueue>,
    /// For the allocation that `process` keeps.
    _charge: Charge,
}

/// Looks at the process, unless it has been reaped.
fn with_node<T>(process: &Weak<Process>, look: impl FnOnce(&Node) -> T) -> Option<T> {
    let process = process.upgrade()?;
    TREE.lock().nodes.get(&process.id).filter(|node| Arc::ptr_eq(&node.process, &process)).map(look)
}

pub fn unreaped(process: &Weak<Process>) -> Result<Arc<Process>> {
    with_node(process, |node| node.process.clone()).ok_or(NO_SUCH_PROCESS)
}

impl PidFd {
    pub(super) fn open(task: &Task, process: &Arc<Process>, flags: CreateFlags) -> Result<Arc<OpenFile>> {
        let (ended, _charge) = (process.ended.call_once(Arc::default).clone(), task.charge(PROCESS_SIZE)?);
        Ok(flags.open(Self { process: Arc::downgrade(process), ended, _charge }, OpenFlags::O_RDWR))
    }

    pub fn of(file: &OpenFile) -> Result<&Self> {
        file.downcast().ok_or(EBADF.because("the descriptor is not a pidfd"))
    }

    pub fn process(&self) -> Result<Arc<Process>> {
        unreaped(&self.process)
    }

    fn has_ended(&self) -> bool {
        with_node(&self.process, Node::has_ended).unwrap_or(true)
    }
}

impl File for PidFd {
    fn poll(&self, _task: &Task) -> Events {
        events_if(self.has_ended(), Events::READABLE)
    }

    fn wait_queues(&self, _interest: Events) -> [Option<&WaitQueue>; 2] {
        [Some(&self.ended), None]
    }

    fn name(&self) -> Vec<u8> {
        b"anon_inode:[pidfd]".to_vec()
    }
}

pub fn sys_pidfd_open(task: &Task, id: Pid, flags: CreateFlags) -> Result<usize> {
    if id <= 0 || !CreateFlags::NONBLOCK.contains(flags) {
        return Err(EINVAL.because("the id is not positive, or the flags are unknown"));
    }
    let process = task.process_named(id)?;
    if process.id != id {
        return Err(EINVAL.because("the id is a thread's"));
    }
    Ok(task.files().insert(task, PidFd::open(task, &process, flags)?, true)?.into())
}

pub fn sys_pidfd_getfd(task: &Task, pidfd: Fd, fd: Fd, flags: u32) -> Result<usize> {
    if flags != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let file = task.files().get(pidfd)?;
    let pidfd = PidFd::of(&file)?;
    if pidfd.has_ended() {
        return Err(NO_SUCH_PROCESS);
    }
    Ok(task.files().insert(task, task.file_of(&*pidfd.process()?, fd)?, true)?.into())
}

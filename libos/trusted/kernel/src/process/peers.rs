//! What a process may do to another's descriptors and memory. Linux allows it all to the same user. Here no call
//! reaches another SIP's memory, and its descriptors need its consent as well.

use occlum_abi::PAGE;

use super::{Process, UserBuffer};
use crate::arg::{IoVec, Sink, Source};
use crate::mm::AddressSpace;
use crate::prelude::*;
use crate::vfs::{Fd, OpenFile, progress_or};

/// Who may take a process's descriptors: its creator until it calls `exec`, or whom it names with `PR_SET_PTRACER`.
#[derive(Clone)]
pub(super) enum Confidant {
    Nobody,
    /// Not a process, which could go on to run another program.
    Sip(Weak<AddressSpace>),
    Anyone,
}

impl Task {
    /// Zero stands for nobody, and -1 for anyone.
    pub(super) fn confide_in(&self, id: Pid) -> Result<()> {
        let confidant = match id {
            0 => Confidant::Nobody,
            -1 => Confidant::Anyone,
            _ => {
                let process = self.process_named(id).map_err(|error| EINVAL.because(error.reason))?;
                process.memory().map_or(Confidant::Nobody, |memory| Confidant::Sip(Arc::downgrade(&memory)))
            }
        };
        self.process.attributes.lock().confidant = confidant;
        Ok(())
    }

    fn check_confided(&self, target: &Process) -> Result<()> {
        let attributes = target.attributes.lock();
        let consents = attributes.dumpable
            && match &attributes.confidant {
                Confidant::Nobody => false,
                Confidant::Sip(memory) => memory.as_ptr() == Arc::as_ptr(&self.memory()),
                Confidant::Anyone => true,
            };
        drop(attributes);
        match core::ptr::eq(&*self.process, target) || consents && self.process.may_inspect(target) {
            true => Ok(()),
            false => {
                Err(EPERM.because("the process is another user's, or has not named the caller with PR_SET_PTRACER"))
            }
        }
    }

    /// The description behind a descriptor of `target`.
    pub(super) fn file_of(&self, target: &Process, fd: Fd) -> Result<Arc<OpenFile>> {
        let file = target.files.get_any(fd);
        // Afterwards, so that nothing is had that it opened once it had withdrawn its consent.
        self.check_confided(target).and(file)
    }

    fn shares_memory_with(&self, target: &Process) -> bool {
        let attributes = target.attributes.lock();
        attributes.loaded.as_ref().is_some_and(|loaded| Arc::ptr_eq(&loaded.memory, &self.memory()))
    }
}

pub fn sys_kcmp(task: &Task, first: Pid, second: Pid, kind: u32, first_fd: Fd, second_fd: Fd) -> Result<usize> {
    const FILE: u32 = 0;
    const MEMORY: u32 = 1;
    /// Descriptor tables, directories and signal handlers.
    const OF_THREADS: core::ops::RangeInclusive<u32> = 2..=4;
    /// An order would tell of the LibOS's addresses.
    const UNEQUAL_AND_UNORDERED: usize = 3;
    let find = |id| if id > 0 { task.process_named(id) } else { super::find(id) };
    let (first, second) = (find(first)?, find(second)?);
    task.check_confided(&first).and(task.check_confided(&second))?;
    let is_same = match kind {
        FILE => Arc::ptr_eq(&task.file_of(&first, first_fd)?, &task.file_of(&second, second_fd)?),
        MEMORY => first.memory().as_ref().map(Arc::as_ptr) == second.memory().as_ref().map(Arc::as_ptr),
        _ if OF_THREADS.contains(&kind) => Arc::ptr_eq(&first, &second),
        _ => return Err(EINVAL.because("that kind of object cannot be compared")),
    };
    Ok(if is_same { 0 } else { UNEQUAL_AND_UNORDERED })
}

/// An array of pieces, and its length.
type Pieces = (UserPtr<IoVec>, usize);

/// Programs use this on themselves, to read an address that may not be mapped.
fn copy_within(task: &Task, id: Pid, from: Pieces, to: Pieces, flags: u64) -> Result<usize> {
    if flags != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let (mut source, mut sink) =
        (UserBuffer::from_iovecs(task, from.0, from.1)?, UserBuffer::from_iovecs(task, to.0, to.1)?);
    let wanted = Source::remaining(&source).min(Sink::remaining(&sink));
    if wanted > 0 && !task.shares_memory_with(&*if id > 0 { task.process_named(id) } else { super::find(id) }?) {
        return Err(EPERM.because("no call reaches another SIP's memory"));
    }
    let (mut chunk, mut done) = (vec![0; wanted.min(PAGE as usize)], 0);
    while done < wanted {
        let length = chunk.len().min(wanted - done);
        let copied = source.take(&mut chunk[..length]).and_then(|count| sink.put(&chunk[..count]));
        done += copied.unwrap_or(0);
        if copied != Ok(length) {
            return progress_or(done, copied.map(drop));
        }
    }
    Ok(done)
}

pub fn sys_process_vm_readv(
    task: &Task,
    id: Pid,
    local: UserPtr<IoVec>,
    local_count: usize,
    remote: UserPtr<IoVec>,
    remote_count: usize,
    flags: u64,
) -> Result<usize> {
    copy_within(task, id, (remote, remote_count), (local, local_count), flags)
}

pub fn sys_process_vm_writev(
    task: &Task,
    id: Pid,
    local: UserPtr<IoVec>,
    local_count: usize,
    remote: UserPtr<IoVec>,
    remote_count: usize,
    flags: u64,
) -> Result<usize> {
    copy_within(task, id, (local, local_count), (remote, remote_count), flags)
}

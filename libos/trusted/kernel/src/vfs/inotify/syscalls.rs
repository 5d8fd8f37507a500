//! The inotify system calls.

use super::queue::{Inotify, Queue};
use super::{Mask, unwatch, watch};
use crate::prelude::*;
use crate::vfs::permission::{Access, Identity};
use crate::vfs::walk::{AtFlags, resolve};
use crate::vfs::{DirFd, Fd, OpenFile, OpenFlags};

pub fn sys_inotify_init(task: &Task) -> Result<usize> {
    sys_inotify_init1(task, OpenFlags::empty())
}

pub fn sys_inotify_init1(task: &Task, flags: OpenFlags) -> Result<usize> {
    if !(OpenFlags::O_NONBLOCK | OpenFlags::O_CLOEXEC).contains(flags) {
        return Err(EINVAL.because("unknown flags"));
    }
    let file = OpenFile::new(Inotify(Queue::new(task, None)?), flags);
    Ok(task.files().insert(task, file, flags.contains(OpenFlags::O_CLOEXEC))?.into())
}

pub fn sys_inotify_add_watch(task: &Task, fd: Fd, path: UserStr, mask: Mask) -> Result<usize> {
    if mask.is_empty() || !Mask::all().contains(mask) || mask.contains(Mask::IN_MASK_ADD | Mask::IN_MASK_CREATE) {
        return Err(EINVAL.because("the mask is empty, or has unknown or contradictory bits"));
    }
    // The description is kept until the watch is in place, so that its last `close` removes that too.
    let file = task.files().get(fd)?;
    let queue = queue_of(&file)?;
    let flags = if mask.contains(Mask::IN_DONT_FOLLOW) { AtFlags::AT_SYMLINK_NOFOLLOW } else { AtFlags::empty() };
    let entry = resolve(task, DirFd::CWD, &path.read_path(task)?, flags)?.entry_or(EINVAL)?;
    if mask.contains(Mask::IN_ONLYDIR) {
        entry.check_directory()?;
    }
    Identity::effective(task).check_inode(&entry.inode, Access::R_OK)?;
    Ok(watch(task, queue, entry.inode.id(), mask)? as usize)
}

pub fn sys_inotify_rm_watch(task: &Task, fd: Fd, descriptor: i32) -> Result<usize> {
    unwatch(queue_of(&*task.files().get(fd)?)?, descriptor).and(Ok(0))
}

fn queue_of(file: &OpenFile) -> Result<&Arc<Queue>> {
    Ok(&file.downcast::<Inotify>().ok_or(EINVAL.because("the descriptor is not inotify's"))?.0)
}

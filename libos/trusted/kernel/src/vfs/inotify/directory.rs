//! `F_NOTIFY`: a watch on a directory, whose events become signals.

use linux_raw_sys::general as linux;

use super::queue::Queue;
use super::{Mask, RENAMED_WITHIN, watch};
use crate::prelude::*;
use crate::vfs::{Fd, OpenFile};

/// Dropping it ends the watch.
pub struct DirectoryWatch(Arc<Queue>);

impl Drop for DirectoryWatch {
    fn drop(&mut self) {
        self.0.unwatch_all();
    }
}

/// Adds `events` to those of which the description's owner is told. None at all end the watch.
pub fn notify_owner(task: &Task, fd: Fd, file: &OpenFile, events: u32) -> Result<()> {
    let mut current = file.ownership().directory_watch.lock();
    if events & !linux::DN_MULTISHOT == 0 {
        *current = None;
        return Ok(());
    }
    let directory = file.entry().ok_or(ENOTDIR.because("not a directory"))?;
    directory.check_directory()?;
    let meanings = [
        (linux::DN_ACCESS, Mask::IN_ACCESS),
        (linux::DN_MODIFY, Mask::IN_MODIFY),
        (linux::DN_CREATE, Mask::IN_CREATE | Mask::IN_MOVED_TO),
        (linux::DN_DELETE, Mask::IN_DELETE | Mask::IN_MOVED_FROM),
        (linux::DN_RENAME, RENAMED_WITHIN),
        (linux::DN_ATTRIB, Mask::IN_ATTRIB),
    ];
    let mut mask: Mask = meanings.into_iter().filter(|(bit, _)| events & bit != 0).map(|(_, mask)| mask).collect();
    mask.set(Mask::IN_ONESHOT, events & linux::DN_MULTISHOT == 0);
    let queue = match current.take() {
        Some(known) => current.insert(known),
        None => current.insert(DirectoryWatch(Queue::new(task, Some(file.messenger(task, fd)?))?)),
    };
    watch(task, &queue.0, directory.inode.id(), mask | Mask::IN_MASK_ADD).map(drop)
}

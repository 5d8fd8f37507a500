//! An open directory.

use occlum_fs::DirEntry;

use super::bounce::Bounce;
use super::inotify::{self, Mask};
use super::mount::Medium;
use super::special::proc;
use super::{Entry, File, Io, OpenFile, Whence, tree};
use crate::account::Charge;
use crate::arg::Sink;
use crate::prelude::*;
use crate::process::Process;

/// The bytes of an entry's inode number, offset and length.
const HEADER_SIZE: usize = 18;

/// Where an entry has its type.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// `linux_dirent64`.
    TypeBeforeName,
    /// `linux_dirent`.
    TypeLast,
}

pub(super) struct Directory {
    entry: Arc<Entry>,
    cookie: Mutex<u64>,
    /// The one that had the id when this was opened as `/proc/PID`, and the charge for the allocation that this keeps.
    process: Option<(Weak<Process>, Charge)>,
}

impl OpenFile {
    pub fn process_of_directory(&self) -> Option<&Weak<Process>> {
        self.downcast::<Directory>()?.process.as_ref().map(|(process, _)| process)
    }
}

impl Directory {
    pub fn new(task: &Task, entry: Arc<Entry>) -> Self {
        let process = (entry.mount().medium == Medium::Proc).then(|| proc().process_of(entry.inode.ino)).flatten();
        let process =
            process.map(|process| (Arc::downgrade(&process), task.process.account.record(size_of::<Process>())));
        Self { entry, cookie: Mutex::new(0), process }
    }

    /// Gives `sink` as many of the next entries as fit, as `getdents64` does.
    pub fn list(&self, task: &Task, layout: Layout, sink: &mut dyn Sink) -> Result<usize> {
        let inode = &self.entry.inode;
        if self.entry.is_removed() {
            return Err(ENOENT.because("the directory has been removed"));
        }
        if inode.mount.medium == Medium::Proc {
            proc().check_access(task, inode.ino)?;
        }
        let mut cookie = self.cookie.lock();
        let mut bounce = Bounce::new();
        let records = bounce.part(0, sink.remaining());
        let (mut length, mut next, mut full) = (0, *cookie, false);
        let listed = inode.mount.query(|fs| {
            Ok(fs.read_dir(inode.ino, next, &mut |entry| {
                if tree::hides(&self.entry, entry.name) {
                    return true;
                }
                match encode(&entry, layout, &mut records[length..]) {
                    Some(size) => (length, next) = (length + size, entry.next),
                    None => full = true,
                }
                !full
            })?)
        });
        if length == 0 {
            listed?;
            if full {
                return Err(EINVAL.because("the buffer is too small for the next entry"));
            }
        }
        if sink.put(&records[..length])? < length {
            return Err(EFAULT.because("the buffer runs into memory that cannot be written"));
        }
        *cookie = next;
        inotify::report(&self.entry, Mask::IN_ACCESS);
        Ok(length)
    }
}

/// Writes an entry at the start of `room` if it fits, and returns its size.
fn encode(entry: &DirEntry, layout: Layout, room: &mut [u8]) -> Option<usize> {
    let size = (HEADER_SIZE + entry.name.len() + 2).next_multiple_of(8);
    let (header, rest) = room.get_mut(..size)?.split_at_mut(HEADER_SIZE);
    header[..8].copy_from_slice(&entry.ino.to_ne_bytes());
    header[8..16].copy_from_slice(&entry.next.to_ne_bytes());
    header[16..].copy_from_slice(&(size as u16).to_ne_bytes());
    let (kind, rest) = match layout {
        Layout::TypeBeforeName => rest.split_first_mut()?,
        Layout::TypeLast => rest.split_last_mut()?,
    };
    *kind = entry.kind as u8;
    let (name, padding) = rest.split_at_mut(entry.name.len());
    name.copy_from_slice(entry.name);
    padding.fill(0);
    Some(size)
}

impl File for Directory {
    fn read(&self, _io: &Io, _sink: &mut dyn Sink) -> Result<usize> {
        Err(EISDIR.because("a directory is read with getdents64"))
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        whence.move_without_end(&mut self.cookie.lock(), offset)
    }
}

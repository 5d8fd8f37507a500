//! An open regular file.

use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::F_GET_SEALS;
use linux_raw_sys::ioctl::FIONREAD;
use occlum_fs::Seek;

use super::file::add_offset;
use super::inode::Claim;
use super::{Entry, File, Io, OpenFlags, Whence, lease, memfd};
use crate::arg::{Sink, Source};
use crate::prelude::*;

pub(super) struct RegularFile {
    entry: Arc<Entry>,
    /// Held throughout a read or a write, so that those who share the description never use the same bytes.
    offset: Mutex<u64>,
    _writer: Option<Claim>,
}

impl RegularFile {
    pub fn open(task: &Task, entry: &Arc<Entry>, flags: OpenFlags) -> Result<Self> {
        let changes = flags.is_writable() || flags.contains(OpenFlags::O_TRUNC);
        let claim = changes.then(|| entry.inode.claim_for_writing()).transpose()?;
        let mut file = Self::unclaimed(entry);
        lease::make_way(task, &entry.inode, changes, !flags.contains(OpenFlags::O_NONBLOCK))?;
        file._writer = claim.filter(|_| flags.is_writable());
        Ok(file)
    }

    /// One that programs may run from while it is open for writing, as a `memfd` is.
    pub fn unclaimed(entry: &Arc<Entry>) -> Self {
        entry.inode.openers.fetch_add(1, SeqCst);
        Self { entry: entry.clone(), offset: Mutex::new(0), _writer: None }
    }

    pub fn entry(&self) -> &Arc<Entry> {
        &self.entry
    }
}

impl Drop for RegularFile {
    fn drop(&mut self) {
        self.entry.inode.openers.fetch_sub(1, SeqCst);
    }
}

impl File for RegularFile {
    fn read(&self, io: &Io, sink: &mut dyn Sink) -> Result<usize> {
        if let Some(offset) = io.offset {
            return self.entry.inode.read(offset, sink);
        }
        let mut offset = self.offset.lock();
        let count = self.entry.inode.read(*offset, sink)?;
        *offset += count as u64;
        Ok(count)
    }

    fn write(&self, io: &Io, source: &mut dyn Source) -> Result<usize> {
        if source.remaining() == 0 {
            return Ok(0);
        }
        // As on Linux, even `pwrite` appends.
        let unless_appending = |offset| (!io.flags.contains(OpenFlags::O_APPEND)).then_some(offset);
        let written = match io.offset {
            Some(offset) => self.entry.write(io.task, unless_appending(offset), source)?,
            None => {
                let mut offset = self.offset.lock();
                self.entry.write(io.task, unless_appending(*offset), source).inspect(|written| *offset = written.end)?
            }
        };
        if io.flags.contains(OpenFlags::O_DSYNC) {
            self.entry.inode.sync()?;
        }
        Ok((written.end - written.start) as usize)
    }

    fn is_seekable(&self) -> bool {
        true
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let inode = &self.entry.inode;
        let find = |target| {
            let start = u64::try_from(offset).map_err(|_| ENXIO.because("the offset is negative"))?;
            inode.object.before_read(start..u64::MAX)?;
            inode.mount.query(|fs| Ok(fs.seek(inode.ino, start, target)?))
        };
        let mut position = self.offset.lock();
        *position = match whence {
            Whence::Start => add_offset(0, offset)?,
            Whence::Current => add_offset(*position, offset)?,
            Whence::End => add_offset(inode.size()?, offset)?,
            Whence::Data => find(Seek::Data)?,
            Whence::Hole => find(Seek::Hole)?,
        };
        Ok(*position)
    }

    fn ioctl(&self, task: &Task, request: u32, argument: u64) -> Result<usize> {
        if request != FIONREAD {
            return Err(ENOTTY.because("a regular file has no such request"));
        }
        let unread = self.entry.inode.size()?.wrapping_sub(*self.offset.lock());
        UserPtr::new(argument).write(task, &(unread as i32)).and(Ok(0))
    }

    fn fcntl(&self, _task: &Task, command: u32, _argument: u64) -> Result<usize> {
        match command {
            F_GET_SEALS => memfd::seals(&self.entry.inode).map(|seals| seals as usize),
            _ => Err(EINVAL.because("a regular file has no such command")),
        }
    }
}

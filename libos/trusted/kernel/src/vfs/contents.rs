//! The bytes of a regular file, kept in step with its shared mappings.
//!
//! Locks are taken in this order: a description's offset, the inode's `writing`, a SIP's memory, the file system's, the
//! view's.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{F_SEAL_FUTURE_WRITE, F_SEAL_GROW, F_SEAL_SHRINK, F_SEAL_WRITE};
use occlum_fs::{BLOCK_SIZE, CacheView, DirectSink, Fallocate, MAX_FILE_SIZE, SetAttr};

use super::bounce::{self, Bounce, Step, in_steps};
use super::inotify::{self, Mask};
use super::mount::{Locked, Medium};
use super::{Entry, Inode};
use crate::account;
use crate::arg::{Sink, Source};
use crate::prelude::*;
use crate::process::Resource;
use crate::sched;
use crate::signal::Signal;

pub(super) const WRITE_SEALS: u32 = F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
/// After this many bytes, `fallocate` lets others use the file system, and can be killed.
const ALLOCATION_STEP: u64 = 4 << 20;
/// A transfer of this size is done within the exit that hands it over, and not by a thread of the host's.
const PART_READ_ONCE: usize = 128 << 10;
const TOO_LARGE: Error = EFBIG.because("the file would be too large");

impl Inode {
    pub(super) fn size(&self) -> Result<u64> {
        Ok(self.attr()?.size)
    }

    /// Reads what the file system has, whatever shared mappings hold.
    pub(super) fn read_stored(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        in_parts(offset, buffer, bounce::SIZE, |offset, part| self.read_part(offset, part, &mut DirectSink::none()))
    }

    /// The same for a caller that keeps the bytes itself. Nothing is cached, and nothing is fetched ahead.
    pub(super) fn read_once(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        in_parts(offset, buffer, PART_READ_ONCE, |offset, part| self.fetch(offset, part, &mut DirectSink::none(), None))
    }

    fn read_part(&self, offset: u64, part: &mut [u8], direct: &mut DirectSink) -> Result<usize> {
        let view = self.view.call_once(Arc::default);
        view.read(offset, part, direct).map_or_else(|| self.fetch(offset, part, direct, Some(view)), Ok)
    }

    /// The file system is locked only to find the blocks, and not while they are fetched.
    fn fetch(
        &self,
        offset: u64,
        part: &mut [u8],
        direct: &mut DirectSink,
        view: Option<&Arc<CacheView>>,
    ) -> Result<usize> {
        let (start, (count, remainder)) = self.mount.query(|fs| {
            let taken = direct.taken();
            Ok((taken, fs.start_read(self.ino, offset + taken as u64, &mut part[taken..], direct, view)?))
        })?;
        if remainder.is_none_or(|finish| finish(&mut part[start..][..count], direct).is_ok()) {
            return Ok(start + count);
        }
        // A block was damaged, or else replaced meanwhile, which cannot happen under the lock.
        let taken = direct.taken();
        Ok(taken
            + self.mount.lock_to_read().read_direct(self.ino, offset + taken as u64, &mut part[taken..], direct)?)
    }

    pub(super) fn read(&self, offset: u64, sink: &mut dyn Sink) -> Result<usize> {
        check_range(offset, sink.remaining())?;
        let mut bounce = Bounce::new();
        in_steps(|done| {
            let offset = offset + done as u64;
            let part = bounce.part(offset, sink.remaining());
            self.object.before_read(offset..offset + part.len() as u64)?;
            let mut taker = |piece: &[u8]| sink.try_put(piece);
            let mut direct = DirectSink::to(&mut taker);
            let length = self.read_part(offset, part, &mut direct);
            let taken = direct.taken();
            let count = match length.and_then(|length| sink.put(&part[taken..length])) {
                Err(error) if taken == 0 => return Err(error),
                rest => taken + rest.unwrap_or(0),
            };
            Ok(Step { count, last: count < part.len() || sink.remaining() == 0 })
        })
    }

    /// Changes the content, as [`Mount::change`](super::mount::Mount::change) does.
    pub(super) fn change<T>(&self, mut change: impl FnMut(&mut Locked) -> occlum_fs::Result<T>) -> Result<T> {
        self.mount.change(|fs| {
            fs.will_change(self);
            self.content_changed();
            Ok(change(fs)?)
        })
    }

    pub(super) fn sync(&self) -> Result<()> {
        let written = self.object.before_sync();
        self.mount.sync_file(self.ino)?;
        written
    }

    /// Checks that the seals let the file grow or shrink to `size`.
    fn check_resizable(&self, size: u64) -> Result<()> {
        let sealed_against = |seal| self.seals.load(Relaxed) & seal != 0;
        if sealed_against(F_SEAL_GROW) && size > self.size()? || sealed_against(F_SEAL_SHRINK) && size < self.size()? {
            return Err(EPERM.because("the file's size is sealed"));
        }
        Ok(())
    }

    /// Refuses to allocate `length` bytes that cannot fit, before the attempt fills the file system.
    fn check_space(&self, length: u64) -> Result<()> {
        let missing = length.saturating_sub(self.attr()?.sectors * 512);
        if missing / BLOCK_SIZE as u64 > self.mount.lock_to_read().statfs()?.free_blocks {
            return Err(ENOSPC.because("there is not that much free space"));
        }
        match self.mount.medium {
            Medium::Memory => account::ensure_available(missing as usize).map_err(|error| ENOSPC.because(error.reason)),
            _ => Ok(()),
        }
    }

    pub(super) fn check_unsealed(&self) -> Result<()> {
        if self.seals.load(Relaxed) & WRITE_SEALS == 0 { Ok(()) } else { Err(EPERM.because("the file is sealed")) }
    }
}

impl Entry {
    /// Writes at `offset`, or at the end if there is none. Returns the bytes of the file that were written.
    pub(super) fn write(&self, task: &Task, offset: Option<u64>, source: &mut dyn Source) -> Result<Range<u64>> {
        let inode = &self.inode;
        let _writing = inode.writing.lock();
        let start = match offset {
            Some(offset) => check_range(offset, source.remaining()).and(Ok(offset))?,
            None => inode.size()?,
        };
        let length = (source.remaining() as u64).min(size_limit(task, start)? - start) as usize;
        inode.check_unsealed()?;
        if inode.seals.load(Relaxed) & F_SEAL_GROW != 0 {
            inode.check_resizable(inode.size()?.max(start + length as u64))?;
        }
        self.drop_privileges(task)?;
        let mut bounce = Bounce::new();
        let written = in_steps(|done| {
            let offset = start + done as u64;
            let part = bounce.part(offset, length - done);
            let taken = source.take(part)?;
            let write = || inode.change(|fs| fs.write(inode.ino, offset, &part[..taken]));
            let count = inode.object.write(offset, &part[..taken], write)?;
            Ok(Step { count, last: count < part.len() || done + count == length })
        })?;
        Ok(start..start + written as u64)
    }

    pub(super) fn truncate(&self, task: &Task, size: u64) -> Result<()> {
        let inode = &self.inode;
        let _writing = inode.writing.lock();
        if size > inode.size()? {
            size_limit(task, size - 1)?;
        }
        inode.check_resizable(size)?;
        self.drop_privileges(task)?;
        let resize = SetAttr { size: Some(size), ..SetAttr::default() };
        inode.object.discard(size..u64::MAX, || inode.change(|fs| fs.set_attr(inode.ino, &resize).map(drop)))?;
        inotify::report(self, Mask::IN_MODIFY);
        Ok(())
    }

    pub(super) fn allocate(&self, task: &Task, offset: u64, length: u64, mode: Fallocate) -> Result<()> {
        let inode = &self.inode;
        let end = offset.checked_add(length).filter(|&end| end <= MAX_FILE_SIZE).ok_or(TOO_LARGE)?;
        let _writing = inode.writing.lock();
        let zeroes = !matches!(mode, Fallocate::Allocate { .. });
        if zeroes {
            inode.check_unsealed()?;
        }
        if mode != Fallocate::PunchHole && end > inode.size()? {
            inode.check_resizable(end)?;
            let grows =
                matches!(mode, Fallocate::Allocate { keep_size: false } | Fallocate::ZeroRange { keep_size: false });
            // Linux's tmpfs also counts blocks past the end against the limit, and its disk file systems do not.
            if grows || inode.mount.medium == Medium::Memory {
                size_limit(task, end - 1)?;
            }
        }
        self.drop_privileges(task)?;
        let step =
            if mode == Fallocate::PunchHole { length } else { inode.check_space(length).and(Ok(ALLOCATION_STEP))? };
        for start in (offset..end).step_by(step as usize) {
            sched::give_way()?;
            let length = step.min(end - start);
            let allocate = || inode.change(|fs| fs.fallocate(inode.ino, start, length, mode));
            if zeroes { inode.object.discard(start..start + length, allocate) } else { allocate() }?;
            sched::yield_now(task.strand());
        }
        inotify::report(self, Mask::IN_MODIFY);
        Ok(())
    }
}

/// Fills `buffer` from `offset` on, until a part comes short.
fn in_parts(
    offset: u64,
    buffer: &mut [u8],
    size: usize,
    read: impl Fn(u64, &mut [u8]) -> Result<usize>,
) -> Result<usize> {
    let mut done = 0;
    for part in buffer.chunks_mut(size) {
        let count = read(offset + done as u64, part)?;
        done += count;
        if count < part.len() {
            break;
        }
    }
    Ok(done)
}

pub(super) fn check_range(offset: u64, length: usize) -> Result<()> {
    match offset.checked_add(length as u64) {
        Some(..=MAX_FILE_SIZE) => Ok(()),
        _ => Err(EINVAL.because("the range ends beyond the largest offset")),
    }
}

/// The size to which the caller may grow a file, if that includes the byte at `offset`.
fn size_limit(task: &Task, offset: u64) -> Result<u64> {
    let limit = task.process.limit(Resource::FSIZE);
    if offset >= limit {
        task.raise(Signal::XFSZ);
        return Err(EFBIG.because("the file would be larger than RLIMIT_FSIZE allows"));
    }
    if offset >= MAX_FILE_SIZE { Err(TOO_LARGE) } else { Ok(limit.min(MAX_FILE_SIZE)) }
}

//! Calls about a file's space, and about making it durable.

use linux_raw_sys::general as linux;
use occlum_fs::{Fallocate, Kind};

use super::{find, unsigned};
use crate::arg::Sink;
use crate::prelude::*;
use crate::vfs::mount::Medium;
use crate::vfs::permission::{Access, Identity};
use crate::vfs::regular::RegularFile;
use crate::vfs::walk::AtFlags;
use crate::vfs::{DirFd, Fd, File, Io, lease, tree};

const NOT_REGULAR: Error = EINVAL.because("not a regular file");

pub fn sys_truncate(task: &Task, path: UserStr, size: i64) -> Result<usize> {
    let size = unsigned(size)?;
    let entry = find(task, DirFd::CWD, path, AtFlags::empty())?.entry_or(EINVAL)?;
    match entry.kind() {
        Kind::Regular => Identity::effective(task).check_inode(&entry.inode, Access::W_OK)?,
        Kind::Directory => return Err(EISDIR.because("a directory cannot be truncated")),
        _ => return Err(NOT_REGULAR),
    }
    let _writer = entry.inode.claim_for_writing()?;
    lease::make_way(task, &entry.inode, true, true)?;
    entry.truncate(task, size).and(Ok(0))
}

pub fn sys_ftruncate(task: &Task, fd: Fd, size: i64) -> Result<usize> {
    let size = unsigned(size)?;
    let file = task.files().get(fd)?;
    if !file.flags().is_writable() {
        return Err(EINVAL.because("the file is not open for writing"));
    }
    file.downcast::<RegularFile>().ok_or(NOT_REGULAR)?.entry().truncate(task, size).and(Ok(0))
}

pub fn sys_fallocate(task: &Task, fd: Fd, mode: u32, offset: i64, length: i64) -> Result<usize> {
    let file = task.files().get(fd)?;
    let (offset, length) = (unsigned(offset)?, unsigned(length)?);
    if length == 0 {
        return Err(EINVAL.because("the length is zero"));
    }
    let keep_size = mode & linux::FALLOC_FL_KEEP_SIZE != 0;
    let mode = match mode & !linux::FALLOC_FL_KEEP_SIZE {
        0 => Fallocate::Allocate { keep_size },
        linux::FALLOC_FL_ZERO_RANGE => Fallocate::ZeroRange { keep_size },
        linux::FALLOC_FL_PUNCH_HOLE if keep_size => Fallocate::PunchHole,
        _ => return Err(EOPNOTSUPP.because("the mode is unknown, or would move data")),
    };
    file.check_writable()?;
    match file.downcast::<RegularFile>() {
        Some(regular) => regular.entry().allocate(task, offset, length, mode).and(Ok(0)),
        None if file.metadata()?.attr.kind == Kind::Fifo => Err(ESPIPE.because("a pipe has no space to allocate")),
        None => Err(ENODEV.because("not a regular file")),
    }
}

/// Also `fdatasync`: a commit holds data and attributes alike.
pub fn sys_fsync(task: &Task, fd: Fd) -> Result<usize> {
    match task.files().get(fd)?.entry() {
        Some(entry)
            if matches!(entry.kind(), Kind::Regular | Kind::Directory) && entry.mount().medium != Medium::Proc =>
        {
            entry.inode.sync().and(Ok(0))
        }
        _ => Err(EINVAL.because("this kind of file is not stored")),
    }
}

pub fn sys_syncfs(task: &Task, fd: Fd) -> Result<usize> {
    if let Some(entry) = task.files().get(fd)?.entry() {
        entry.mount().sync()?;
    }
    Ok(0)
}

pub fn sys_sync(_task: &Task) -> Result<usize> {
    for root in tree::mounts() {
        // This call has no way to fail.
        let _ = root.mount().sync();
    }
    Ok(0)
}

/// The call promises no durability, but when asked to wait for the range's write this gives it.
pub fn sys_sync_file_range(task: &Task, fd: Fd, offset: i64, length: i64, flags: u32) -> Result<usize> {
    const WRITE_AND_WAIT: u32 = 6;
    const ALL_FLAGS: u32 = 7;

    let file = task.files().get(fd)?;
    if flags & !ALL_FLAGS != 0 || offset < 0 || length < 0 || offset.checked_add(length).is_none() {
        return Err(EINVAL.because("unknown flags, or a range that no file has"));
    }
    let entry = file.entry().filter(|entry| matches!(entry.kind(), Kind::Regular | Kind::Directory));
    let entry = entry.ok_or(ESPIPE.because("this kind of file is not stored"))?;
    if flags & WRITE_AND_WAIT == WRITE_AND_WAIT {
        entry.inode.sync()?;
    }
    Ok(0)
}

/// Advice may be ignored, and is.
pub fn sys_fadvise64(task: &Task, fd: Fd, _offset: i64, length: i64, advice: u32) -> Result<usize> {
    const POSIX_FADV_NOREUSE: u32 = 5;

    if task.files().get(fd)?.metadata()?.attr.kind == Kind::Fifo {
        return Err(ESPIPE.because("a pipe takes no advice"));
    }
    if length < 0 || advice > POSIX_FADV_NOREUSE {
        return Err(EINVAL.because("a negative length, or unknown advice"));
    }
    Ok(0)
}

/// Takes so many bytes, and keeps none.
struct Discard(usize);

impl Sink for Discard {
    fn remaining(&self) -> usize {
        self.0
    }

    fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        let count = bytes.len().min(self.0);
        self.0 -= count;
        Ok(count)
    }
}

/// Reads the start of the range into the volume's cache. The other file systems have none.
pub fn sys_readahead(task: &Task, fd: Fd, offset: i64, length: usize) -> Result<usize> {
    const MOST: usize = 2 << 20;
    let file = task.files().get(fd)?;
    file.check_readable()?;
    let regular = file.downcast::<RegularFile>().ok_or(NOT_REGULAR)?;
    if let (Ok(offset), Medium::Volume) = (unsigned(offset), regular.entry().mount().medium) {
        // Whoever reads the data gets the error.
        let _ = regular.read(&Io { offset: Some(offset), ..file.io(task) }, &mut Discard(length.min(MOST)));
    }
    Ok(0)
}

//! Checks on what the host says about its files.
//!
//! It can say anything that a real directory might hold. What it cannot do is give a value that Linux never would, on
//! which the LibOS or a program might rely: a count above the buffer's size, say, or a name with a slash in it.

use occlum_abi::hostfs::{Entry, ROOT, Space, Status, Time};
use occlum_fs::Errno::*;
use occlum_fs::{
    Attr, BLOCK_SIZE, DirEntry, Error, Kind, MAX_FILE_SIZE, NAME_MAX, Result, SYMLINK_MAX, StatFs, Timestamp,
};
use occlum_platform::host::HostError;

use crate::time::SECOND;

pub const IMPOSSIBLE: Error = EIO.because("the host's reply is impossible");

/// The failures that a file system can have. Any other is `EIO`, so the host cannot feign a signal or a bad pointer.
const FAILURES: [Error; 22] = [
    EPERM.because("the host does not permit it"),
    ENOENT.because("the host has no such file or directory"),
    ENXIO.because("no data at or after this offset"),
    EACCES.because("the host denies access"),
    EBUSY.because("the file is busy on the host"),
    EEXIST.because("the name exists"),
    EXDEV.because("the two paths are on different file systems of the host"),
    ENOTDIR.because("it is not a directory on the host"),
    EISDIR.because("is a directory"),
    EINVAL.because("the host finds the request invalid"),
    ENFILE.because("the host has too many open files"),
    ETXTBSY.because("the host is running a program from the file"),
    EFBIG.because("the file would be too large for the host"),
    ENOSPC.because("the host's disk is full"),
    EROFS.because("the host's file system is read-only"),
    EMLINK.because("too many links"),
    ENAMETOOLONG.because("the name is too long for the host"),
    ENOTEMPTY.because("the directory is not empty"),
    EOPNOTSUPP.because("the host's file system cannot do that"),
    EDQUOT.because("the host's disk quota is used up"),
    ELOOP.because("the host's path has a loop of symbolic links"),
    EIO.because("the host cannot read or write the file"),
];

pub fn failure(HostError(errno): HostError) -> Error {
    FAILURES.into_iter().find(|failure| failure.code() == errno.into()).unwrap_or(IMPOSSIBLE)
}

pub fn require(possible: bool) -> Result<()> {
    if possible { Ok(()) } else { Err(IMPOSSIBLE) }
}

pub fn attr(status: Status) -> Result<Attr> {
    let Status { file: ino, mode, uid, gid, nlink, size, sectors, times } = status;
    let kind = Kind::from_mode(mode).ok_or(IMPOSSIBLE)?;
    require(ino != 0 && size <= MAX_FILE_SIZE && sectors <= MAX_FILE_SIZE / 512)?;
    require(kind != Kind::Symlink || size <= SYMLINK_MAX as u64)?;
    let [atime, mtime, ctime] = times.map(timestamp);
    let perm = mode as u16 & 0o7777;
    Ok(Attr { ino, kind, perm, uid, gid, nlink, rdev: 0, size, sectors, atime: atime?, mtime: mtime?, ctime: ctime? })
}

/// A file in a directory. The mount's root is in none, and only there may other file systems be mounted.
pub fn child(status: Status) -> Result<Attr> {
    require(status.file != ROOT).and_then(|()| attr(status))
}

fn timestamp((secs, nanos): Time) -> Result<Timestamp> {
    require(u64::from(nanos) < SECOND).and(Ok(Timestamp { secs, nanos }))
}

pub fn dir_entry(entry: &Entry) -> Result<DirEntry<'_>> {
    let Entry { name, file: ino, mode, next_cookie: next } = entry;
    require((1..=NAME_MAX).contains(&name.len()) && !name.contains(&b'/') && !name.contains(&0))?;
    require(*next <= MAX_FILE_SIZE)?;
    Ok(DirEntry { name, ino: *ino, kind: Kind::from_mode(*mode).ok_or(IMPOSSIBLE)?, next: *next })
}

pub fn check_target(target: &[u8]) -> Result<()> {
    require((1..=SYMLINK_MAX).contains(&target.len()) && !target.contains(&0))
}

pub fn statfs(Space { blocks, free_blocks, files, free_files }: Space) -> Result<StatFs> {
    require(free_blocks <= blocks && blocks <= u64::MAX / BLOCK_SIZE as u64)?;
    Ok(StatFs { blocks, free_blocks, files, free_files: free_files.min(files), read_only: false })
}

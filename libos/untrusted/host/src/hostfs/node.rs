//! One file that the enclave knows of. A descriptor holds it, whatever happens to its names.
//!
//! The user and the group that run the enclave appear inside it as root, and root as them.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use occlum_abi::hostfs::{Changes, Status, Time};
use rustix::fs::{
    self, Access, AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Timespec, Timestamps, UTIME_OMIT, Uid,
};
use rustix::io::{Errno, Result};
use rustix::process::{getegid, geteuid};

use crate::confine::courier::{self, Errand};

pub const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The most that one node holds.
pub const DESCRIPTORS: u64 = 2;

/// The host's device and inode numbers.
pub type Identity = (u64, u64);

pub fn identity(stat: &Stat) -> Identity {
    (stat.st_dev, stat.st_ino)
}

pub struct Node {
    /// It is `O_PATH` until the file is read.
    pub handle: OwnedFd,
    is_readable: bool,
    pub kind: FileType,
    pub identity: Identity,
    writer: Option<OwnedFd>,
}

/// Swaps `a` and `b`, and leaves every other value alone.
pub fn swap<T: PartialEq>(value: T, a: T, b: T) -> T {
    match value {
        _ if value == a => b,
        _ if value == b => a,
        _ => value,
    }
}

fn swap_user(uid: u32) -> u32 {
    swap(uid, 0, geteuid().as_raw())
}

fn swap_group(gid: u32) -> u32 {
    swap(gid, 0, getegid().as_raw())
}

pub fn status(file: u64, stat: &Stat) -> Status {
    let times =
        [(stat.st_atime, stat.st_atime_nsec), (stat.st_mtime, stat.st_mtime_nsec), (stat.st_ctime, stat.st_ctime_nsec)];
    Status {
        file,
        mode: stat.st_mode,
        uid: swap_user(stat.st_uid),
        gid: swap_group(stat.st_gid),
        nlink: stat.st_nlink.try_into().unwrap_or(u32::MAX),
        size: stat.st_size as u64,
        sectors: stat.st_blocks as u64,
        times: times.map(|(seconds, nanoseconds)| (seconds, nanoseconds as u32)),
    }
}

impl Node {
    pub fn new(handle: OwnedFd, stat: &Stat) -> Self {
        let kind = FileType::from_raw_mode(stat.st_mode);
        Self { handle, kind, identity: identity(stat), is_readable: false, writer: None }
    }

    /// Keeps the descriptor with which the file was created, since its mode may not let it be opened again. The handle
    /// is a copy of it.
    pub fn keep_open(&mut self, file: OwnedFd) {
        self.is_readable = true;
        self.writer = Some(file);
    }

    pub fn path(&self) -> String {
        path_of(self.handle.as_fd())
    }

    pub fn reopen(&self, access: OFlags) -> Result<OwnedFd> {
        match self.kind {
            FileType::RegularFile | FileType::Directory => {
                fs::open(self.path(), access | OFlags::CLOEXEC, Mode::empty())
            }
            _ => Err(Errno::INVAL),
        }
    }

    pub fn reader(&mut self) -> Result<BorrowedFd<'_>> {
        if !self.is_readable {
            self.handle = self.reopen(OFlags::RDONLY)?;
            self.is_readable = true;
        }
        Ok(self.handle.as_fd())
    }

    pub fn writer(&mut self) -> Result<BorrowedFd<'_>> {
        let file = self.writer.take().map_or_else(|| self.reopen(OFlags::WRONLY), Ok)?;
        Ok((*self.writer.insert(file)).as_fd())
    }

    pub fn check_writable(&mut self) -> Result<()> {
        match self.kind {
            FileType::RegularFile => self.writer().map(drop),
            FileType::Directory => fs::accessat(CWD, self.path(), Access::WRITE_OK, AtFlags::EACCESS),
            _ => Ok(()),
        }
    }

    pub fn read_link(&self) -> Result<Vec<u8>> {
        Ok(fs::readlinkat(&self.handle, "", Vec::new())?.into_bytes())
    }

    pub fn change(&mut self, changes: &Changes) -> io::Result<()> {
        if let Some(size) = changes.size {
            fs::ftruncate(self.writer()?, size)?;
        }
        match changes {
            Changes { uid: None, gid: None, perm: None, atime: None, mtime: None, .. } => Ok(()),
            _ => courier::send(&Errand::ChangeStatus(*changes), Some(self.handle.as_fd())).map(drop),
        }
    }

    pub fn sync(&mut self) -> Result<()> {
        fs::fsync(if self.writer.is_some() { self.writer()? } else { self.reader()? })
    }
}

/// Makes all of `changes` but that of the size.
pub fn change_status(file: BorrowedFd, Changes { uid, gid, perm, atime, mtime, .. }: Changes) -> Result<()> {
    let kind = FileType::from_raw_mode(fs::fstat(file)?.st_mode);
    if uid.or(gid).is_some() {
        let user = uid.map(|uid| Uid::from_raw_unchecked(swap_user(uid)));
        let group = gid.map(|gid| Gid::from_raw_unchecked(swap_group(gid)));
        fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)?;
    }
    if let Some(perm) = perm.filter(|_| kind != FileType::Symlink) {
        fs::chmod(path_of(file), harmless(kind, perm.into()))?;
    }
    if atime.or(mtime).is_some() {
        let times = Timestamps { last_access: timespec(atime), last_modification: timespec(mtime) };
        fs::utimensat(CWD, path_of(file), &times, AtFlags::empty())?;
    }
    Ok(())
}

/// A path that leads to this very file, even if it is a symbolic link.
pub fn path_of(file: BorrowedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// The permissions in `mode`, without those that would run a program as the host's user.
pub fn harmless(kind: FileType, mode: u32) -> Mode {
    let mode = Mode::from_raw_mode(mode);
    if kind == FileType::Directory { mode } else { mode - Mode::SUID - Mode::SGID }
}

fn timespec(time: Option<Time>) -> Timespec {
    let (tv_sec, tv_nsec) = time.map_or((0, UTIME_OMIT), |(seconds, nanoseconds)| (seconds, nanoseconds.into()));
    Timespec { tv_sec, tv_nsec }
}

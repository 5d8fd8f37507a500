//! Calls that change a file's mode, owner and times.

use linux_raw_sys::general::{UTIME_NOW, UTIME_OMIT};
use occlum_fs::Timestamp;

use super::{Mode, find};
use crate::prelude::*;
use crate::time::{SECOND, Timespec, Timeval};
use crate::vfs::attributes::NewTime;
use crate::vfs::walk::{AtFlags, Target};
use crate::vfs::{DirFd, Fd};

fn by_path(task: &Task, dir: DirFd, path: UserStr, flags: AtFlags) -> Result<Target> {
    find(task, dir, path, flags.allow(AtFlags::LOOKUP)?)
}

fn by_descriptor(task: &Task, fd: Fd) -> Result<Target> {
    task.files().get(fd).map(Target::of)
}

pub fn sys_chmod(task: &Task, path: UserStr, mode: Mode) -> Result<usize> {
    sys_fchmodat(task, DirFd::CWD, path, mode)
}

pub fn sys_fchmod(task: &Task, fd: Fd, mode: Mode) -> Result<usize> {
    by_descriptor(task, fd)?.change_mode(task, mode.0).and(Ok(0))
}

pub fn sys_fchmodat(task: &Task, dir: DirFd, path: UserStr, mode: Mode) -> Result<usize> {
    sys_fchmodat2(task, dir, path, mode, AtFlags::empty())
}

pub fn sys_fchmodat2(task: &Task, dir: DirFd, path: UserStr, mode: Mode, flags: AtFlags) -> Result<usize> {
    by_path(task, dir, path, flags)?.change_mode(task, mode.0).and(Ok(0))
}

fn new_id(id: i32) -> Option<u32> {
    (id != -1).then_some(id as u32)
}

pub fn sys_chown(task: &Task, path: UserStr, uid: i32, gid: i32) -> Result<usize> {
    sys_fchownat(task, DirFd::CWD, path, uid, gid, AtFlags::empty())
}

pub fn sys_lchown(task: &Task, path: UserStr, uid: i32, gid: i32) -> Result<usize> {
    sys_fchownat(task, DirFd::CWD, path, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub fn sys_fchown(task: &Task, fd: Fd, uid: i32, gid: i32) -> Result<usize> {
    by_descriptor(task, fd)?.change_owner(task, new_id(uid), new_id(gid)).and(Ok(0))
}

pub fn sys_fchownat(task: &Task, dir: DirFd, path: UserStr, uid: i32, gid: i32, flags: AtFlags) -> Result<usize> {
    by_path(task, dir, path, flags)?.change_owner(task, new_id(uid), new_id(gid)).and(Ok(0))
}

pub fn sys_utime(task: &Task, path: UserStr, times: UserPtr<[i64; 2]>) -> Result<usize> {
    let times = times.read_optional(task)?.map(|times| times.map(|seconds| Timespec { seconds, nanoseconds: 0 }));
    set_times(task, DirFd::CWD, path, times, AtFlags::empty())
}

pub fn sys_utimes(task: &Task, path: UserStr, times: UserPtr<[Timeval; 2]>) -> Result<usize> {
    sys_futimesat(task, DirFd::CWD, path, times)
}

pub fn sys_futimesat(task: &Task, dir: DirFd, path: UserStr, times: UserPtr<[Timeval; 2]>) -> Result<usize> {
    // Neither `UTIME_NOW` nor `UTIME_OMIT` is a multiple of 1,000.
    let convert =
        |time: Timeval| Timespec { seconds: time.seconds, nanoseconds: time.microseconds.saturating_mul(1000) };
    set_times(task, dir, path, times.read_optional(task)?.map(|times| times.map(convert)), AtFlags::empty())
}

pub fn sys_utimensat(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    times: UserPtr<[Timespec; 2]>,
    flags: AtFlags,
) -> Result<usize> {
    set_times(task, dir, path, times.read_optional(task)?, flags)
}

fn set_times(task: &Task, dir: DirFd, path: UserStr, times: Option<[Timespec; 2]>, flags: AtFlags) -> Result<usize> {
    let times = times.map_or([Ok(NewTime::Now); 2], |times| times.map(new_time));
    if times == [Ok(NewTime::Unchanged); 2] {
        return Ok(0);
    }
    let target = if path.0 == 0 && dir != DirFd::CWD {
        flags.allow(AtFlags::empty())?;
        by_descriptor(task, Fd(dir.0))?
    } else {
        by_path(task, dir, path, flags)?
    };
    target.change_times(task, [times[0]?, times[1]?]).and(Ok(0))
}

fn new_time(time: Timespec) -> Result<NewTime> {
    match u32::try_from(time.nanoseconds) {
        Ok(UTIME_NOW) => Ok(NewTime::Now),
        Ok(UTIME_OMIT) => Ok(NewTime::Unchanged),
        Ok(nanos) if u64::from(nanos) < SECOND => Ok(NewTime::Given(Timestamp { secs: time.seconds, nanos })),
        _ => Err(EINVAL.because("the time's fraction is negative, or a second or more")),
    }
}

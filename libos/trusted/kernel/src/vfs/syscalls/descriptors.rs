//! Opening, closing, duplicating and controlling descriptors.

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::{FIOASYNC, FIOCLEX, FIOGETOWN, FIONBIO, FIONCLEX, FIOSETOWN, SIOCGPGRP, SIOCSPGRP};
use occlum_fs::Kind;

use super::Mode;
use crate::arg::Hex;
use crate::prelude::*;
use crate::vfs::permission::Identity;
use crate::vfs::table::descriptor_limit;
use crate::vfs::walk::Resolve;
use crate::vfs::{DirFd, Fd, OpenFile, OpenFlags, inotify, lease, locks, memfd, open};

const CLOSE_RANGE_UNSHARE: u32 = 2;
const CLOSE_RANGE_CLOEXEC: u32 = 4;

pub fn sys_open(task: &Task, path: UserStr, flags: OpenFlags, mode: Mode) -> Result<usize> {
    sys_openat(task, DirFd::CWD, path, flags, mode)
}

pub fn sys_creat(task: &Task, path: UserStr, mode: Mode) -> Result<usize> {
    sys_open(task, path, OpenFlags::O_CREAT | OpenFlags::O_WRONLY | OpenFlags::O_TRUNC, mode)
}

pub fn sys_openat(task: &Task, dir: DirFd, path: UserStr, flags: OpenFlags, mode: Mode) -> Result<usize> {
    open_by_rules(task, dir, path, flags, mode, Resolve::empty())
}

/// Unlike `openat`, it ignores nothing. `how` has the flags, the mode and the rules for the walk.
pub fn sys_openat2(task: &Task, dir: DirFd, path: UserStr, how: UserPtr<[u64; 3]>, size: usize) -> Result<usize> {
    let [flags, mode, rules] = how.read_extensible(task, size, size_of::<[u64; 3]>())?;
    let flags = u32::try_from(flags).ok().and_then(OpenFlags::from_bits);
    let rules = u32::try_from(rules).ok().and_then(Resolve::from_bits);
    let (flags, rules) = flags.zip(rules).ok_or(EINVAL.because("unknown flags"))?;
    let creates = flags.intersects(OpenFlags::O_CREAT | OpenFlags::O_TMPFILE);
    if mode > if creates { 0o7777 } else { 0 }
        || flags.contains(OpenFlags::O_PATH) && !open::WITH_PATH.contains(flags)
        || rules.contains(Resolve::BENEATH | Resolve::IN_ROOT)
    {
        return Err(EINVAL.because("the flags contradict each other or the mode"));
    }
    if rules.contains(Resolve::CACHED) && (creates || flags.contains(OpenFlags::O_TRUNC)) {
        return Err(EAGAIN.because("a file cannot be changed from the cache alone"));
    }
    open_by_rules(task, dir, path, flags, Mode(mode as u32), rules)
}

#[inline]
fn open_by_rules(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    flags: OpenFlags,
    mode: Mode,
    rules: Resolve,
) -> Result<usize> {
    let path = path.read_path(task)?;
    let descriptor = task.files().reserve(task)?;
    let file = open::open(task, dir, &path, flags, mode.0, rules)?;
    let close_on_exec = flags.contains(OpenFlags::O_CLOEXEC) || file.file().closes_on_exec();
    Ok(descriptor.install(file, close_on_exec).into())
}

pub fn sys_close(task: &Task, fd: Fd) -> Result<usize> {
    task.files().close(task, fd).and(Ok(0))
}

pub fn sys_close_range(task: &Task, first: u32, last: u32, flags: u32) -> Result<usize> {
    if first > last || flags & !(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC) != 0 {
        return Err(EINVAL.because("the range is empty, or the flags are unknown"));
    }
    if flags & CLOSE_RANGE_UNSHARE != 0 && task.process.threads().len() > 1 {
        return Err(EINVAL.because("a thread cannot have descriptors of its own"));
    }
    let range = first as usize..=last as usize;
    match flags & CLOSE_RANGE_CLOEXEC {
        0 => task.files().close_range(task, range),
        _ => task.files().set_close_on_exec(range, true),
    }
    Ok(0)
}

pub fn sys_dup(task: &Task, fd: Fd) -> Result<usize> {
    Ok(task.files().insert(task, task.files().get_any(fd)?, false)?.into())
}

pub fn sys_dup2(task: &Task, old: Fd, new: Fd) -> Result<usize> {
    if old == new {
        task.files().get_any(old).and(Ok(new.into()))
    } else {
        sys_dup3(task, old, new, OpenFlags::empty())
    }
}

pub fn sys_dup3(task: &Task, old: Fd, new: Fd, flags: OpenFlags) -> Result<usize> {
    if old == new || !OpenFlags::O_CLOEXEC.contains(flags) {
        return Err(EINVAL.because("the descriptors are the same, or the flags are unknown"));
    }
    task.files().replace(task, new, task.files().get_any(old)?, !flags.is_empty()).and(Ok(new.into()))
}

pub fn sys_fcntl(task: &Task, fd: Fd, command: u32, Hex(argument): Hex) -> Result<usize> {
    let files = task.files();
    let file = files.get_any(fd)?;
    let value = argument as u32;
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            let limit = descriptor_limit(task);
            if value as usize >= limit {
                return Err(EINVAL.because("the descriptor is negative, or beyond RLIMIT_NOFILE"));
            }
            Ok(files.reserve_from(value as usize, limit)?.install(file, command == linux::F_DUPFD_CLOEXEC).into())
        }
        linux::F_GETFD => files.is_close_on_exec(fd).map(usize::from),
        linux::F_SETFD => Ok(set_close_on_exec(task, fd, value & linux::FD_CLOEXEC != 0)),
        linux::F_GETFL => Ok(file.flags().bits() as usize),
        _ if file.flags().contains(OpenFlags::O_PATH) => Err(EBADF.because("the descriptor was opened with O_PATH")),
        linux::F_SETFL => set_status_flags(task, fd, &file, OpenFlags::from_bits_retain(value)).and(Ok(0)),
        linux::F_SETOWN..=linux::F_GETSIG | linux::F_SETOWN_EX | linux::F_GETOWN_EX => {
            file.control_owner(task, command, argument)
        }
        linux::F_GETLK..=linux::F_SETLKW | linux::F_OFD_GETLK..=linux::F_OFD_SETLKW => {
            locks::syscalls::fcntl(task, fd, &file, command, UserPtr::new(argument)).and(Ok(0))
        }
        linux::F_SETLEASE => lease::set(task, fd, &file, value).and(Ok(0)),
        linux::F_GETLEASE => Ok(lease::get(&file) as usize),
        linux::F_NOTIFY => inotify::notify_owner(task, fd, &file, value).and(Ok(0)),
        linux::F_ADD_SEALS => memfd::add_seals(&file, value).and(Ok(0)),
        _ => file.file().fcntl(task, command, argument),
    }
}

pub fn sys_ioctl(task: &Task, fd: Fd, Hex(request): Hex, Hex(argument): Hex) -> Result<usize> {
    let file = task.files().get(fd)?;
    let value = UserPtr::<i32>::new(argument);
    let switch = |flag| {
        let mut flags = file.flags();
        flags.set(flag, value.read(task)? != 0);
        if (flags - file.flags()).contains(OpenFlags::O_ASYNC) && !file.can_signal() {
            return Err(ENOTTY.because("this kind of file sends no signal"));
        }
        set_status_flags(task, fd, &file, flags).and(Ok(0))
    };
    match request as u32 {
        FIOCLEX => Ok(set_close_on_exec(task, fd, true)),
        FIONCLEX => Ok(set_close_on_exec(task, fd, false)),
        FIONBIO => switch(OpenFlags::O_NONBLOCK),
        FIOASYNC => switch(OpenFlags::O_ASYNC),
        FIOSETOWN | SIOCSPGRP if file.kind() == Kind::Socket => {
            file.control_owner(task, linux::F_SETOWN, value.read(task)? as u64)
        }
        FIOGETOWN | SIOCGPGRP if file.kind() == Kind::Socket => {
            value.write(task, &(file.control_owner(task, linux::F_GETOWN, 0)? as i32)).and(Ok(0))
        }
        request => file.file().ioctl(task, request, argument),
    }
}

fn set_close_on_exec(task: &Task, fd: Fd, value: bool) -> usize {
    task.files().set_close_on_exec(fd.into()..=fd.into(), value);
    0
}

fn set_status_flags(task: &Task, fd: Fd, file: &OpenFile, flags: OpenFlags) -> Result<()> {
    let added = flags - file.flags();
    if added.contains(OpenFlags::O_NOATIME) {
        Identity::effective(task).check_owner(&file.metadata()?.attr)?;
    }
    // As on Linux, the flag stays clear on a file that sends no signal.
    match flags.contains(OpenFlags::O_ASYNC) {
        true if file.can_signal() => file.start_signalling(task, fd)?,
        false if file.flags().contains(OpenFlags::O_ASYNC) => file.stop_signalling(),
        _ => {}
    }
    file.set_flags(OpenFlags::O_APPEND | OpenFlags::O_NONBLOCK | OpenFlags::O_DIRECT | OpenFlags::O_NOATIME, flags);
    Ok(())
}

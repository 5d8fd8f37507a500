//! Calls that add, remove and move names, and that change where paths start.

use linux_raw_sys::general as linux;
use occlum_fs::{Kind, NewNode, RenameMode};

use super::{Mode, find};
use crate::arg::OutBytes;
use crate::prelude::*;
use crate::vfs::rename::rename;
use crate::vfs::walk::{AtFlags, Target, Walk};
use crate::vfs::{DirFd, Fd};

pub fn sys_mkdir(task: &Task, path: UserStr, mode: Mode) -> Result<usize> {
    sys_mkdirat(task, DirFd::CWD, path, mode)
}

pub fn sys_mkdirat(task: &Task, dir: DirFd, path: UserStr, mode: Mode) -> Result<usize> {
    let path = path.read_path(task)?;
    let walk = Walk::new(task, dir, &path)?;
    walk.create(walk.who.new_node(Kind::Directory, task.process.directories.apply_umask(mode.0 & 0o1777))).and(Ok(0))
}

pub fn sys_mknod(task: &Task, path: UserStr, mode: Mode, device: u32) -> Result<usize> {
    sys_mknodat(task, DirFd::CWD, path, mode, device)
}

pub fn sys_mknodat(task: &Task, dir: DirFd, path: UserStr, mode: Mode, device: u32) -> Result<usize> {
    let (kind, rdev) = match Kind::from_mode(mode.0) {
        Some(Kind::Directory) => return Err(EPERM.because("a directory is made with mkdir")),
        Some(kind @ (Kind::CharDevice | Kind::BlockDevice)) => (kind, device.into()),
        Some(kind @ (Kind::Regular | Kind::Fifo | Kind::Socket)) => (kind, 0),
        None if mode.0 & linux::S_IFMT == 0 => (Kind::Regular, 0),
        _ => return Err(EINVAL.because("unknown type of file")),
    };
    let path = path.read_path(task)?;
    let walk = Walk::new(task, dir, &path)?;
    walk.create(NewNode { rdev, ..walk.who.new_node(kind, task.process.directories.apply_umask(mode.0)) }).and(Ok(0))
}

pub fn sys_symlink(task: &Task, target: UserStr, path: UserStr) -> Result<usize> {
    sys_symlinkat(task, target, DirFd::CWD, path)
}

pub fn sys_symlinkat(task: &Task, target: UserStr, dir: DirFd, path: UserStr) -> Result<usize> {
    let (target, path) = (target.read_path(task)?, path.read_path(task)?);
    if target.is_empty() {
        return Err(ENOENT.because("a symbolic link's target cannot be empty"));
    }
    let walk = Walk::new(task, dir, &path)?;
    walk.create(NewNode { target: &target, ..walk.who.new_node(Kind::Symlink, 0o777) }).and(Ok(0))
}

pub fn sys_link(task: &Task, old: UserStr, new: UserStr) -> Result<usize> {
    sys_linkat(task, DirFd::CWD, old, DirFd::CWD, new, AtFlags::empty())
}

pub fn sys_linkat(
    task: &Task,
    old_dir: DirFd,
    old: UserStr,
    new_dir: DirFd,
    new: UserStr,
    flags: AtFlags,
) -> Result<usize> {
    let mut flags = flags.allow(AtFlags::AT_SYMLINK_FOLLOW | AtFlags::AT_EMPTY_PATH)?;
    flags.set(AtFlags::AT_SYMLINK_NOFOLLOW, !flags.contains(AtFlags::AT_SYMLINK_FOLLOW));
    let file = find(task, old_dir, old, flags)?.entry_or(EXDEV)?;
    Walk::new(task, new_dir, &new.read_path(task)?)?.link(&file.inode).and(Ok(0))
}

pub fn sys_unlink(task: &Task, path: UserStr) -> Result<usize> {
    sys_unlinkat(task, DirFd::CWD, path, 0)
}

pub fn sys_rmdir(task: &Task, path: UserStr) -> Result<usize> {
    sys_unlinkat(task, DirFd::CWD, path, linux::AT_REMOVEDIR)
}

pub fn sys_unlinkat(task: &Task, dir: DirFd, path: UserStr, flags: u32) -> Result<usize> {
    if flags & !linux::AT_REMOVEDIR != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let path = path.read_path(task)?;
    let walk = Walk::new(task, dir, &path)?;
    if flags == 0 { walk.unlink() } else { walk.remove_directory() }.and(Ok(0))
}

pub fn sys_rename(task: &Task, old: UserStr, new: UserStr) -> Result<usize> {
    sys_renameat(task, DirFd::CWD, old, DirFd::CWD, new)
}

pub fn sys_renameat(task: &Task, old_dir: DirFd, old: UserStr, new_dir: DirFd, new: UserStr) -> Result<usize> {
    sys_renameat2(task, old_dir, old, new_dir, new, 0)
}

pub fn sys_renameat2(
    task: &Task,
    old_dir: DirFd,
    old: UserStr,
    new_dir: DirFd,
    new: UserStr,
    flags: u32,
) -> Result<usize> {
    let mode = match flags {
        0 => RenameMode::Replace,
        linux::RENAME_NOREPLACE => RenameMode::NoReplace,
        linux::RENAME_EXCHANGE => RenameMode::Exchange,
        _ => return Err(EINVAL.because("unknown or contradictory flags")),
    };
    let (old, new) = (old.read_path(task)?, new.read_path(task)?);
    rename(&Walk::new(task, old_dir, &old)?, &Walk::new(task, new_dir, &new)?, mode).and(Ok(0))
}

pub fn sys_chdir(task: &Task, path: UserStr) -> Result<usize> {
    task.process.directories.change_current(task, find(task, DirFd::CWD, path, AtFlags::empty())?).and(Ok(0))
}

pub fn sys_fchdir(task: &Task, fd: Fd) -> Result<usize> {
    task.process.directories.change_current(task, Target::of(task.files().get_any(fd)?)).and(Ok(0))
}

pub fn sys_chroot(task: &Task, path: UserStr) -> Result<usize> {
    task.process.directories.change_root(task, find(task, DirFd::CWD, path, AtFlags::empty())?).and(Ok(0))
}

pub fn sys_getcwd(task: &Task, buffer: OutBytes, size: usize) -> Result<usize> {
    let mut path = task.process.directories.current_path()?;
    path.push(0);
    if path.len() > size {
        return Err(ERANGE.because("the buffer is too small for the path"));
    }
    UserPtr::new(buffer.0).write_slice(task, &path).and(Ok(path.len()))
}

pub fn sys_umask(task: &Task, mask: Mode) -> Result<usize> {
    Ok(task.process.directories.set_umask(mask.0).into())
}

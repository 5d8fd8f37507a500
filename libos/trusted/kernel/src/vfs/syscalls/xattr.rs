//! Calls on extended attributes. Each has four forms, which differ in how they name the file.

use linux_raw_sys::general::{XATTR_CREATE, XATTR_REPLACE};
use occlum_fs::{NAME_MAX, XATTR_SIZE_MAX};

use crate::arg::{InBytes, OutBytes};
use crate::prelude::*;
use crate::vfs::walk::{AtFlags, Target, resolve};
use crate::vfs::{DirFd, Fd};

#[derive(Clone, Copy)]
enum Place {
    Path(DirFd, UserStr, AtFlags),
    Descriptor(Fd),
}

impl Place {
    fn following(path: UserStr) -> Self {
        Self::Path(DirFd::CWD, path, AtFlags::empty())
    }

    fn find(self, task: &Task) -> Result<Target> {
        let (dir, path, flags) = match self {
            Self::Descriptor(fd) => return task.files().get(fd).map(Target::of),
            Self::Path(dir, path, flags) => (dir, path, flags.allow(AtFlags::LOOKUP)?),
        };
        let may_be_empty = flags.contains(AtFlags::AT_EMPTY_PATH);
        let path = if path.0 == 0 && may_be_empty { Vec::new() } else { path.read_path(task)? };
        match path.is_empty() && may_be_empty && dir != DirFd::CWD {
            true => Self::Descriptor(Fd(dir.0)).find(task),
            false => resolve(task, dir, &path, flags),
        }
    }
}

fn read_name(task: &Task, name: UserStr) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match name.append_to(task, &mut bytes, NAME_MAX + 1)? && !bytes.is_empty() {
        true => Ok(bytes),
        false => Err(ERANGE.because("the name is empty, or longer than 255 bytes")),
    }
}

/// With no room, the caller asks only for the size.
fn give(task: &Task, bytes: &[u8], address: u64, room: usize) -> Result<usize> {
    match room {
        0 => {}
        _ if room < bytes.len() => return Err(ERANGE.because("the buffer is too small")),
        _ => UserPtr::new(address).write_slice(task, bytes)?,
    }
    Ok(bytes.len())
}

fn set(task: &Task, place: Place, name: UserStr, value: u64, size: usize, flags: u32) -> Result<usize> {
    if flags & !(XATTR_CREATE | XATTR_REPLACE) != 0 {
        return Err(EINVAL.because("unknown flags"));
    }
    let name = read_name(task, name)?;
    if size > XATTR_SIZE_MAX {
        return Err(E2BIG.because("the value has more than 64 KiB"));
    }
    let target = place.find(task)?;
    let _charge = task.charge(size).map_err(|error| ENOSPC.because(error.reason))?;
    target.set_attribute(task, &name, Some(&UserPtr::new(value).read_vec(task, size)?), flags).and(Ok(0))
}

fn get(task: &Task, place: Place, name: UserStr, value: u64, room: usize) -> Result<usize> {
    let name = read_name(task, name)?;
    let bytes = place.find(task)?.attribute(task, &name)?;
    let _charge = task.process.account.record(bytes.capacity());
    give(task, &bytes, value, room)
}

fn list(task: &Task, place: Place, names: u64, room: usize) -> Result<usize> {
    let list = place.find(task)?.attribute_names(task)?;
    let _charge = task.process.account.record(list.capacity());
    give(task, &list, names, room)
}

fn remove(task: &Task, place: Place, name: UserStr) -> Result<usize> {
    let name = read_name(task, name)?;
    place.find(task)?.set_attribute(task, &name, None, 0).and(Ok(0))
}

pub fn sys_setxattr(
    task: &Task,
    path: UserStr,
    name: UserStr,
    value: InBytes,
    size: usize,
    flags: u32,
) -> Result<usize> {
    set(task, Place::following(path), name, value.0, size, flags)
}

pub fn sys_lsetxattr(
    task: &Task,
    path: UserStr,
    name: UserStr,
    value: InBytes,
    size: usize,
    flags: u32,
) -> Result<usize> {
    set(task, Place::Path(DirFd::CWD, path, AtFlags::AT_SYMLINK_NOFOLLOW), name, value.0, size, flags)
}

pub fn sys_fsetxattr(task: &Task, fd: Fd, name: UserStr, value: InBytes, size: usize, flags: u32) -> Result<usize> {
    set(task, Place::Descriptor(fd), name, value.0, size, flags)
}

pub fn sys_getxattr(task: &Task, path: UserStr, name: UserStr, value: OutBytes, room: usize) -> Result<usize> {
    get(task, Place::following(path), name, value.0, room)
}

pub fn sys_lgetxattr(task: &Task, path: UserStr, name: UserStr, value: OutBytes, room: usize) -> Result<usize> {
    get(task, Place::Path(DirFd::CWD, path, AtFlags::AT_SYMLINK_NOFOLLOW), name, value.0, room)
}

pub fn sys_fgetxattr(task: &Task, fd: Fd, name: UserStr, value: OutBytes, room: usize) -> Result<usize> {
    get(task, Place::Descriptor(fd), name, value.0, room)
}

pub fn sys_listxattr(task: &Task, path: UserStr, names: OutBytes, room: usize) -> Result<usize> {
    list(task, Place::following(path), names.0, room)
}

pub fn sys_llistxattr(task: &Task, path: UserStr, names: OutBytes, room: usize) -> Result<usize> {
    list(task, Place::Path(DirFd::CWD, path, AtFlags::AT_SYMLINK_NOFOLLOW), names.0, room)
}

pub fn sys_flistxattr(task: &Task, fd: Fd, names: OutBytes, room: usize) -> Result<usize> {
    list(task, Place::Descriptor(fd), names.0, room)
}

pub fn sys_removexattr(task: &Task, path: UserStr, name: UserStr) -> Result<usize> {
    remove(task, Place::following(path), name)
}

pub fn sys_lremovexattr(task: &Task, path: UserStr, name: UserStr) -> Result<usize> {
    remove(task, Place::Path(DirFd::CWD, path, AtFlags::AT_SYMLINK_NOFOLLOW), name)
}

pub fn sys_fremovexattr(task: &Task, fd: Fd, name: UserStr) -> Result<usize> {
    remove(task, Place::Descriptor(fd), name)
}

/// `struct xattr_args`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ValueArguments {
    address: u64,
    size: u32,
    flags: u32,
}

pub fn sys_setxattrat(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    flags: AtFlags,
    name: UserStr,
    value: UserPtr<ValueArguments>,
    size: usize,
) -> Result<usize> {
    let value = value.read_extensible(task, size, size_of::<ValueArguments>())?;
    set(task, Place::Path(dir, path, flags), name, value.address, value.size as usize, value.flags)
}

pub fn sys_getxattrat(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    flags: AtFlags,
    name: UserStr,
    value: UserPtr<ValueArguments>,
    size: usize,
) -> Result<usize> {
    match value.read_extensible(task, size, size_of::<ValueArguments>())? {
        ValueArguments { address, size, flags: 0 } => {
            get(task, Place::Path(dir, path, flags), name, address, size as usize)
        }
        _ => Err(EINVAL.because("unknown flags")),
    }
}

pub fn sys_listxattrat(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    flags: AtFlags,
    names: OutBytes,
    room: usize,
) -> Result<usize> {
    list(task, Place::Path(dir, path, flags), names.0, room)
}

pub fn sys_removexattrat(task: &Task, dir: DirFd, path: UserStr, flags: AtFlags, name: UserStr) -> Result<usize> {
    remove(task, Place::Path(dir, path, flags), name)
}

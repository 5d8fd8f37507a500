//! Calls that ask about a file or its file system.

use linux_raw_sys::general as linux;
use occlum_fs::{BLOCK_SIZE, Kind, NAME_MAX};

use super::find;
use crate::arg::{Hex, OutBytes};
use crate::prelude::*;
use crate::vfs::metadata::{Stat, Statx};
use crate::vfs::mount::Medium;
use crate::vfs::permission::{Access, Identity};
use crate::vfs::special::proc;
use crate::vfs::walk::{AtFlags, Target, read_link, resolve, resolve_as};
use crate::vfs::{DirFd, Fd, Metadata, file_system_types, tree};

const SYNC_FLAGS: AtFlags = AtFlags::AT_STATX_FORCE_SYNC.union(AtFlags::AT_STATX_DONT_SYNC);

fn metadata_at(task: &Task, dir: DirFd, path: UserStr, flags: AtFlags) -> Result<Metadata> {
    let flags = flags.allow(AtFlags::LOOKUP | AtFlags::AT_NO_AUTOMOUNT | SYNC_FLAGS)?;
    let path = if path.0 == 0 && flags.contains(AtFlags::AT_EMPTY_PATH) { Vec::new() } else { path.read_path(task)? };
    resolve(task, dir, &path, flags)?.metadata()
}

pub fn sys_stat(task: &Task, path: UserStr, status: UserPtr<Stat>) -> Result<usize> {
    sys_newfstatat(task, DirFd::CWD, path, status, AtFlags::empty())
}

pub fn sys_lstat(task: &Task, path: UserStr, status: UserPtr<Stat>) -> Result<usize> {
    sys_newfstatat(task, DirFd::CWD, path, status, AtFlags::AT_SYMLINK_NOFOLLOW)
}

pub fn sys_fstat(task: &Task, fd: Fd, status: UserPtr<Stat>) -> Result<usize> {
    status.write(task, &task.files().get_any(fd)?.metadata()?.into()).and(Ok(0))
}

pub fn sys_newfstatat(task: &Task, dir: DirFd, path: UserStr, status: UserPtr<Stat>, flags: AtFlags) -> Result<usize> {
    status.write(task, &metadata_at(task, dir, path, flags)?.into()).and(Ok(0))
}

pub fn sys_statx(
    task: &Task,
    dir: DirFd,
    path: UserStr,
    flags: AtFlags,
    mask: Hex,
    status: UserPtr<Statx>,
) -> Result<usize> {
    if flags.contains(SYNC_FLAGS) || mask.0 as u32 & linux::STATX__RESERVED != 0 {
        return Err(EINVAL.because("contradictory flags, or a reserved bit in the mask"));
    }
    status.write(task, &metadata_at(task, dir, path, flags)?.into()).and(Ok(0))
}

pub fn sys_access(task: &Task, path: UserStr, wanted: Access) -> Result<usize> {
    sys_faccessat(task, DirFd::CWD, path, wanted)
}

pub fn sys_faccessat(task: &Task, dir: DirFd, path: UserStr, wanted: Access) -> Result<usize> {
    sys_faccessat2(task, dir, path, wanted, 0)
}

pub fn sys_faccessat2(task: &Task, dir: DirFd, path: UserStr, wanted: Access, flags: u32) -> Result<usize> {
    if !Access::all().contains(wanted) {
        return Err(EINVAL.because("unknown kind of access"));
    }
    let who = || if flags & linux::AT_EACCESS != 0 { Identity::effective(task) } else { Identity::real(task) };
    let flags = AtFlags::from_bits_retain(flags & !linux::AT_EACCESS).allow(AtFlags::LOOKUP)?;
    match resolve_as(task, who(), dir, &path.read_path(task)?, flags)? {
        Target::Entry(entry) if entry.mount().medium == Medium::Proc && !wanted.is_empty() => {
            proc().check_access(task, entry.inode.ino).and_then(|()| who().check_inode(&entry.inode, wanted))
        }
        Target::Entry(entry) => who().check_inode(&entry.inode, wanted),
        Target::Anonymous(file) => who().check(&file.metadata()?.attr, wanted),
    }
    .and(Ok(0))
}

pub fn sys_readlink(task: &Task, path: UserStr, buffer: OutBytes, size: i32) -> Result<usize> {
    sys_readlinkat(task, DirFd::CWD, path, buffer, size)
}

pub fn sys_readlinkat(task: &Task, dir: DirFd, path: UserStr, buffer: OutBytes, size: i32) -> Result<usize> {
    if size <= 0 {
        return Err(EINVAL.because("the buffer is empty"));
    }
    let path = path.read_path(task)?;
    let mut target = match resolve(task, dir, &path, AtFlags::LOOKUP)? {
        Target::Entry(link) if link.kind() == Kind::Symlink => read_link(task, &link)?,
        _ => return Err(if path.is_empty() { ENOENT } else { EINVAL }.because("not a symbolic link")),
    };
    target.truncate(size as usize);
    UserPtr::new(buffer.0).write_slice(task, &target).and(Ok(target.len()))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawStatFs {
    magic: u64,
    block_size: u64,
    blocks: u64,
    free_blocks: u64,
    available_blocks: u64,
    files: u64,
    free_files: u64,
    id: u64,
    name_max: u64,
    fragment_size: u64,
    flags: u64,
    unused: [u64; 4],
}

impl RawStatFs {
    fn of(target: Target) -> Result<Self> {
        const READ_ONLY: u64 = 0x1;
        const NO_SETUID: u64 = 0x2;
        const FLAGS_ARE_VALID: u64 = 0x20;
        const NO_ATIME: u64 = 0x400;

        let (block_size, name_max) = (BLOCK_SIZE as u64, NAME_MAX as u64);
        let empty = Self { block_size, fragment_size: block_size, name_max, flags: FLAGS_ARE_VALID, ..Self::zeroed() };
        let Target::Entry(entry) = target else {
            let magic = match target.metadata()?.attr.kind {
                Kind::Fifo => linux::PIPEFS_MAGIC,
                Kind::Socket => linux::SOCKFS_MAGIC,
                _ => linux::ANON_INODE_FS_MAGIC,
            };
            return Ok(Self { magic: magic.into(), ..empty });
        };
        let mount = entry.mount();
        let space = mount.lock_to_read().statfs()?;
        Ok(Self {
            magic: mount.kind().1.into(),
            blocks: space.blocks,
            free_blocks: space.free_blocks,
            available_blocks: space.free_blocks,
            files: space.files,
            free_files: space.free_files,
            id: mount.device,
            flags: empty.flags | NO_SETUID | NO_ATIME | if mount.read_only || space.read_only { READ_ONLY } else { 0 },
            ..empty
        })
    }
}

pub fn sys_statfs(task: &Task, path: UserStr, status: UserPtr<RawStatFs>) -> Result<usize> {
    status.write(task, &RawStatFs::of(find(task, DirFd::CWD, path, AtFlags::empty())?)?).and(Ok(0))
}

pub fn sys_fstatfs(task: &Task, fd: Fd, status: UserPtr<RawStatFs>) -> Result<usize> {
    status.write(task, &RawStatFs::of(Target::of(task.files().get_any(fd)?))?).and(Ok(0))
}

/// The forerunner of `statfs`. It gives the free blocks and inodes, and two names that are always empty.
pub fn sys_ustat(task: &Task, device: u32, result: UserPtr<[u64; 4]>) -> Result<usize> {
    let mount = tree::mounts().iter().map(|root| root.mount()).find(|mount| mount.device == u64::from(device));
    let usage = mount.ok_or(EINVAL.because("no such device is mounted"))?.query(|fs| Ok(fs.statfs()?))?;
    result.write(task, &[usage.free_blocks.min(i32::MAX as u64), usage.free_files, 0, 0]).and(Ok(0))
}

/// The forerunner of `/proc/filesystems`: the index of a type, the type at an index, or their number.
pub fn sys_sysfs(task: &Task, option: u32, Hex(argument): Hex, buffer: OutBytes) -> Result<usize> {
    const UNKNOWN: Error = EINVAL.because("no such option, or no such type of file system");
    let types = file_system_types();
    match option {
        1 => {
            let name = UserStr(argument).read_path(task)?;
            types.iter().position(|known| known.as_bytes() == name).ok_or(UNKNOWN)
        }
        2 => {
            let name = types.get(argument as u32 as usize).ok_or(UNKNOWN)?;
            UserPtr::new(buffer.0).write_slice(task, &[name.as_bytes(), &[0]].concat()).and(Ok(0))
        }
        3 => Ok(types.len()),
        _ => Err(UNKNOWN),
    }
}

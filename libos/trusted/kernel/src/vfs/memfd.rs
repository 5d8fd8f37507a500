//! Files that are only in memory and have no name, and the seals that can freeze them.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;
use occlum_fs::{Kind, NAME_MAX};

use super::contents::WRITE_SEALS;
use super::mount::Medium;
use super::permission::Identity;
use super::regular::RegularFile;
use super::{Inode, OpenFile, OpenFlags, tree};
use crate::arg::flags;
use crate::prelude::*;

const PREFIX: &[u8] = b"memfd:";
const SIZE_SEALS: u32 = linux::F_SEAL_SHRINK | linux::F_SEAL_GROW;
const ALL_SEALS: u32 = linux::F_SEAL_SEAL | linux::F_SEAL_EXEC | SIZE_SEALS | WRITE_SEALS;

flags! {
    pub struct MemfdFlags {
        const MFD_CLOEXEC = linux::MFD_CLOEXEC;
        const MFD_ALLOW_SEALING = linux::MFD_ALLOW_SEALING;
        const MFD_NOEXEC_SEAL = linux::MFD_NOEXEC_SEAL;
        const MFD_EXEC = linux::MFD_EXEC;
    }
}

pub fn sys_memfd_create(task: &Task, name: UserStr, flags: MemfdFlags) -> Result<usize> {
    if !MemfdFlags::all().contains(flags) || flags.contains(MemfdFlags::MFD_EXEC | MemfdFlags::MFD_NOEXEC_SEAL) {
        return Err(EINVAL.because("unknown or contradictory flags"));
    }
    let mut full_name = PREFIX.to_vec();
    if !name.append_to(task, &mut full_name, NAME_MAX + 1 - PREFIX.len())? {
        return Err(EINVAL.because("the name is longer than 249 bytes"));
    }
    let (perm, seals) = if flags.contains(MemfdFlags::MFD_NOEXEC_SEAL) {
        (0o666, linux::F_SEAL_EXEC)
    } else {
        (0o777, if flags.contains(MemfdFlags::MFD_ALLOW_SEALING) { 0 } else { linux::F_SEAL_SEAL })
    };
    let descriptor = task.files().reserve(task)?;
    let entry =
        tree::unnamed_files().create_unnamed(&full_name, &Identity::effective(task).new_node(Kind::Regular, perm))?;
    entry.inode.seals.store(seals, Relaxed);
    let file = Box::new(RegularFile::unclaimed(&entry));
    let file = OpenFile::at(Some(entry), file, OpenFlags::O_RDWR | OpenFlags::O_LARGEFILE);
    Ok(descriptor.install(file, flags.contains(MemfdFlags::MFD_CLOEXEC)).into())
}

const CANNOT_BE_SEALED: Error = EINVAL.because("only a regular file in memory has seals");

pub(super) fn seals(inode: &Inode) -> Result<u32> {
    if inode.mount.medium == Medium::Memory { Ok(inode.seals.load(Relaxed)) } else { Err(CANNOT_BE_SEALED) }
}

pub(super) fn add_seals(file: &OpenFile, mut added: u32) -> Result<()> {
    if !file.flags().is_writable() {
        return Err(EPERM.because("the file is not open for writing"));
    }
    if added & !ALL_SEALS != 0 {
        return Err(EINVAL.because("unknown seals"));
    }
    let inode = &file.downcast::<RegularFile>().ok_or(CANNOT_BE_SEALED)?.entry().inode;
    let _writing = inode.writing.lock();
    let old = seals(inode)?;
    if old & linux::F_SEAL_SEAL != 0 {
        return Err(EPERM.because("the file's seals are sealed"));
    }
    if added & linux::F_SEAL_EXEC != 0 && inode.attr()?.perm & 0o111 != 0 {
        added |= SIZE_SEALS | WRITE_SEALS;
    }
    if added & !old & linux::F_SEAL_WRITE != 0 && inode.object.is_writable() {
        return Err(EBUSY.because("the file has a shared mapping that can be written"));
    }
    inode.seals.store(old | added, Relaxed);
    Ok(())
}

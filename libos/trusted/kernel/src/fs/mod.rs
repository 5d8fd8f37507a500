//! The kinds of file system, and which of them an instance mounts where.

mod disk;
mod host_disk;
mod hostfs;
mod proc;
mod tmpfs;

use alloc::format;
use alloc::string::String;

use hostfs::HostFs;
use occlum_abi::shield::{DATA_DIRECTORY, IMAGE_DIRECTORY, SECRETS_DIRECTORY};
use occlum_abi::{Config, Launch, MountKind};
use occlum_fs::{FileSystem, ROOT, SetAttr};
use occlum_platform::pages;
use proc::ProcFs;
use tmpfs::TmpFs;

use crate::identity::Secrets;
use crate::prelude::*;
use crate::vfs::mount::{Medium, Mount};
use crate::vfs::tree::{Tree, attach};
use crate::vfs::{self, Entry, commit, devices};

/// Opens the image and the volume, and mounts everything. Returns the secrets that came with the key. The error is for
/// the user.
pub fn mount_all(config: &'static Config, launch: &Launch) -> core::result::Result<Secrets, String> {
    let (root, secrets) = disk::open_root(config, launch)?;
    let volume = Mount::new(Medium::Volume, root, false);
    let mut tree = standard_tree(volume).map_err(|error| format!("the root cannot be mounted: {}", error.reason))?;
    for (index, wanted) in config.mounts.iter().enumerate() {
        let mount = match &wanted.kind {
            MountKind::Tmpfs { size_limit } => in_memory(Medium::Memory, *size_limit, 0o1777, wanted.read_only),
            MountKind::Hostfs { .. } => Ok(Mount::new(Medium::Host, HostFs::boxed(index), wanted.read_only)),
        };
        mount.and_then(|mount| attach(&mut tree.mounts, &wanted.target, mount)).map_err(|error| {
            let what = if let MountKind::Hostfs { source } = &wanted.kind { source } else { "a tmpfs" };
            format!("{what} cannot be mounted at {}: {}; correct `mount` in Occlum.json", wanted.target, error.reason)
        })?;
    }
    if secrets.has_any_for_programs() {
        let dir = read_only_tmpfs().and_then(|mount| attach(&mut tree.mounts, SECRETS_DIRECTORY, mount));
        dir.and_then(|dir| secrets.write(None, &dir))
            .map_err(|error| format!("the secrets cannot be put in {SECRETS_DIRECTORY}: {}", error.reason))?;
    }
    if !config.shields.is_empty() {
        tree.hidden = &[DATA_DIRECTORY, IMAGE_DIRECTORY];
    }
    tree.install();
    commit::start().map_err(|error| error.reason)?;
    Ok(secrets)
}

/// One that only the LibOS fills.
pub fn read_only_tmpfs() -> Result<&'static Mount> {
    in_memory(Medium::Memory, None, 0o755, true)
}

fn standard_tree(volume: &'static Mount) -> Result<Tree> {
    vfs::register_proc(&ProcFs::Proc);
    let mut mounts = vec![Entry::mount_root(volume, None)?];
    devices::populate(&attach(&mut mounts, "/dev", in_memory(Medium::Memory, None, 0o755, false)?)?)?;
    let terminals = attach(&mut mounts, "/dev/pts", in_memory(Medium::Terminals, None, 0o755, false)?)?;
    attach(&mut mounts, "/dev/shm", in_memory(Medium::Memory, None, 0o1777, false)?)?;
    attach(&mut mounts, "/proc", Mount::new(Medium::Proc, Box::new(ProcFs::Proc), false))?;
    // Programs get by without it, so an instance still starts if that name is a file's or cannot be made.
    let _ = attach(&mut mounts, "/sys", Mount::new(Medium::Proc, Box::new(ProcFs::Sys), true));
    attach(&mut mounts, "/tmp", in_memory(Medium::Memory, None, 0o1777, false)?)?;
    let unnamed_files = Entry::mount_root(in_memory(Medium::Memory, Some(u64::MAX), 0o1777, false)?, None)?;
    Ok(Tree { mounts, terminals, unnamed_files, hidden: &[DATA_DIRECTORY] })
}

/// Mounts the standard tree on a root that is in memory.
#[cfg(test)]
pub fn mount_in_memory() {
    in_memory(Medium::Memory, None, 0o755, false).and_then(standard_tree).unwrap().install();
}

/// Unless a limit is given, it can take half of the instance's memory, as on Linux.
fn in_memory(medium: Medium, limit: Option<u64>, perm: u16, read_only: bool) -> Result<&'static Mount> {
    let mut fs = TmpFs::new(limit.unwrap_or(pages::limit() / 2));
    fs.set_attr(ROOT, &SetAttr { perm: Some(perm), ..SetAttr::default() })?;
    Ok(Mount::new(medium, Box::new(fs), read_only))
}

//! The instance's tree of mounts, which is put together once, at start.

use alloc::format;
use alloc::string::String;

use occlum_abi::{Config, Launch, MountKind};
use occlum_fs::{FileSystem, Kind, NewNode, ROOT, SetAttr};
use occlum_platform::pages;
use spin::Once;

use super::hostfs::HostFs;
use super::mount::{Medium, Mount};
use super::proc::ProcFs;
use super::tmpfs::TmpFs;
use super::{Entry, commit, devices, disk};
use crate::prelude::*;

struct Tree {
    /// The root of each mount, in order.
    mounts: Vec<Arc<Entry>>,
    terminals: Arc<Entry>,
    /// The root of a mount that is in no directory.
    unnamed_files: Arc<Entry>,
}

static TREE: Once<Tree> = Once::new();

fn tree() -> &'static Tree {
    TREE.get().expect("the file systems are mounted before any program starts")
}

pub(super) fn root() -> &'static Arc<Entry> {
    &tree().mounts[0]
}

pub(super) fn mounts() -> &'static [Arc<Entry>] {
    &tree().mounts
}

pub(super) fn terminals() -> &'static Arc<Entry> {
    &tree().terminals
}

pub(super) fn unnamed_files() -> &'static Arc<Entry> {
    &tree().unnamed_files
}

/// Where the first program starts: /root, unless an earlier one has removed it.
pub(super) fn home() -> Result<Arc<Entry>> {
    match root().child(b"root") {
        Ok(home) if home.inode.is_dir() => Ok(home),
        Err(error) if error.errno != ENOENT => Err(error),
        _ => Ok(root().clone()),
    }
}

/// Opens the image and the volume, and mounts everything. The error is for the user.
pub fn mount_all(config: &Config, launch: &Launch) -> core::result::Result<(), String> {
    let volume = Mount::new(Medium::Volume, disk::open_root(config, launch)?, false);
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
    TREE.call_once(|| tree);
    commit::start().map_err(|error| error.reason.into())
}

fn standard_tree(volume: &'static Mount) -> Result<Tree> {
    let mut mounts = vec![Entry::mount_root(volume, None)?];
    devices::populate(&attach(&mut mounts, "/dev", in_memory(Medium::Memory, None, 0o755, false)?)?)?;
    let terminals = attach(&mut mounts, "/dev/pts", in_memory(Medium::Terminals, None, 0o755, false)?)?;
    attach(&mut mounts, "/dev/shm", in_memory(Medium::Memory, None, 0o1777, false)?)?;
    attach(&mut mounts, "/proc", Mount::new(Medium::Proc, Box::new(ProcFs), false))?;
    attach(&mut mounts, "/tmp", in_memory(Medium::Memory, None, 0o1777, false)?)?;
    let unnamed_files = Entry::mount_root(in_memory(Medium::Memory, Some(u64::MAX), 0o1777, false)?, None)?;
    Ok(Tree { mounts, terminals, unnamed_files })
}

/// Unless a limit is given, it can take half of the instance's memory, as on Linux.
fn in_memory(medium: Medium, limit: Option<u64>, perm: u16, read_only: bool) -> Result<&'static Mount> {
    let mut fs = TmpFs::new(limit.unwrap_or(pages::limit() / 2));
    fs.set_attr(ROOT, &SetAttr { perm: Some(perm), ..SetAttr::default() })?;
    Ok(Mount::new(medium, Box::new(fs), read_only))
}

/// Mounts at `target`, and creates the directories of that path which are missing.
fn attach(mounts: &mut Vec<Arc<Entry>>, target: &str, mount: &'static Mount) -> Result<Arc<Entry>> {
    let mut dir = mounts[0].clone();
    for name in target.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." {
            return Err(EINVAL.because("the target has `..` in it"));
        }
        // Otherwise the host could swap a directory on the way, and what is meant for the mount would go to the host.
        if dir.mount().medium.is_volatile() && dir.inode.ino != ROOT {
            return Err(EINVAL.because("a target in a hostfs mount must lie directly in its top directory"));
        }
        dir = match dir.child(name.as_bytes()) {
            Err(error) if error.errno == ENOENT => {
                dir.mount().check_writable()?;
                dir.create_in(&mut dir.mount().lock(), name.as_bytes(), &NewNode::new(Kind::Directory, 0o755))?
            }
            found => found?,
        };
        if !dir.inode.is_dir() {
            return Err(ENOTDIR.because("part of the target is a file or a symbolic link, not a directory"));
        }
    }
    if Arc::ptr_eq(&dir, &mounts[0]) {
        return Err(EBUSY.because("the root cannot be replaced"));
    }
    let root = Entry::mount_root(mount, Some(&dir))?;
    mounts.push(root.clone());
    Ok(root)
}

//! The instance's tree of mounts, which is put together once, at start.

use occlum_fs::{Kind, NewNode, ROOT};
use spin::Once;

use super::Entry;
use super::mount::Mount;
use crate::prelude::*;

pub struct Tree {
    /// The root of each mount, in order.
    pub mounts: Vec<Arc<Entry>>,
    pub terminals: Arc<Entry>,
    /// The root of a mount that is in no directory.
    pub unnamed_files: Arc<Entry>,
    /// The names in the root that no program can look up, create or see in a listing.
    pub hidden: &'static [&'static str],
}

static TREE: Once<Tree> = Once::new();

impl Tree {
    /// Makes it the instance's, for good.
    pub fn install(self) {
        TREE.call_once(|| self);
    }
}

fn tree() -> &'static Tree {
    TREE.get().expect("the file systems are mounted before any program starts")
}

pub fn root() -> &'static Arc<Entry> {
    &tree().mounts[0]
}

/// It goes by the directory's entry, and so holds whichever path has led there.
#[inline]
pub(super) fn hides(dir: &Arc<Entry>, name: &[u8]) -> bool {
    Arc::ptr_eq(dir, root()) && tree().hidden.iter().any(|hidden| hidden.as_bytes() == name)
}

pub fn mounts() -> &'static [Arc<Entry>] {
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

/// Mounts at `target`, and creates the directories of that path which are missing.
pub fn attach(mounts: &mut Vec<Arc<Entry>>, target: &str, mount: &'static Mount) -> Result<Arc<Entry>> {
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

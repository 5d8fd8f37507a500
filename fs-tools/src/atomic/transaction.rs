//! Several changes to the host's files that happen together.
//!
//! Each is prepared in a scratch directory, so that only renames remain. Once those begin, they are finished even if
//! this process is killed.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, FileType};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, CWD, StatxFlags};

use super::scratch::watchers;
use super::{NewFile, Scratch, directory_of};
use crate::paths::below;

#[derive(Default)]
pub struct Transaction {
    /// By the number of the mount, since no rename leaves its mount.
    mounts: HashMap<u64, Renames>,
    /// Where each staged path is until the commit.
    staged: HashMap<PathBuf, PathBuf>,
    removed: HashSet<PathBuf>,
    locks: Vec<File>,
}

struct Renames {
    scratch: Scratch,
    pairs: Vec<(PathBuf, PathBuf)>,
}

impl Transaction {
    /// Keeps a lock until the changes are complete, even if this process is killed.
    pub fn hold(&mut self, lock: &File) -> io::Result<()> {
        self.locks.push(lock.try_clone()?);
        Ok(())
    }

    /// Gives the path at which to make the file, link or directory that the commit puts at `path`. That replaces
    /// anything but a directory. Its parent must exist, or be staged. If nothing is made, `path` stays as it is.
    pub fn stage(&mut self, path: &Path) -> io::Result<PathBuf> {
        drop(watchers());
        let path = std::path::absolute(path)?;
        if let Some(staged) = self.staged_at(&path) {
            return Ok(staged);
        }
        if self.find(&path).is_some_and(|kind| kind.is_dir()) {
            return Err(rustix::io::Errno::ISDIR.into());
        }
        let (renames, staged) = self.reserve(&path)?;
        renames.push((staged.clone(), path.clone()));
        self.staged.insert(path, staged.clone());
        Ok(staged)
    }

    fn staged_at(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().find_map(|top| Some(below(self.staged.get(top)?, path.strip_prefix(top).ok()?)))
    }

    /// The type of what the changes so far leave at `path`.
    pub fn find(&self, path: &Path) -> Option<FileType> {
        let path = std::path::absolute(path).ok()?;
        let kept = || Some(path.clone()).filter(|path| !self.is_removed(path));
        Some(self.staged_at(&path).or_else(kept)?.symlink_metadata().ok()?.file_type())
    }

    fn is_removed(&self, path: &Path) -> bool {
        path.ancestors().any(|top| self.removed.contains(top))
    }

    pub fn add(&mut self, new: NewFile) -> io::Result<()> {
        new.file.sync_all()?;
        new.move_to(&self.stage(&new.path)?)
    }

    /// Removes `path` and all below it, if it exists. Stage the same path afterwards only to put a directory in place
    /// of something else, or the reverse: the watcher, which repeats every rename, then cannot remove the new one too.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let path = std::path::absolute(path)?;
        if !self.is_removed(&path) && path.symlink_metadata().is_ok() {
            let (renames, discarded) = self.reserve(&path)?;
            renames.push((path.clone(), discarded));
            self.removed.insert(path);
        }
        Ok(())
    }

    /// Checks that `path` can be renamed, and gives the renames of its mount with an unused name there.
    fn reserve(&mut self, path: &Path) -> io::Result<(&mut Vec<(PathBuf, PathBuf)>, PathBuf)> {
        let directory = directory_of(path);
        rustix::fs::accessat(CWD, directory, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)?;
        let mount = rustix::fs::statx(CWD, directory, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id;
        let renames = match self.mounts.entry(mount) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Renames { scratch: Scratch::inside(directory)?, pairs: Vec::new() }),
        };
        let name = renames.scratch.path().join(renames.pairs.len().to_string());
        Ok((&mut renames.pairs, name))
    }

    pub fn commit(mut self) -> io::Result<()> {
        let _uninterrupted = watchers();
        for Renames { scratch, pairs } in self.mounts.values_mut() {
            pairs.retain(|(from, _)| from.symlink_metadata().is_ok());
            self.locks.iter().try_for_each(|lock| scratch.hold(lock))?;
            scratch.promise(pairs)?;
        }
        self.mounts.values().flat_map(|renames| &renames.pairs).try_for_each(|(from, to)| {
            fs::rename(from, to).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", to.display())))
        })
    }
}

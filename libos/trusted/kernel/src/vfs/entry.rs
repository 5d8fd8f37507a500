//! A file under one of its names. Entries form a tree across all mounts, which is where `..` and paths come from.
//!
//! The root of a mount takes the place of the directory that it covers, with that one's parent and name. An entry moves
//! only under its file system's lock.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use occlum_fs::{Kind, NAME_MAX, NewNode, ROOT};

use super::mount::{Locked, Mount};
use super::{Inode, Metadata, PATH_MAX};
use crate::account::Charge;
use crate::prelude::*;
use crate::sched::current_account;

/// About what an entry takes, with its name, its inode and its place in the cache.
pub(super) const SIZE: usize = 768;

pub struct Entry {
    pub inode: Arc<Inode>,
    place: SpinLock<Place>,
    removed: AtomicBool,
    /// A directory's, since a descriptor keeps the entries of all those above its file, however many they are.
    _charge: Option<Charge>,
}

#[derive(Clone)]
pub(super) struct Place {
    pub parent: Option<Arc<Entry>>,
    pub name: Arc<[u8]>,
}

impl Entry {
    fn new(inode: Arc<Inode>, place: Place) -> Arc<Self> {
        let _charge = inode.is_dir().then(current_account).flatten().map(|account| account.record(SIZE));
        Arc::new(Self { inode, place: SpinLock::new(place), removed: AtomicBool::new(false), _charge })
    }

    /// The root of `mount`, which covers the directory `over` if there is one.
    pub fn mount_root(mount: &'static Mount, over: Option<&Entry>) -> Result<Arc<Self>> {
        let mut fs = mount.lock();
        let attr = fs.attr(ROOT)?;
        if !attr.is_dir() {
            return Err(ENOTDIR.because("it is not a directory"));
        }
        let place = over.map_or_else(|| Place { parent: None, name: Arc::default() }, Self::place);
        let root = Self::new(fs.inode(&attr)?, place.clone());
        if let Some(parent) = &place.parent {
            parent.mount().names.insert(parent, &place.name, root.clone());
        }
        Ok(root)
    }

    /// Creates a regular file that is in no directory, though its path shows it as `name` in this one.
    pub(super) fn create_unnamed(self: &Arc<Self>, name: &[u8], node: &NewNode) -> Result<Arc<Self>> {
        let inode = self.mount().change(|fs| {
            fs.schedule_commit();
            let attr = fs.create_unnamed(node)?;
            let inode = fs.inode(&attr)?;
            inode.pin(fs);
            fs.release(attr.ino)?;
            Ok(inode)
        })?;
        inode.nameless.store(true, Relaxed);
        let entry = Self::new(inode, Place { parent: Some(self.clone()), name: name.into() });
        entry.mark_removed();
        Ok(entry)
    }

    pub fn mount(&self) -> &'static Mount {
        self.inode.mount
    }

    pub fn kind(&self) -> Kind {
        self.inode.kind
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.inode.metadata()
    }

    pub fn check_directory(&self) -> Result<()> {
        if self.inode.is_dir() { Ok(()) } else { Err(ENOTDIR.because("not a directory")) }
    }

    pub(super) fn place(&self) -> Place {
        self.place.lock().clone()
    }

    pub fn parent(&self) -> Option<Arc<Self>> {
        self.place.lock().parent.clone()
    }

    pub(super) fn is_removed(&self) -> bool {
        self.removed.load(Relaxed)
    }

    pub(super) fn mark_removed(&self) {
        self.removed.store(true, Relaxed);
    }

    /// Whether this is `ancestor`, or lies below it.
    pub(super) fn is_within(self: &Arc<Self>, ancestor: &Arc<Self>) -> bool {
        core::iter::successors(Some(self.clone()), |entry| entry.parent()).any(|entry| Arc::ptr_eq(&entry, ancestor))
    }

    /// Looks up an ordinary name in this directory.
    pub(super) fn child(self: &Arc<Self>, name: &[u8]) -> Result<Arc<Self>> {
        match self.mount().names.get(self, name) {
            Some(child) if !self.mount().medium.is_volatile() => Ok(child),
            _ => self.mount().query(|fs| self.child_in(fs, name)),
        }
    }

    /// The same, for the holder of the file system's lock.
    pub(super) fn child_in(self: &Arc<Self>, fs: &mut Locked, name: &[u8]) -> Result<Arc<Self>> {
        let cached = match fs.mount.names.get(self, name) {
            Some(child) if !fs.mount.medium.is_volatile() || !child.mount().is(fs.mount) => return Ok(child),
            cached => cached,
        };
        check_length(name)?;
        let attr = fs.lookup(self.inode.ino, name)?;
        let inode = fs.inode(&attr)?;
        if let Some(child) = cached.filter(|child| Arc::ptr_eq(&child.inode, &inode)) {
            return Ok(child);
        }
        if let Some(account) = inode.is_dir().then(current_account).flatten() {
            account.charge_essential(SIZE)?;
        }
        Ok(self.adopt(fs, name, inode))
    }

    /// Records that this directory has `inode` under `name`.
    pub(super) fn adopt(self: &Arc<Self>, fs: &Locked, name: &[u8], inode: Arc<Inode>) -> Arc<Self> {
        let child = Self::new(inode, Place { parent: Some(self.clone()), name: name.into() });
        fs.mount.names.insert(self, name, child.clone());
        child
    }

    /// Records that this entry is now `name` in `dir`.
    pub(super) fn move_to(self: &Arc<Self>, fs: &Locked, dir: &Arc<Self>, name: &[u8]) {
        let _old = core::mem::replace(&mut *self.place.lock(), Place { parent: Some(dir.clone()), name: name.into() });
        fs.mount.names.insert(dir, name, self.clone());
    }

    /// The path from `root`, and whether the entry lies under that. If not, the path is from the top of the tree.
    pub fn path_from(self: &Arc<Self>, root: &Arc<Self>) -> Result<(Vec<u8>, bool)> {
        let mut reversed = Vec::new();
        let mut entry = self.clone();
        while !Arc::ptr_eq(&entry, root) {
            let Place { parent: Some(parent), name } = entry.place() else { break };
            reversed.extend(name.iter().rev().chain(b"/"));
            if reversed.len() >= PATH_MAX {
                return Err(ENAMETOOLONG.because("the path has 4,096 bytes or more"));
            }
            entry = parent;
        }
        if reversed.is_empty() {
            reversed.push(b'/');
        }
        reversed.reverse();
        Ok((reversed, Arc::ptr_eq(&entry, root)))
    }

    /// The path as the links in /proc show it.
    pub fn describe(self: &Arc<Self>, root: &Arc<Self>) -> Result<Vec<u8>> {
        let (mut path, _) = self.path_from(root)?;
        if self.is_removed() {
            path.extend_from_slice(b" (deleted)");
        }
        Ok(path)
    }
}

impl Drop for Entry {
    /// Directories can be nested deeper than the stack could recurse.
    fn drop(&mut self) {
        let mut parent = self.place.get_mut().parent.take();
        while let Some(mut entry) = parent.and_then(Arc::into_inner) {
            parent = entry.place.get_mut().parent.take();
        }
    }
}

pub(super) fn check_length(name: &[u8]) -> Result<()> {
    if name.len() <= NAME_MAX { Ok(()) } else { Err(ENAMETOOLONG.because("a name is at most 255 bytes")) }
}

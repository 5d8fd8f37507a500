//! A mounted file system, and the lock around it.
//!
//! Mounts are made at start and never go away. Whoever holds a mount's lock must not wait for a SIP's memory, whose
//! pages may have to be read from a file.

#[cfg(test)]
mod tests;

use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

use hashbrown::HashMap;
use occlum_fs::{Attr, FileSystem, Ino, Obstacle};

use super::cache::NameCache;
use super::syncing::{Guard, SharedFs};
use super::{Inode, commit, device_number};
use crate::prelude::*;

/// After this many tries an operation waits under the lock. It needs more than the cache holds, or others keep changing
/// what it needs.
const TRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// The volume over the image.
    Volume,
    Memory,
    /// In memory too, but only the LibOS adds and removes names.
    Terminals,
    Proc,
    Host,
}

impl Medium {
    /// Whether it changes behind the LibOS's back, so that nothing about it may be remembered.
    pub fn is_volatile(self) -> bool {
        matches!(self, Self::Proc | Self::Host)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Volume => "cryptfs",
            Self::Memory => "tmpfs",
            Self::Terminals => "devpts",
            Self::Proc => "proc",
            Self::Host => "hostfs",
        }
    }

    /// `statfs`'s `f_type`.
    pub fn magic(self) -> u32 {
        use linux_raw_sys::general as linux;
        match self {
            Self::Volume => u32::from_be_bytes(*b"OCLM"),
            Self::Memory => linux::TMPFS_MAGIC,
            Self::Terminals => linux::DEVPTS_SUPER_MAGIC,
            Self::Proc => linux::PROC_SUPER_MAGIC,
            Self::Host => linux::HOSTFS_SUPER_MAGIC,
        }
    }
}

pub struct Mount {
    pub medium: Medium,
    pub device: u64,
    pub read_only: bool,
    pub(super) names: NameCache,
    pub(super) fs: SharedFs,
    inodes: SpinLock<HashMap<Ino, Weak<Inode>>>,
    /// Inodes that the file system still keeps for an [`Inode`] that is gone. The next holder of the lock outside
    /// a commit releases them, so that an `Inode` can be dropped anywhere.
    abandoned: SpinLock<Vec<Ino>>,
    has_abandoned: AtomicBool,
}

impl Mount {
    pub fn new(medium: Medium, fs: Box<dyn FileSystem>, read_only: bool) -> &'static Self {
        /// Device 0:1 is that of pipes, sockets and the like.
        static NEXT_MINOR: AtomicU32 = AtomicU32::new(2);

        Box::leak(Box::new(Self {
            medium,
            device: device_number(0, NEXT_MINOR.fetch_add(1, Relaxed)),
            read_only,
            names: NameCache::new(medium),
            fs: SharedFs::new(fs),
            inodes: SpinLock::default(),
            abandoned: SpinLock::default(),
            has_abandoned: AtomicBool::new(false),
        }))
    }

    pub fn is(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }

    /// Waits for the end of any commit, so that the file system can be changed.
    pub fn lock(&'static self) -> Locked {
        let mut locked = Locked { mount: self, fs: self.fs.lock() };
        locked.release_abandoned();
        locked
    }

    /// For a caller that changes nothing, and so need not wait for a commit.
    pub fn lock_to_read(&'static self) -> Locked {
        let mut locked = Locked { mount: self, fs: self.fs.lock_to_read() };
        if !self.fs.is_committing() {
            locked.release_abandoned();
        }
        locked
    }

    /// Runs `operation` under [`Self::lock`], without waiting for the disk there. If it would, it fails before it has
    /// changed the file system, and is run again from its start.
    pub fn change<T>(&'static self, operation: impl FnMut(&mut Locked) -> Result<T>) -> Result<T> {
        self.attempt(Self::lock, operation)
    }

    /// The same under [`Self::lock_to_read`].
    pub fn query<T>(&'static self, operation: impl FnMut(&mut Locked) -> Result<T>) -> Result<T> {
        self.attempt(Self::lock_to_read, operation)
    }

    #[inline]
    fn attempt<T>(
        &'static self,
        lock: fn(&'static Self) -> Locked,
        mut operation: impl FnMut(&mut Locked) -> Result<T>,
    ) -> Result<T> {
        let (mut fs, mut tries_left) = (lock(self), TRIES);
        loop {
            if tries_left > 0 {
                fs.avoid_waits();
                tries_left -= 1;
            }
            let result = operation(&mut fs);
            let Some(obstacle) = fs.take_obstacle() else { return result };
            drop(fs);
            fs = match obstacle {
                Obstacle::Disk(wait) => {
                    if wait().is_err() {
                        tries_left = 0;
                    }
                    if result.is_ok() {
                        return result;
                    }
                    lock(self)
                }
                Obstacle::Commit if result.is_ok() => return result,
                Obstacle::Commit => Locked { mount: self, fs: self.fs.commit_once()? },
            };
        }
    }

    /// Frees the files that have neither a name nor a user any more.
    pub fn collect(&'static self) {
        if self.has_abandoned.load(Acquire) {
            self.lock();
        }
    }

    /// Makes every change durable, those in shared mappings too.
    pub fn sync(&'static self) -> Result<()> {
        let inodes: Vec<_> = self.inodes.lock().values().filter_map(Weak::upgrade).collect();
        let written_back = inodes.iter().try_for_each(|inode| inode.object.before_read(0..u64::MAX));
        self.collect();
        self.fs.sync(|fs| fs.sync())?;
        written_back
    }

    pub(super) fn sync_file(&'static self, ino: Ino) -> Result<()> {
        self.collect();
        self.fs.sync(|fs| fs.sync_file(ino))
    }

    pub fn check_writable(&self) -> Result<()> {
        if self.read_only { Err(EROFS.because("the mount is read-only")) } else { Ok(()) }
    }

    /// Called when the [`Inode`] for `ino` is dropped.
    pub(super) fn forget(&self, ino: Ino, pinned: bool) {
        let mut inodes = self.inodes.lock();
        // A lookup may already have made its successor.
        if inodes.get(&ino).is_some_and(|inode| inode.strong_count() == 0) {
            inodes.remove(&ino);
        }
        drop(inodes);
        if pinned {
            self.abandoned.lock().push(ino);
            self.has_abandoned.store(true, Release);
        }
    }
}

/// A file system, locked.
pub struct Locked {
    pub mount: &'static Mount,
    fs: Guard<'static>,
}

impl Locked {
    /// The one [`Inode`] for a file that the file system has just described.
    pub fn inode(&mut self, attr: &Attr) -> Result<Arc<Inode>> {
        let known = self.mount.inodes.lock().get(&attr.ino).and_then(Weak::upgrade);
        if let Some(inode) = known {
            return inode.check_kind(attr).and(Ok(inode));
        }
        let inode = Arc::new(Inode::new(self.mount, attr));
        self.mount.inodes.lock().insert(attr.ino, Arc::downgrade(&inode));
        if self.mount.medium.is_volatile() {
            inode.pin(self);
        }
        Ok(inode)
    }

    /// Must come before each change to `inode`.
    pub fn will_change(&self, inode: &Inode) {
        inode.forget_attr();
        self.schedule_commit();
    }

    pub fn schedule_commit(&self) {
        if self.mount.medium == Medium::Volume {
            commit::schedule();
        }
    }

    pub fn release_abandoned(&mut self) {
        if self.mount.has_abandoned.load(Acquire) && self.mount.has_abandoned.swap(false, Acquire) {
            let abandoned = core::mem::take(&mut *self.mount.abandoned.lock());
            for ino in abandoned {
                // Nobody is left to tell. The file stays an orphan, which the next mount removes.
                let _ = self.release(ino);
            }
            self.schedule_commit();
        }
    }
}

impl Deref for Locked {
    type Target = dyn FileSystem;

    fn deref(&self) -> &Self::Target {
        &**self.fs
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut **self.fs
    }
}

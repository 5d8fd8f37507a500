//! A file that is in use or was used lately. There is at most one `Inode` for each.
//!
//! Opening and closing a file cost the file system nothing: it is told to keep a file (the file is *pinned*) only when
//! one that is in use loses a name.

use core::any::Any;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use occlum_fs::{Attr, CacheView, Ino, Kind};
use spin::Once;

use super::mount::{Locked, Medium, Mount};
use super::{Metadata, inotify};
use crate::mm::MemoryObject;
use crate::prelude::*;

/// Identifies a file among all mounts: its device and inode numbers.
pub type FileId = (u64, Ino);

pub struct Inode {
    pub mount: &'static Mount,
    pub ino: Ino,
    pub kind: Kind,
    /// Changed only under the file system's lock.
    attr: SpinLock<Option<Attr>>,
    /// Zero if the content has changed since anyone asked.
    version: AtomicU64,
    /// How many descriptions can write it or, if negative, how many programs run from it.
    writers: AtomicI64,
    /// How many descriptions have it open as a regular file.
    pub(super) openers: AtomicU32,
    pinned: AtomicBool,
    /// It has no name left, so it ends with this `Inode`.
    pub(super) nameless: AtomicBool,
    /// It was made by `O_TMPFILE` and may still be given its first name.
    pub(super) linkable: AtomicBool,
    pub(super) seals: AtomicU32,
    /// Held throughout a write or a change of size, which take the file system's lock many times.
    pub(super) writing: Mutex<()>,
    pub(super) object: MemoryObject,
    /// Its cached pages, from its first read on.
    pub(super) view: Once<Arc<CacheView>>,
    attachment: Once<Arc<dyn Any + Send + Sync>>,
}

impl Inode {
    pub(super) fn new(mount: &'static Mount, attr: &Attr) -> Self {
        Self {
            mount,
            ino: attr.ino,
            kind: attr.kind,
            attr: SpinLock::new((!mount.medium.is_volatile()).then_some(*attr)),
            version: AtomicU64::new(0),
            writers: AtomicI64::new(0),
            openers: AtomicU32::new(0),
            pinned: AtomicBool::new(false),
            nameless: AtomicBool::new(false),
            linkable: AtomicBool::new(false),
            seals: AtomicU32::new(linux_raw_sys::general::F_SEAL_SEAL),
            writing: Mutex::new(()),
            object: MemoryObject::default(),
            view: Once::new(),
            attachment: Once::new(),
        }
    }

    pub fn id(&self) -> FileId {
        (self.mount.device, self.ino)
    }

    pub fn is_dir(&self) -> bool {
        self.kind == Kind::Directory
    }

    /// Whether its last `close` frees memory.
    pub(super) fn is_only_in_memory(&self) -> bool {
        self.mount.medium == Medium::Memory && self.nameless.load(Relaxed)
    }

    pub fn attr(&self) -> Result<Attr> {
        let known = *self.attr.lock();
        known.map_or_else(|| self.mount.query(|fs| self.attr_in(fs)), Ok)
    }

    /// The same, for the holder of the file system's lock.
    pub(super) fn attr_in(&self, fs: &mut Locked) -> Result<Attr> {
        if let Some(attr) = *self.attr.lock() {
            return Ok(attr);
        }
        let attr = fs.attr(self.ino)?;
        self.check_kind(&attr)?;
        if !self.mount.medium.is_volatile() {
            *self.attr.lock() = Some(attr);
        }
        Ok(attr)
    }

    pub(super) fn link_target(&self) -> Result<Vec<u8>> {
        self.mount.query(|fs| Ok(fs.read_link(self.ino)?))
    }

    pub fn metadata(&self) -> Result<Metadata> {
        Ok(Metadata { device: self.mount.device, attr: self.attr()? })
    }

    pub(super) fn forget_attr(&self) {
        *self.attr.lock() = None;
    }

    pub(super) fn check_kind(&self, attr: &Attr) -> Result<()> {
        if attr.kind == self.kind { Ok(()) } else { Err(EIO.because("the host has changed the type of a file")) }
    }

    /// A number that no other content of any file has had.
    pub(super) fn version(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);

        let version = self.version.load(SeqCst);
        if version != 0 && !self.mount.medium.is_volatile() {
            return version;
        }
        let version = NEXT.fetch_add(1, Relaxed);
        self.version.store(version, SeqCst);
        version
    }

    pub(super) fn content_changed(&self) {
        self.version.store(0, Relaxed);
    }

    /// Has the file system keep the file for as long as this `Inode` lives.
    pub(super) fn pin(&self, fs: &mut Locked) {
        if !self.pinned.swap(true, Relaxed) {
            fs.open(self.ino);
        }
    }

    /// What a FIFO or a socket has in the LibOS while it is in use. Each kind of file has one type of attachment.
    pub fn attachment<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let attachment = self.attachment.call_once(|| Arc::new(T::default())).clone();
        attachment.downcast().expect("a file's kind never changes")
    }

    pub(super) fn has_writers(&self) -> bool {
        self.writers.load(SeqCst) > 0
    }

    /// Counts a writer, unless a program runs from the file.
    pub(super) fn claim_for_writing(self: &Arc<Self>) -> Result<Claim> {
        self.claim(1).ok_or(ETXTBSY.because("a program is running from the file"))
    }

    /// Counts a running program, unless the file is open for writing.
    pub(super) fn claim_for_running(self: &Arc<Self>) -> Result<Claim> {
        self.claim(-1).ok_or(ETXTBSY.because("the file is open for writing"))
    }

    fn claim(self: &Arc<Self>, step: i64) -> Option<Claim> {
        self.writers.fetch_update(SeqCst, SeqCst, |count| (count.signum() != -step).then_some(count + step)).ok()?;
        Some(Claim { inode: self.clone(), step })
    }
}

impl Drop for Inode {
    fn drop(&mut self) {
        if *self.nameless.get_mut() {
            inotify::file_deleted(self.id());
        }
        self.mount.forget(self.ino, *self.pinned.get_mut());
    }
}

/// Keeps writers and running programs apart until it is dropped.
pub(super) struct Claim {
    inode: Arc<Inode>,
    step: i64,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.inode.writers.fetch_sub(self.step, SeqCst);
    }
}

//! Files behind `mmap`.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_fs::Fallocate;

use super::contents::WRITE_SEALS;
use super::devices::MemoryDevice;
use super::mount::Medium;
use super::regular::RegularFile;
use super::{Entry, Fd, OpenFile, tree};
use crate::mm::{Backing, MemoryObject};
use crate::prelude::*;

pub struct Mappable {
    /// `None` for /dev/zero.
    pub backing: Option<Arc<dyn Backing>>,
    /// Whether a shared mapping may write to the file, or else why not.
    pub writable: Result<()>,
}

pub fn backing_for_mmap(task: &Task, fd: i32) -> Result<Mappable> {
    let file = task.files().get(Fd(fd))?;
    if !file.flags().is_readable() {
        return Err(EACCES.because("the file is not open for reading"));
    }
    let mut writable = file.check_writable().map_err(|error| EACCES.because(error.reason));
    if file.downcast() == Some(&MemoryDevice::Zero) {
        return Ok(Mappable { backing: None, writable });
    }
    let entry =
        file.downcast::<RegularFile>().ok_or(ENODEV.because("this kind of file cannot be mapped"))?.entry().clone();
    if entry.inode.seals.load(Relaxed) & WRITE_SEALS != 0 {
        writable = writable.and(Err(EPERM.because("the file is sealed")));
    }
    Ok(Mappable { backing: Some(Arc::new(MappedFile { entry, _description: Some(file) })), writable })
}

struct MappedFile {
    entry: Arc<Entry>,
    /// A mapping keeps its description open, and with it that one's locks.
    _description: Option<Arc<OpenFile>>,
}

impl Backing for MappedFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        self.entry.inode.read_stored(offset, bytes)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let inode = &self.entry.inode;
        inode.change(|fs| {
            let length = fs.attr(inode.ino)?.size.saturating_sub(offset).min(bytes.len() as u64);
            fs.write_all(inode.ino, offset, &bytes[..length as usize])
        })
    }

    fn reserve(&self, offset: u64) -> Result<()> {
        let inode = &self.entry.inode;
        let reserved = inode.change(|fs| {
            // The host may have cut its file short.
            let length = fs.attr(inode.ino)?.size.saturating_sub(offset).clamp(1, PAGE);
            fs.fallocate(inode.ino, offset, length, Fallocate::Allocate { keep_size: true })
        });
        match reserved {
            // Not every file system of a host can reserve. A failed write-back then has to tell.
            Err(error) if error.errno == EOPNOTSUPP => Ok(()),
            result => result,
        }
    }

    fn await_changes(&self) {
        drop(self.entry.inode.writing.lock());
    }

    fn sync(&self) -> Result<()> {
        self.entry.mount().sync_file(self.entry.inode.ino)
    }

    fn punch(&self, offsets: Range<u64>) -> Result<()> {
        let (inode, length) = (&self.entry.inode, offsets.end - offsets.start);
        let _writing = inode.writing.lock();
        inode.check_unsealed()?;
        let punch = || inode.change(|fs| fs.fallocate(inode.ino, offsets.start, length, Fallocate::PunchHole));
        inode.object.discard(offsets.clone(), punch)
    }

    fn is_durable(&self) -> bool {
        self.entry.mount().medium != Medium::Memory
    }

    fn without_description(self: Arc<Self>) -> Arc<dyn Backing> {
        Arc::new(Self { entry: self.entry.clone(), _description: None })
    }

    fn object(&self) -> &MemoryObject {
        &self.entry.inode.object
    }

    fn path(&self) -> Vec<u8> {
        self.entry.describe(tree::root()).unwrap_or_default()
    }
}

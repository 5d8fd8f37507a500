//! The file from which a program or a shared object is loaded. Nobody can open it for writing while a process has it.

use occlum_fs::Kind;

use super::inode::Claim;
use super::inotify::{self, Mask};
use super::mount::Medium;
use super::permission::{Access, Identity};
use super::regular::RegularFile;
use super::walk::{AtFlags, resolve};
use super::{DirFd, Entry, Fd, tree};
use crate::loader::ObjectFile;
use crate::prelude::*;

pub struct Executable {
    entry: Arc<Entry>,
    size: u64,
    version: u64,
    _running: Claim,
}

impl Executable {
    /// Takes the arguments of `execveat`.
    pub fn open(task: &Task, dirfd: i32, path: &[u8], flags: u32) -> Result<Self> {
        let flags = AtFlags::from_bits_retain(flags).allow(AtFlags::LOOKUP)?;
        let entry = resolve(task, DirFd(dirfd), path, flags)?.entry_or(EACCES)?;
        match entry.kind() {
            Kind::Regular => {}
            Kind::Symlink => return Err(ELOOP.because("the program is a symbolic link that must not be followed")),
            _ => return Err(EACCES.because("the program is not a regular file")),
        }
        Identity::effective(task).check_inode(&entry.inode, Access::X_OK)?;
        Self::claim(entry)
    }

    /// The file that is open as `fd`. As on Linux, a shared object need only be readable.
    pub fn open_object(task: &Task, fd: Fd) -> Result<Self> {
        let file = task.files().get(fd)?;
        if !file.flags().is_readable() {
            return Err(EBADF.because("the file is not open for reading"));
        }
        let regular = file.downcast::<RegularFile>().ok_or(ENOEXEC.because("the object is not a regular file"))?;
        Self::claim(regular.entry().clone())
    }

    pub(super) fn claim(entry: Arc<Entry>) -> Result<Self> {
        let _running = entry.inode.claim_for_running()?;
        // A `memfd` can still be written to, and its later reads cannot wait for its mappings.
        entry.inode.object.before_read(0..u64::MAX)?;
        let (version, size) = (entry.inode.version(), entry.inode.size()?);
        inotify::report(&entry, Mask::IN_OPEN);
        Ok(Self { entry, size, version, _running })
    }

    pub fn entry(&self) -> &Arc<Entry> {
        &self.entry
    }

    pub fn is_on_host(&self) -> bool {
        self.entry.mount().medium == Medium::Host
    }

    /// Whether it came with the image, and every user can reach it and read it.
    pub fn is_public(&self) -> Result<bool> {
        let allows =
            |entry: &Entry, bits| Ok::<_, Error>(entry.inode.attr()?.perm & bits == bits && !entry.is_removed());
        for directory in core::iter::successors(self.entry.parent(), |entry| entry.parent()) {
            if !allows(&directory, 0o011)? {
                return Ok(false);
            }
        }
        Ok(allows(&self.entry, 0o044)? && self.is_in_image()?)
    }
}

impl ObjectFile for Executable {
    /// The mount, the inode, and a number that differs for each content that it has had.
    fn version(&self) -> (u64, u64, u64) {
        (self.entry.mount().device, self.entry.inode.ino, self.version)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.entry.inode.read_once(offset, buffer)
    }

    fn is_in_image(&self) -> Result<bool> {
        Ok(self.entry.mount().lock_to_read().is_in_image(self.entry.inode.ino)?)
    }

    /// Where the file is now, from the instance's root. It is empty if that takes more than a path can hold.
    fn path(&self) -> Vec<u8> {
        self.entry.describe(tree::root()).unwrap_or_default()
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        inotify::report(&self.entry, Mask::IN_CLOSE_NOWRITE);
    }
}

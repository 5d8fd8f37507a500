//! The file from which a program is loaded. Nobody can open it for writing while the program runs.

use occlum_fs::Kind;

use super::inode::Claim;
use super::inotify::{self, Mask};
use super::mount::Medium;
use super::permission::{Access, Identity};
use super::walk::{AtFlags, resolve};
use super::{DirFd, Entry, tree};
use crate::loader::ProgramFile;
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
        let _running = entry.inode.claim_for_running()?;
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

    /// Where the file is now, from the instance's root. It is empty if that takes more than a path can hold.
    pub fn path(&self) -> Vec<u8> {
        self.entry.describe(tree::root()).unwrap_or_default()
    }
}

impl ProgramFile for Executable {
    /// The mount, the inode, and a number that differs for each content that it has had.
    fn version(&self) -> (u64, u64, u64) {
        (self.entry.mount().device, self.entry.inode.ino, self.version)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.entry.inode.read_bytes(offset, buffer)
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        inotify::report(&self.entry, Mask::IN_CLOSE_NOWRITE);
    }
}

//! Changes to the host's files that happen whole or not at all, and leave nothing behind, however the command ends.
//!
//! A [`NewFile`] has no name until it is complete. What must have a name before then lies in a [`Scratch`] directory.
//! A [`Transaction`] makes several changes as one.

mod scratch;
mod transaction;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;

pub use self::scratch::{Scratch, clean_up_on_signals, is_scratch};
pub use self::transaction::Transaction;

/// A file that appears at its path only once it is complete and on the disk.
pub struct NewFile {
    file: File,
    path: PathBuf,
    /// Holds the file on a file system that has no unnamed ones, such as NFS.
    scratch: Option<Scratch>,
}

const NAME_IN_SCRATCH: &str = "file";

impl NewFile {
    /// The umask applies to `mode`.
    pub fn create(path: &Path, mode: u32) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(directory_of(&path), flags, Mode::from_raw_mode(mode)) {
            Err(Errno::OPNOTSUPP) => {
                let scratch = Scratch::inside(directory_of(&path))?;
                let name = scratch.path().join(NAME_IN_SCRATCH);
                let file = File::options().read(true).write(true).create_new(true).mode(mode).open(name)?;
                Ok(Self { file, path, scratch: Some(scratch) })
            }
            opened => Ok(Self { file: opened?.into(), path, scratch: None }),
        }
    }

    /// The file, open for reading and writing.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// Gives it another name in the same directory.
    pub fn renamed(self, path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, ..self })
    }

    /// Puts the file in place, unless the name is taken.
    pub fn create_new(self) -> io::Result<()> {
        self.file.sync_all()?;
        self.link(&self.path)?;
        self.sync_directory()
    }

    /// Puts the file in place of any other. Whoever has the old one open keeps it.
    pub fn replace(self) -> io::Result<()> {
        self.file.sync_all()?;
        match self.move_to(&self.path) {
            // Linux cannot link over a name, so the file needs another for a moment.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let scratch = Scratch::inside(directory_of(&self.path))?;
                let name = scratch.path().join(NAME_IN_SCRATCH);
                self.link(&name)?;
                fs::rename(name, &self.path)?;
            }
            moved => moved?,
        }
        self.sync_directory()
    }

    /// Needs no hard links where there are no unnamed files, since FAT has neither.
    fn move_to(&self, path: &Path) -> io::Result<()> {
        match &self.scratch {
            Some(scratch) => fs::rename(scratch.path().join(NAME_IN_SCRATCH), path),
            None => self.link(path),
        }
    }

    fn link(&self, path: &Path) -> io::Result<()> {
        let source = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        Ok(rustix::fs::linkat(CWD, source, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn sync_directory(&self) -> io::Result<()> {
        match File::open(directory_of(&self.path)) {
            // A directory that can be written but not read cannot be synced.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            directory => directory?.sync_all(),
        }
    }
}

/// The parent of an absolute path.
fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

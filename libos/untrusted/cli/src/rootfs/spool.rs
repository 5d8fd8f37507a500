//! Holds the contents of files until it is known where they go. Its own names are numbers.

use std::fs::{File, Permissions};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_fs_tools::atomic::Scratch;

/// The most bytes that one command unpacks.
const MAX_TOTAL: u64 = 64 << 30;
/// The most bytes of a file that is read into memory.
const MAX_READ: u64 = 64 << 20;

#[derive(Clone, PartialEq)]
pub enum Contents {
    OnDisk(PathBuf),
    InMemory(Rc<[u8]>),
}

impl Contents {
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self {
            Self::OnDisk(path) => Box::new(File::open(path)?),
            Self::InMemory(bytes) => Box::new(Cursor::new(bytes.clone())),
        })
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.open()?.take(MAX_READ + 1).read_to_end(&mut bytes)? as u64 {
            ..=MAX_READ => Ok(bytes),
            _ => Err(io::Error::other(format!("it is larger than {}", BinaryBytes(MAX_READ)))),
        }
    }
}

pub struct Spool {
    /// Without one, contents stay in memory.
    directory: Option<Scratch>,
    count: u64,
    room: u64,
}

impl Spool {
    pub fn inside(directory: &Path) -> io::Result<Self> {
        Ok(Self { directory: Some(Scratch::inside(directory)?), count: 0, room: MAX_TOTAL })
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub fn in_memory(room: u64) -> Self {
        Self { directory: None, count: 0, room }
    }

    /// A path that is not in use, and that lasts as long as the spool.
    pub fn reserve(&mut self) -> Option<PathBuf> {
        self.count += 1;
        Some(self.directory.as_ref()?.path().join(self.count.to_string()))
    }

    pub fn keep(&mut self, data: &mut dyn Read, size: u64, mode: u32, modified: SystemTime) -> Result<Contents> {
        let Some(room) = self.room.checked_sub(size) else {
            bail!("the files have more than {} in all, which is the limit", BinaryBytes(MAX_TOTAL));
        };
        self.room = room;
        let (contents, copied) = match self.reserve() {
            Some(path) => {
                let mut file = File::create_new(&path)?;
                let copied = io::copy(data, &mut file)?;
                file.set_permissions(file_permissions(mode))?;
                file.set_modified(modified)?;
                (Contents::OnDisk(path), copied)
            }
            None => {
                let mut bytes = Vec::new();
                let copied = io::copy(data, &mut bytes)?;
                (Contents::InMemory(bytes.into()), copied)
            }
        };
        if copied != size {
            bail!("the archive is cut short");
        }
        Ok(contents)
    }
}

/// The build must be able to read it, and it must give no user of the host another's rights.
pub(super) fn file_permissions(mode: u32) -> Permissions {
    Permissions::from_mode(mode & 0o777 | 0o400)
}

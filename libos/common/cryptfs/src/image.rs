//! The read-only image, which is opened by its digest.
//!
//! An image's inode numbers are hashes of each file's path and kind, so they mean the same in every build. That is what
//! lets a volume refer to them and still outlive the image.

use alloc::boxed::Box;

use crate::Errno::EIO;
use crate::disk::{Disk, KeySource, Role, RootBlock, hash};
use crate::posix::Posix;
use crate::{BlockDevice, Digest, Ino, Key, Keys, Kind, ROOT, Report, Result, Timestamp};

/// Set in every number that an image gives out. A volume counts up from 2.
const FROM_IMAGE: Ino = 1 << 62;
/// Also set if no volume may change or hide the file.
const IMAGE_ONLY: Ino = 1 << 61;
/// The time of an image's root, and of its files until they get their own. Some programs take 0 to mean that a file is
/// missing.
pub const BUILD_TIME: Timestamp = Timestamp { secs: 1, nanos: 0 };

pub fn image_ino(dir: Ino, name: &[u8], kind: Kind, image_only: bool) -> Ino {
    let digest = hash(&[&dir.to_le_bytes()[..], &[kind as u8], name].concat());
    let flags = if image_only { FROM_IMAGE | IMAGE_ONLY } else { FROM_IMAGE };
    flags | (u64::from_le_bytes(core::array::from_fn(|index| digest[index])) % IMAGE_ONLY)
}

/// Whether an image may have this inode.
pub fn is_from_image(ino: Ino) -> bool {
    ino == ROOT || ino & FROM_IMAGE != 0
}

pub fn is_image_only(ino: Ino) -> bool {
    ino & IMAGE_ONLY != 0
}

pub struct Image(pub(crate) Disk);

/// An image by itself, with no volume over it.
pub type ImageFs = Posix<Disk>;

impl Image {
    pub fn open(mut device: Box<dyn BlockDevice>, key: &Key, digest: &Digest, cache_bytes: usize) -> Result<Self> {
        let file_blocks = device.blocks()?;
        let roots = RootBlock::read_all(device.as_mut(), file_blocks)?;
        let block = roots.iter().find(|block| block.digest() == *digest && block.is_whole());
        let block = block.ok_or(EIO.because("it is not the image that was built: it was damaged or replaced"))?;
        let root = block.decode(Role::Image, &mut Keys::image_key(key))?;
        Ok(Self(Disk::read_only(device, KeySource::Convergent((*key).into()), root, *digest, cache_bytes)))
    }

    /// Reads and checks all of it. `progress` is told of each amount read, in bytes.
    pub fn check(&mut self, progress: &mut dyn FnMut(u64)) -> Result<Report> {
        self.0.check(progress)
    }

    pub fn into_fs(self) -> ImageFs {
        Posix::over(self.0, Box::new(|| BUILD_TIME))
    }
}

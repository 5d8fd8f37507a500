//! The writable volume: finding its last commit, and changing its keys.

use alloc::boxed::Box;

use crate::Errno::EIO;
use crate::disk::{Disk, KeySource, Role, RootBlock};
use crate::{BlockDevice, Digest, Keys, Locks, Random, Report, Result};

/// A volume grows past its first two blocks only once they durably hold a root.
const CREATION_BLOCKS: u64 = 2;

pub struct VolumeOptions {
    pub random: Box<dyn Random>,
    pub cache_bytes: usize,
    /// Refuse the volume unless this is its digest.
    pub pinned: Option<Digest>,
}

fn newest(stored: &[RootBlock]) -> Option<&RootBlock> {
    stored.iter().filter(|block| block.is_whole()).max_by_key(|block| block.generation())
}

/// An open volume. Its files are reached through an [`OverlayFs`](crate::OverlayFs).
pub struct Volume(pub(crate) Disk);

impl Volume {
    /// Opens the last commit, or a new volume if the file is empty. Nothing is written until the first change.
    pub fn open(mut device: Box<dyn BlockDevice>, keys: &mut Keys, options: VolumeOptions) -> Result<Self> {
        let file_blocks = device.blocks()?;
        let stored = RootBlock::read_all(device.as_mut(), file_blocks)?;
        let newest = newest(&stored);
        if newest.is_none() && file_blocks > CREATION_BLOCKS {
            return Err(EIO.because("it has no intact root: it is damaged, or not a volume"));
        }
        if options.pinned.is_some_and(|pinned| pinned != newest.map(RootBlock::digest).unwrap_or_default()) {
            return Err(EIO.because("its digest is not the pinned one: it was rolled back, or changed since"));
        }
        let source = KeySource::fresh(options.random);
        let Some(block) = newest else {
            return Disk::create(device, Role::Volume, keys, source, options.cache_bytes).map(Self);
        };
        let root = block.decode(Role::Volume, keys)?;
        if file_blocks < root.size {
            return Err(EIO.because("its file is shorter than at the last commit: it was cut off"));
        }
        let disk = Disk::read_only(device, source, root, block.digest(), options.cache_bytes);
        disk.into_writable(block.clone(), &stored).map(Self)
    }

    /// Which keys the last commit is under, or `None` if there is no intact one.
    pub fn locks(device: &mut dyn BlockDevice) -> Result<Option<Locks>> {
        let file_blocks = device.blocks()?;
        newest(&RootBlock::read_all(device, file_blocks)?).map(RootBlock::locks).transpose()
    }

    /// Makes these keys, and no others, open the volume from now on. It writes nothing if that is so already.
    pub fn rewrap(&mut self, keys: &mut Keys) -> Result<()> {
        self.0.rewrap(keys)
    }

    /// The digest of the last commit, or zeros if the volume was never written.
    pub fn digest(&self) -> Digest {
        self.0.digest()
    }

    /// Reads and checks all of it. `progress` is told of each amount read, in bytes.
    pub fn check(&mut self, progress: &mut dyn FnMut(u64)) -> Result<Report> {
        self.0.check(progress)
    }
}

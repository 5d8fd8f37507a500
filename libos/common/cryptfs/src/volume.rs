//! The writable volume: finding its last commit, and changing its keys.

use alloc::{boxed::Box, vec::Vec};

use crate::Errno::EIO;
use crate::disk::{CHANGED_SINCE_PINNED, Disk, KeySource, Role, Root, RootBlock};
use crate::{BlockDevice, DEFAULT_CACHE_BYTES, Digest, Error, Keys, Locks, Random, Report, Result};

/// A volume grows past its first two blocks only once they durably hold a root.
const CREATION_BLOCKS: u64 = 2;

pub struct VolumeOptions {
    pub random: Box<dyn Random>,
    pub cache_bytes: usize,
    /// Refuse the volume unless this is its digest.
    pub pinned: Option<Digest>,
}

fn newest_first(stored: &[RootBlock]) -> impl Iterator<Item = &RootBlock> {
    let mut whole: Vec<_> = stored.iter().filter(|block| block.is_whole()).collect();
    whole.sort_by_key(|block| block.generation());
    whole.into_iter().rev()
}

/// The newest root whose commit has finished. Its list of new blocks is kept only if `has_new_blocks` had to say so.
fn last_commit<'a>(
    stored: &'a [RootBlock],
    keys: &mut Keys,
    mut has_new_blocks: impl FnMut(&Root) -> Result<bool>,
) -> Result<Option<(Root, &'a RootBlock)>> {
    for block in newest_first(stored) {
        let mut root = block.decode(Role::Volume, keys)?;
        if !Root::lacks_second_copy(root.generation, stored) {
            root.new_blocks.clear();
        }
        if has_new_blocks(&root)? {
            return Ok(Some((root, block)));
        }
    }
    Ok(None)
}

const NO_ROOT: Error = EIO.because("it has no intact root: it is damaged, or not a volume");

/// An open volume. Its files are reached through an [`OverlayFs`](crate::OverlayFs).
pub struct Volume(pub(crate) Disk);

impl Volume {
    /// Opens the last commit, or a new volume if the file is empty. The changes that a killed process left in the log
    /// are committed. Otherwise nothing is written until the first change.
    pub fn open(mut device: Box<dyn BlockDevice>, keys: &mut Keys, options: VolumeOptions) -> Result<Self> {
        let file_blocks = device.blocks()?;
        let stored = RootBlock::read_all(device.as_mut(), file_blocks)?;
        let last = last_commit(&stored, keys, |root| {
            Ok(file_blocks < root.size || root.has_new_blocks(device.as_mut(), |_, _, _| Ok(()))?)
        })?;
        if last.is_none() && file_blocks > CREATION_BLOCKS {
            return Err(NO_ROOT);
        }
        let digest = last.as_ref().map(|(_, block)| block.digest()).unwrap_or_default();
        if options.pinned.is_some_and(|pinned| pinned != digest) {
            return Err(CHANGED_SINCE_PINNED);
        }
        let source = KeySource::fresh(options.random);
        let Some((root, block)) = last else {
            return Disk::create(device, Role::Volume, keys, source, options.cache_bytes)?
                .start_logging(false)
                .map(Self);
        };
        if file_blocks < root.size {
            return Err(EIO.because("its file is shorter than at the last commit: it was cut off"));
        }
        let disk = Disk::read_only(device, source, root, digest, options.cache_bytes);
        disk.into_writable(block.clone(), &stored)?.start_logging(options.pinned.is_some()).map(Self)
    }

    /// Opens the last commit, without the log, and never writes. It needs only the blocks that are then read, so the
    /// file may be damaged elsewhere, or be in use by a writer that [knows of it](crate::BlockFile::has_readers).
    pub fn open_read_only(mut device: Box<dyn BlockDevice>, keys: &mut Keys) -> Result<Self> {
        let file_blocks = device.blocks()?;
        let stored = RootBlock::read_all(device.as_mut(), file_blocks)?;
        // It encrypts nothing that is ever stored.
        let mut source = KeySource::Convergent(Default::default());
        // A block that cannot be read at all is damage, and no sign of a crash.
        let is_whole = |root: &Root| Ok(root.has_new_blocks(device.as_mut(), |_, _, _| Ok(())).unwrap_or(true));
        let (root, digest) = match last_commit(&stored, keys, is_whole)? {
            Some((root, block)) => (root, block.digest()),
            None if file_blocks > CREATION_BLOCKS => return Err(NO_ROOT),
            None => (Root::empty(Role::Volume, keys, &mut source)?, Digest::default()),
        };
        Ok(Self(Disk::read_only(device, source, root, digest, DEFAULT_CACHE_BYTES)))
    }

    /// Makes a read-only volume show the changes in its log.
    pub fn apply_log(&mut self) -> Result<()> {
        self.0.apply_log()
    }

    /// Makes listings of a read-only volume, and searches for data, pass over the nodes that cannot be read, and
    /// the log pass over the steps that need them.
    pub fn skip_damage(&mut self) {
        self.0.skip_damage();
    }

    /// Keeps all changes from now on out of the file's state until the next sync, so that they happen together or not
    /// at all.
    pub fn defer_commits(&mut self) {
        self.0.defer_commits();
    }

    /// Writes its files to an empty device, as a volume with no unused space that the same keys open. `progress` is
    /// told of each amount of data copied, in bytes. Returns the length of the copy in blocks, which is 0 for a volume
    /// that was never written.
    pub fn copy_to(
        &mut self,
        device: Box<dyn BlockDevice>,
        random: Box<dyn Random>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<u64> {
        if self.digest() == Digest::default() {
            return Ok(0);
        }
        self.0.copy_to(device, KeySource::fresh(random), progress)
    }

    /// Which keys the last commit is under, or `None` if there is no intact one.
    pub fn locks(device: &mut dyn BlockDevice) -> Result<Option<Locks>> {
        let file_blocks = device.blocks()?;
        let stored = RootBlock::read_all(device, file_blocks)?;
        newest_first(&stored).next().map(RootBlock::locks).transpose()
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

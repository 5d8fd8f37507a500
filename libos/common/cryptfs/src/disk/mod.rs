//! The stored format that the image and the volume share: one tree of encrypted blocks in one host file.

mod blocks;
mod cache;
mod change;
mod check;
mod codec;
mod commit;
mod copy;
mod crypto;
mod data;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod items;
mod log;
mod read_ahead;
mod reading;
mod records;
mod root;
mod shrink;
mod slots;
mod space;
mod tree;
mod xattrs;

use alloc::{boxed::Box, vec::Vec};

use self::blocks::Blocks;
use self::cache::Cache;
pub use self::check::{Problem, Report};
pub use self::codec::MALFORMED;
use self::commit::Commit;
pub use self::crypto::{KeySource, LibraryCipher, hash, key_id};
pub use self::items::{Entry, INDEXES, decode_name};
use self::log::Log;
use self::read_ahead::Stream;
use self::reading::Arrivals;
pub use self::root::{Role, Root, RootBlock};
use self::shrink::Shrinking;
pub use self::slots::{KeyRequest, Keys, Locks, Sealer};
pub use self::space::fixed_runs;
use self::tree::Tree;
use crate::Errno::EIO;
use crate::{BLOCK_SIZE, BlockDevice, Digest, Error, Result};

/// A loaded node takes up to twice its block, and nodes get a quarter of the cache.
const CACHE_BYTES_PER_NODE: usize = 4 * 2 * BLOCK_SIZE;
const MIN_NODES: usize = 32;

pub const CHANGED_SINCE_PINNED: Error =
    EIO.because("its digest is not the pinned one: it was rolled back, or changed since");

enum State {
    ReadOnly,
    /// Writable, but not yet written to. The root is missing from these of its two homes.
    Opened {
        root: RootBlock,
        missing: Vec<u64>,
        /// The home of a newer root, whose commit never finished.
        unfinished: Option<u64>,
        synced: bool,
    },
    Writing,
    /// What is in memory can no longer be committed. The last commit stays whole.
    Failed(Error),
}

pub struct Disk {
    /// The last commit's root, but with the present counts.
    root: Root,
    digest: Digest,
    state: State,
    tree: Tree,
    cache: Cache,
    stream: Stream,
    arrivals: Arrivals,
    /// The commit that is under way.
    commit: Option<Box<Commit>>,
    /// Whether anything has changed since the last commit.
    changed: bool,
    /// Whether the last commit has left its root's second copy to a later sync.
    has_unsynced_copy: bool,
    /// The tree's count of edits when the change under way began.
    edits_at_begin: u64,
    log: Log,
    /// Whether it commits only when asked to.
    defers_commits: bool,
    shrinking: Shrinking,
}

impl Disk {
    pub fn read_only(
        device: Box<dyn BlockDevice>,
        keys: KeySource,
        root: Root,
        digest: Digest,
        cache_bytes: usize,
    ) -> Self {
        let node_limit = (cache_bytes / CACHE_BYTES_PER_NODE).max(MIN_NODES);
        Self {
            tree: Tree::new(Blocks::new(device, keys), root.tree, node_limit),
            cache: Cache::new(cache_bytes / 4 * 3 / BLOCK_SIZE),
            root,
            digest,
            state: State::ReadOnly,
            stream: Stream::default(),
            arrivals: Arrivals::default(),
            commit: None,
            changed: false,
            has_unsynced_copy: false,
            edits_at_begin: 0,
            log: Log::off(),
            defers_commits: false,
            shrinking: Shrinking::From(0),
        }
    }

    /// An empty image or volume, with a digest of zeros. Nothing is written until the first change.
    pub fn create(
        device: Box<dyn BlockDevice>,
        role: Role,
        keys: &mut Keys,
        mut source: KeySource,
        cache_bytes: usize,
    ) -> Result<Self> {
        let root = Root::empty(role, keys, &mut source)?;
        let block = root.encode(&mut source);
        Self::read_only(device, source, root, Digest::default(), cache_bytes).into_writable(block, &[])
    }

    /// Allows changes. `root` is the stored form of its root, and `stored` is what the root blocks hold.
    pub fn into_writable(mut self, root: RootBlock, stored: &[RootBlock]) -> Result<Self> {
        self.load_space()?;
        let first = self.root.home().first;
        let missing = (first..first + 2).filter(|home| stored.get(*home as usize) != Some(&root)).collect();
        let is_newer = |block: &RootBlock| block.generation() > self.root.generation && block.is_whole();
        let unfinished = stored.iter().position(is_newer).map(|home| home as u64);
        // Otherwise an opener could not tell that the next commit has not finished.
        self.blocks().written = Root::lacks_second_copy(self.root.generation + 1, stored).then(Vec::new);
        self.state = State::Opened { root, missing, unfinished, synced: false };
        Ok(self)
    }

    /// Commits the changes in the log of a run that was killed, unless the last commit `is_pinned`, and logs all later
    /// ones.
    pub fn start_logging(mut self, is_pinned: bool) -> Result<Self> {
        if let Some(start) = self.find_log()? {
            if is_pinned {
                return Err(CHANGED_SINCE_PINNED);
            }
            // A commit half-way would end the log there.
            self.defers_commits = true;
            self.recover(start)?;
            self.defers_commits = false;
        }
        self.log.is_on = self.blocks().device.log().is_some();
        Ok(self)
    }

    /// For a read-only volume: applies the changes in its log, in memory.
    pub fn apply_log(&mut self) -> Result<()> {
        self.find_log()?.map_or(Ok(()), |start| self.replay(start, usize::MAX))
    }

    pub fn defer_commits(&mut self) {
        (self.defers_commits, self.log.is_on) = (true, false);
    }

    pub fn skip_damage(&mut self) {
        self.tree.pager.skipped = Some(0);
    }

    /// The digest of the last commit.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The length, in blocks, to which the file could be cut.
    pub fn end_of_use(&self) -> u64 {
        self.tree.pager.blocks.space.end_of_use()
    }

    fn blocks(&mut self) -> &mut Blocks {
        &mut self.tree.pager.blocks
    }
}

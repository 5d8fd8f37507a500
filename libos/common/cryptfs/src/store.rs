//! What lies under POSIX's rules: a place for inodes, directory entries and blocks, with no rules of its own.

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use crate::{
    Attr, BLOCK_SIZE, Block, CacheView, DirectSink, Ino, Kind, NewNode, Obstacle, ROOT, Remainder, Result, Seek,
    StatFs, Timestamp, Wait,
};

pub const BLOCK: u64 = BLOCK_SIZE as u64;
/// The most bytes that one change writes.
pub const MAX_WRITE: usize = 64 * BLOCK_SIZE;
pub static ZEROS: Block = [0; BLOCK_SIZE];
/// Every block of a file.
pub const ALL_BLOCKS: Range<u64> = 0..1 << 51;
pub const ALL_BYTES: Range<u64> = 0..ALL_BLOCKS.end * BLOCK;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    pub attr: Attr,
    /// For a directory, its `..`.
    pub parent: Ino,
}

impl Inode {
    /// A file with one name and no contents.
    pub fn new(ino: Ino, parent: Ino, node: &NewNode, now: Timestamp) -> Self {
        let is_dir = node.kind == Kind::Directory;
        let attr = Attr {
            ino,
            kind: node.kind,
            perm: node.perm & 0o7777,
            uid: node.uid,
            gid: node.gid,
            nlink: if is_dir { 2 } else { 1 },
            rdev: node.rdev,
            size: if is_dir { BLOCK } else { 0 },
            sectors: 0,
            atime: now,
            mtime: now,
            ctime: now,
        };
        Self { attr, parent }
    }

    pub fn root(perm: u16, now: Timestamp) -> Self {
        Self::new(ROOT, ROOT, &NewNode::new(Kind::Directory, perm), now)
    }

    /// Records a change of contents.
    pub fn touch(&mut self, now: Timestamp) {
        self.attr.mtime = now;
        self.attr.ctime = now;
    }

    pub fn add_blocks(&mut self, blocks: u64) {
        self.attr.sectors = self.attr.sectors.saturating_add(blocks * (BLOCK / 512));
    }

    pub fn remove_blocks(&mut self, blocks: u64) {
        self.attr.sectors = self.attr.sectors.saturating_sub(blocks * (BLOCK / 512));
    }

    pub fn link(&self) -> Link {
        Link { ino: self.attr.ino, kind: self.attr.kind }
    }
}

/// What a name in a directory refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub ino: Ino,
    pub kind: Kind,
}

/// Takes an entry's position, name and link, and says whether to go on.
pub type EntryVisitor<'a> = &'a mut dyn FnMut(u64, &[u8], Link) -> bool;

/// What a change may need room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Nothing new: such a change goes through on a full store.
    Nothing,
    /// Another inode or name.
    Name,
    /// These bytes of a file.
    Data { ino: Ino, offset: u64, len: usize },
    /// An extended attribute whose value has this many bytes.
    Xattr(usize),
}

/// Every method that alters the store is called between `begin` and `end`, on inodes that `make_writable` has seen.
pub trait Store: Send {
    /// Starts or ends [`FileSystem::avoid_waits`](crate::FileSystem::avoid_waits). A `begin` that succeeds ends it too.
    fn avoid_waits(&mut self, _avoid: bool) {}
    fn take_obstacle(&mut self) -> Option<Obstacle> {
        None
    }
    /// While waits are avoided: gives up unless a change to these bytes of a file finds what it needs in memory.
    fn preload(&mut self, _inode: &Inode, _bytes: Range<u64>) -> Result<()> {
        Ok(())
    }

    fn inode(&mut self, ino: Ino) -> Result<Option<Inode>>;
    fn put_inode(&mut self, inode: &Inode) -> Result<()>;
    /// Stores an inode, under a number that is new to this store.
    fn add_inode(&mut self, inode: &mut Inode) -> Result<()>;
    /// Removes an inode with all that it holds. It need not be writable.
    fn remove_inode(&mut self, ino: Ino) -> Result<()>;
    /// Notes whether an inode is kept only because it is open, so that a crash does not leak it.
    fn set_orphan(&mut self, _ino: Ino, _orphan: bool) -> Result<()> {
        Ok(())
    }

    fn entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Link>>;
    /// Adds, replaces or removes a name. A name keeps its position for as long as it exists.
    fn set_entry(&mut self, dir: Ino, name: &[u8], link: Option<Link>) -> Result<()>;
    /// Visits the entries whose positions, all below 2^62, are `from` or more, in order.
    fn entries(&mut self, dir: Ino, from: u64, visit: EntryVisitor) -> Result<()>;

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Adds, replaces or removes an extended attribute.
    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()>;
    fn xattr_names(&mut self, ino: Ino, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()>;

    /// Fills the buffer or the sink, with zeros for holes. A store does not look at the file's size.
    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<()>;
    /// The same, as [`FileSystem::start_read`](crate::FileSystem::start_read) does it.
    fn start_read(
        &mut self,
        file: &Attr,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        _view: Option<&Arc<CacheView>>,
    ) -> Result<Option<Remainder>> {
        self.read(file.ino, offset, buffer, direct).map(|()| None)
    }
    /// Writes at most [`MAX_WRITE`] bytes, and returns how many holes it filled.
    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<u64>;
    /// Writes zeros to as many whole blocks as `write` may, and returns how many holes it filled.
    fn zero(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        blocks.map(|block| self.write(ino, block * BLOCK, &ZEROS)).sum()
    }
    /// Turns blocks into holes, and returns how many held data.
    fn discard(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64>;
    /// The first of these blocks that holds data, or that is a hole.
    fn find_block(&mut self, ino: Ino, blocks: Range<u64>, target: Seek) -> Result<Option<u64>>;

    fn check_writable(&mut self, _ino: Ino) -> Result<()> {
        Ok(())
    }
    /// Readies an inode for a change after which only its first `keep` bytes matter. Only `sectors` may differ after.
    fn make_writable(&mut self, inode: &mut Inode, _keep: u64) -> Result<()> {
        self.check_writable(inode.attr.ino)
    }
    /// Starts a change, which a crash keeps or loses as a whole. A lack of space is reported here and no later.
    fn begin(&mut self, need: Need) -> Result<()>;
    /// Ends it. From then on a change that succeeded survives the death of the process, if the store keeps anything.
    fn end(&mut self, _succeeded: bool) -> Result<()> {
        Ok(())
    }

    fn is_in_image(&mut self, _ino: Ino) -> Result<bool> {
        Ok(false)
    }

    fn statfs(&mut self) -> Result<StatFs>;
    /// Makes the changes since the store was opened durable.
    fn sync(&mut self) -> Result<()>;
    /// As [`FileSystem::start_sync`](crate::FileSystem::start_sync).
    fn start_sync(&mut self) -> Result<Option<Wait>> {
        Ok(None)
    }
    fn continue_sync(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        waited.map(|()| None)
    }
    /// Makes what the store held when it was opened durable.
    fn sync_inherited(&mut self) -> Result<()> {
        Ok(())
    }
    /// As [`FileSystem::maintain`](crate::FileSystem::maintain).
    fn maintain(&mut self) -> Result<bool> {
        Ok(false)
    }
    /// As [`FileSystem::close`](crate::FileSystem::close).
    fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// Runs `steps` as one change.
    fn change<T>(&mut self, need: Need, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin(need)?;
        let result = steps(self);
        self.end(result.is_ok()).and(result)
    }
}

/// The part of a transfer that falls in one block.
pub struct Piece {
    pub block: u64,
    pub in_block: Range<usize>,
    pub in_buffer: Range<usize>,
}

/// Splits `len` bytes from `offset` at block boundaries.
pub fn pieces(offset: u64, len: usize) -> impl Iterator<Item = Piece> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let position = offset + done as u64;
        let start = (position % BLOCK) as usize;
        let count = (BLOCK_SIZE - start).min(len - done);
        let piece = Piece { block: position / BLOCK, in_block: start..start + count, in_buffer: done..done + count };
        done += count;
        (count > 0).then_some(piece)
    })
}

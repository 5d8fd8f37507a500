//! A file system in memory: the kernel's tmpfs, and the model that the volume is tested against.

use alloc::{boxed::Box, collections::BTreeMap, vec, vec::Vec};
use core::ops::Range;

use crate::Errno::ENOSPC;
use crate::posix::{NOT_FOUND, Posix};
use crate::store::{BLOCK, EntryVisitor, Inode, Link, Need, Store, ZEROS, pieces};
use crate::{BLOCK_SIZE, Clock, DirectSink, Ino, ROOT, Result, Seek, StatFs};

/// What `statfs` reports as the size when there is no limit: 1 EiB.
const UNLIMITED_BLOCKS: u64 = 1 << 48;
/// Inodes and names take memory too, so the limit allows this many of them for each block.
const RECORDS_PER_BLOCK: u64 = 4;

pub type MemoryFs = Posix<MemoryStore>;

impl MemoryFs {
    /// An empty file system whose root has mode 1777, and whose files hold at most `limit` bytes.
    pub fn new(clock: Box<dyn Clock>, limit: Option<u64>) -> Self {
        let store = MemoryStore {
            nodes: BTreeMap::from([(ROOT, Node::new(Inode::root(0o1777, clock.now())))]),
            next_ino: ROOT + 1,
            names: 0,
            blocks: 0,
            max_blocks: limit.map_or(UNLIMITED_BLOCKS, |bytes| bytes.div_ceil(BLOCK).min(UNLIMITED_BLOCKS)),
        };
        Self::over(store, clock)
    }
}

pub struct MemoryStore {
    nodes: BTreeMap<Ino, Box<Node>>,
    next_ino: Ino,
    names: u64,
    blocks: u64,
    max_blocks: u64,
}

struct Node {
    inode: Inode,
    blocks: BTreeMap<u64, Box<[u8]>>,
    positions: BTreeMap<Vec<u8>, u64>,
    entries: BTreeMap<u64, (Vec<u8>, Link)>,
    next_position: u64,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Node {
    fn new(inode: Inode) -> Box<Self> {
        let (blocks, positions, entries, xattrs) = Default::default();
        Box::new(Self { inode, blocks, positions, entries, next_position: 0, xattrs })
    }
}

impl MemoryStore {
    fn node(&mut self, ino: Ino) -> Result<&mut Node> {
        self.nodes.get_mut(&ino).map(Box::as_mut).ok_or(NOT_FOUND)
    }

    /// How many more files fit, each with one name.
    fn free_files(&self) -> u64 {
        (self.max_blocks * RECORDS_PER_BLOCK).saturating_sub(self.nodes.len() as u64 + self.names) / 2
    }
}

impl Store for MemoryStore {
    fn inode(&mut self, ino: Ino) -> Result<Option<Inode>> {
        Ok(self.nodes.get(&ino).map(|node| node.inode))
    }

    fn put_inode(&mut self, inode: &Inode) -> Result<()> {
        self.node(inode.attr.ino)?.inode = *inode;
        Ok(())
    }

    fn add_inode(&mut self, inode: &mut Inode) -> Result<()> {
        inode.attr.ino = self.next_ino;
        self.next_ino += 1;
        self.nodes.insert(inode.attr.ino, Node::new(*inode));
        Ok(())
    }

    fn remove_inode(&mut self, ino: Ino) -> Result<()> {
        self.blocks -= self.nodes.remove(&ino).ok_or(NOT_FOUND)?.blocks.len() as u64;
        Ok(())
    }

    fn entry(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Link>> {
        let dir = self.node(dir)?;
        Ok(dir.positions.get(name).map(|position| dir.entries[position].1))
    }

    fn set_entry(&mut self, dir: Ino, name: &[u8], link: Option<Link>) -> Result<()> {
        let dir = self.node(dir)?;
        match (dir.positions.get(name).copied(), link) {
            (Some(position), Some(link)) => {
                dir.entries.insert(position, (name.to_vec(), link));
            }
            (Some(position), None) => {
                dir.positions.remove(name);
                dir.entries.remove(&position);
                self.names -= 1;
            }
            (None, Some(link)) => {
                dir.positions.insert(name.to_vec(), dir.next_position);
                dir.entries.insert(dir.next_position, (name.to_vec(), link));
                dir.next_position += 1;
                self.names += 1;
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn entries(&mut self, dir: Ino, from: u64, visit: EntryVisitor) -> Result<()> {
        self.node(dir)?.entries.range(from..).all(|(position, (name, link))| visit(*position, name, *link));
        Ok(())
    }

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.node(ino)?.xattrs.get(name).cloned())
    }

    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        let xattrs = &mut self.node(ino)?.xattrs;
        match value {
            Some(value) => xattrs.insert(name.to_vec(), value.to_vec()),
            None => xattrs.remove(name),
        };
        if xattrs.is_empty() {
            // An empty map keeps its first node.
            *xattrs = BTreeMap::new();
        }
        Ok(())
    }

    fn xattr_names(&mut self, ino: Ino, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.node(ino)?.xattrs.keys().all(|name| visit(name));
        Ok(())
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<()> {
        let node = self.node(ino)?;
        for piece in pieces(offset, buffer.len()) {
            let block = node.blocks.get(&piece.block).map_or(&ZEROS[..], |block| block);
            direct.pass(&block[piece.in_block], &mut buffer[piece.in_buffer]);
        }
        Ok(())
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<u64> {
        let blocks = &mut self.node(ino)?.blocks;
        let before = blocks.len();
        for piece in pieces(offset, data.len()) {
            let block = blocks.entry(piece.block).or_insert_with(|| vec![0; BLOCK_SIZE].into());
            block[piece.in_block].copy_from_slice(&data[piece.in_buffer]);
        }
        let added = (blocks.len() - before) as u64;
        self.blocks += added;
        Ok(added)
    }

    fn discard(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        let removed = self.node(ino)?.blocks.extract_if(blocks, |_, _| true).count() as u64;
        self.blocks -= removed;
        Ok(removed)
    }

    fn find_block(&mut self, ino: Ino, blocks: Range<u64>, target: Seek) -> Result<Option<u64>> {
        let mut present = self.node(ino)?.blocks.range(blocks.clone()).map(|(block, _)| *block);
        Ok(match target {
            Seek::Data => present.next(),
            Seek::Hole => blocks.into_iter().find(|block| present.next() != Some(*block)),
        })
    }

    fn begin(&mut self, need: Need) -> Result<()> {
        let free_blocks = self.max_blocks.saturating_sub(self.blocks);
        let fits = match need {
            Need::Nothing | Need::Xattr(_) => true,
            // A symbolic link takes a block after this check, so the limit can be passed by one.
            Need::Name => self.free_files() > 0 && self.blocks <= self.max_blocks,
            Need::Data { len, .. } if len as u64 / BLOCK + 2 <= free_blocks => true,
            Need::Data { ino, offset, len } => {
                let blocks = &self.node(ino)?.blocks;
                pieces(offset, len).filter(|piece| !blocks.contains_key(&piece.block)).count() as u64 <= free_blocks
            }
        };
        if fits { Ok(()) } else { Err(ENOSPC.because("the in-memory file system has reached its size limit")) }
    }

    fn statfs(&mut self) -> Result<StatFs> {
        Ok(StatFs {
            blocks: self.max_blocks,
            free_blocks: self.max_blocks.saturating_sub(self.blocks),
            files: self.nodes.len() as u64 + self.free_files(),
            free_files: self.free_files(),
            read_only: false,
        })
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

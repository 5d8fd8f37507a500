//! The contents of files.
//!
//! A whole block that is not cached is encrypted straight from, or decrypted in, the caller's buffer. Any other goes
//! through the cache. A dirty page has a null pointer in the tree, so the tree alone knows where holes are,
//! and writing the page out later needs exactly one block. No node is stored while it holds a null pointer.

use core::ops::Range;

use super::Disk;
use super::blocks::Blocks;
use super::cache::PageKey;
use super::codec::Reader;
use super::crypto::Pointer;
use super::items::{Item, index_of};
use super::log::Step;
use crate::store::{BLOCK, pieces};
use crate::{BLOCK_SIZE, Ino, Result, Seek};

/// Frees the block to which a block item points.
pub fn release(blocks: &mut Blocks, item: &[u8]) {
    if let Ok(pointer) = Pointer::decode(&mut Reader(item)) {
        blocks.space.release(pointer.address);
    }
}

impl Disk {
    pub(super) fn pointer(&mut self, (ino, block): PageKey) -> Result<Option<Pointer>> {
        self.tree.get(Item::Block.key(ino, block))?.map(|item| Pointer::decode(&mut Reader(item))).transpose()
    }

    /// Points a block of a file elsewhere, frees what it pointed to, and says whether it was a hole.
    pub(super) fn set_pointer(&mut self, (ino, block): PageKey, pointer: &Pointer) -> Result<bool> {
        let mut was_hole = true;
        self.tree.put(Item::Block.key(ino, block), &pointer.encode(), &mut |blocks, _, old| {
            release(blocks, old);
            was_hole = false;
        })?;
        Ok(was_hole)
    }

    /// Puts a whole block, or else an unwritten one, in a new place. Returns its pointer, and whether it was a hole.
    pub(super) fn store_block(&mut self, key: PageKey, contents: Option<&[u8]>) -> Result<(Pointer, bool)> {
        let pointer = match contents {
            Some(contents) => self.blocks().write(contents)?,
            None => Pointer::unwritten(self.blocks().allocate()?),
        };
        let was_hole = self.set_pointer(key, &pointer).inspect_err(|_| self.blocks().space.release(pointer.address))?;
        Ok((pointer, was_hole))
    }

    /// The same as a step of a change.
    fn replace_block(&mut self, key: PageKey, contents: Option<&[u8]>) -> Result<bool> {
        let (pointer, was_hole) = self.store_block(key, contents)?;
        self.log_block(key, pointer);
        Ok(was_hole)
    }

    pub(super) fn load_page(&mut self, key: PageKey, pointer: Option<Pointer>, may_grow: bool) -> Result<()> {
        let page = self.cache.insert(key, may_grow);
        let Some(pointer) = pointer else {
            page.fill(0);
            return Ok(());
        };
        self.tree.pager.blocks.read(&pointer, page).inspect_err(|_| self.cache.discard(key.0, key.1..key.1 + 1))
    }

    /// Loads the pointers to these bytes, and the blocks that they share with other bytes.
    pub(super) fn preload_data(&mut self, ino: Ino, bytes: Range<u64>) -> Result<()> {
        self.tree.preload(Item::Block.keys(ino, bytes.start / BLOCK..bytes.end.div_ceil(BLOCK)))?;
        for edge in [bytes.start, bytes.end] {
            let key = (ino, edge / BLOCK);
            if edge % BLOCK != 0
                && !self.is_cached(key)
                && let Some(pointer) = self.pointer(key)?
            {
                self.load_page(key, Some(pointer), false)?;
            }
        }
        Ok(())
    }

    fn is_cached(&mut self, key: PageKey) -> bool {
        self.cache.contains(key) || (self.admit_arrivals() && self.cache.contains(key))
    }

    pub(super) fn write_data(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<u64> {
        let mut holes_filled = 0;
        for piece in pieces(offset, data.len()) {
            let (key, source) = ((ino, piece.block), &data[piece.in_buffer]);
            holes_filled += u64::from(match source.len() == BLOCK_SIZE && !self.cache.contains(key) {
                true => self.replace_block(key, Some(source))?,
                false => self.write_page(key, piece.in_block.start, source)?,
            });
        }
        Ok(holes_filled)
    }

    /// Writes within one block, through the cache, and says whether it was a hole.
    pub(super) fn write_page(&mut self, key: PageKey, start: usize, bytes: &[u8]) -> Result<bool> {
        let is_cached = self.is_cached(key);
        if !is_cached {
            let pointer = if bytes.len() == BLOCK_SIZE { None } else { self.pointer(key)? };
            self.load_page(key, pointer, false)?;
        }
        let is_dirty = is_cached && self.cache.dirty.contains(&key);
        let was_hole = !is_dirty && self.set_pointer(key, &Pointer::NONE)?;
        self.cache.modify(key).expect("the page is cached")[start..][..bytes.len()].copy_from_slice(bytes);
        self.log.note(Step::Write { ino: key.0, block: key.1, start, bytes });
        Ok(was_hole)
    }

    pub(super) fn zero_data(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        let mut holes_filled = 0;
        for block in blocks {
            holes_filled += u64::from(self.replace_block((ino, block), None)?);
            self.cache.discard(ino, block..block + 1);
        }
        Ok(holes_filled)
    }

    pub(super) fn write_dirty_pages(&mut self) -> Result<()> {
        self.write_first_dirty_pages(usize::MAX)
    }

    pub(super) fn write_first_dirty_pages(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let Some(&key) = self.cache.dirty.first() else { break };
            let pointer = self.tree.pager.blocks.write(self.cache.get(key).expect("a dirty page is cached"))?;
            self.set_pointer(key, &pointer)?;
            self.cache.mark_clean(key);
        }
        Ok(())
    }

    pub(super) fn discard_data(&mut self, ino: Ino, blocks: Range<u64>) -> Result<u64> {
        let mut count = 0;
        self.tree.remove(Item::Block.keys(ino, blocks.clone()), &mut |blocks, _, item| {
            release(blocks, item);
            count += 1;
        })?;
        self.cache.discard(ino, blocks.clone());
        self.log.note(Step::Discard(ino, blocks));
        Ok(count)
    }

    pub(super) fn find_data_block(&mut self, ino: Ino, blocks: Range<u64>, target: Seek) -> Result<Option<u64>> {
        let mut first_data = None;
        let mut first_hole = blocks.start;
        self.tree.scan(Item::Block.keys(ino, blocks.clone()), &mut |_, key, _| {
            first_data.get_or_insert(index_of(key));
            let adjoins = index_of(key) == first_hole;
            first_hole += u64::from(adjoins);
            Ok(adjoins && target == Seek::Hole)
        })?;
        Ok(if target == Seek::Data { first_data } else { Some(first_hole) }.filter(|block| blocks.contains(block)))
    }
}

//! The stored map. It cannot allocate from itself, so each of its blocks has two fixed homes at the start of a group,
//! and a commit writes the one not in use.

use alloc::{collections::BTreeSet, vec, vec::Vec};

use super::{GROUP_BLOCKS, GROUP_WORDS, Space, WORD_BLOCKS};
use crate::disk::Disk;
use crate::disk::blocks::Blocks;
use crate::disk::codec::{MALFORMED, Reader};
use crate::disk::crypto::Pointer;
use crate::disk::items::pointer_in;
use crate::disk::tree::ItemKey;
use crate::{BLOCK_SIZE, Result};

const GROUPS_PER_INDEX: usize = BLOCK_SIZE / Pointer::SIZE;
const BITMAP_HOME: u64 = 4;
const INDEX_HOME: u64 = 6;

pub fn map_indexes(size: u64) -> usize {
    (size.div_ceil(GROUP_BLOCKS) as usize).div_ceil(GROUPS_PER_INDEX)
}

/// The stored map of one commit.
#[derive(Clone, Default)]
pub struct Map {
    pub indexes: Vec<Pointer>,
    bitmaps: Vec<Pointer>,
}

impl Disk {
    /// Reads the map. The tree says the same at greater cost, so a damaged map is made again from that.
    pub(in crate::disk) fn load_space(&mut self) -> Result<()> {
        if !self.root.size.is_multiple_of(WORD_BLOCKS) {
            return Err(MALFORMED);
        }
        if self.tree.pager.blocks.load_map(self.root.size, &self.root.map, &self.root.map_changes).is_ok() {
            return Ok(());
        }
        let mut space = Space::default();
        space.grow(self.root.size);
        let mut take = |address| if space.take(address) { Ok(true) } else { Err(MALFORMED) };
        let mut walked = Ok(true);
        self.tree.walk_nodes(&mut |address, read| walked = walked.and(read).and_then(|()| take(address)));
        walked?;
        self.tree.scan(0..ItemKey::MAX, &mut |_, key, value| {
            pointer_in(key, value)?.map_or(Ok(true), |(_, pointer)| take(pointer.address))
        })?;
        space.committed.clone_from(&space.used);
        space.was_rebuilt = true;
        self.blocks().space = space;
        Ok(())
    }
}

/// Of the two homes from `first`, the one that `committed` does not use.
fn other_home(first: u64, committed: &Pointer) -> u64 {
    first + u64::from(committed.address == first)
}

impl Blocks {
    fn load_map(&mut self, size: u64, indexes: &[Pointer], changes: &[u32]) -> Result<()> {
        let groups = size.div_ceil(GROUP_BLOCKS) as usize;
        let mut block = vec![0; BLOCK_SIZE];
        let mut bitmaps = Vec::new();
        for index in indexes {
            self.read(index, &mut block)?;
            let mut reader = Reader(&block);
            for _ in 0..GROUPS_PER_INDEX.min(groups - bitmaps.len()) {
                bitmaps.push(Pointer::decode(&mut reader)?);
            }
        }
        let mut used = Vec::new();
        for batch in bitmaps.chunks(crate::MAX_TRANSFER) {
            self.prefetch(batch.iter().copied());
            for bitmap in batch {
                self.read(bitmap, &mut block)?;
                if block[0] != u8::MAX {
                    return Err(MALFORMED);
                }
                used.extend(block.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)));
            }
        }
        used.truncate((size / WORD_BLOCKS) as usize);
        let (changed, map) = (vec![false; groups], Map { indexes: indexes.to_vec(), bitmaps });
        let mut space = Space { used, changed, map, changes: Some(BTreeSet::new()), ..Space::default() };
        changes.iter().for_each(|&address| space.flip(address.into()));
        space.free = space.used.iter().map(|word| u64::from(word.count_zeros())).sum();
        space.committed.clone_from(&space.used);
        self.space = space;
        Ok(())
    }

    /// Writes the bitmaps that changed, and their index blocks. The last commit's map stays whole.
    pub fn write_map(&mut self) -> Result<Map> {
        let mut map = self.space.map.clone();
        map.bitmaps.resize(self.space.changed.len(), Pointer::NONE);
        map.indexes.resize(map_indexes(self.space.size()), Pointer::NONE);
        let mut block = Vec::with_capacity(BLOCK_SIZE);
        for (number, (index, bitmaps)) in
            map.indexes.iter_mut().zip(map.bitmaps.chunks_mut(GROUPS_PER_INDEX)).enumerate()
        {
            let first_group = number * GROUPS_PER_INDEX;
            if !self.space.changed[first_group..][..bitmaps.len()].contains(&true) {
                continue;
            }
            for (group, bitmap) in (first_group..).zip(bitmaps.iter_mut()) {
                if self.space.changed[group] {
                    let words = self.space.used[group * GROUP_WORDS..].iter().take(GROUP_WORDS);
                    fill(&mut block, words.map(|word| word.to_le_bytes()));
                    *bitmap = self.write_at(other_home(group as u64 * GROUP_BLOCKS + BITMAP_HOME, bitmap), &block)?;
                }
            }
            fill(&mut block, bitmaps.iter().map(Pointer::encode));
            *index = self.write_at(other_home(first_group as u64 * GROUP_BLOCKS + INDEX_HOME, index), &block)?;
        }
        Ok(map)
    }
}

fn fill<const N: usize>(block: &mut Vec<u8>, fields: impl Iterator<Item = [u8; N]>) {
    block.clear();
    block.extend(fields.flatten());
    block.resize(BLOCK_SIZE, 0);
}

#[test]
fn a_map_of_several_index_blocks_survives_an_unfinished_commit() {
    use super::{FIXED_BLOCKS, is_fixed};
    use crate::disk::crypto::KeySource;
    use crate::disk::fuzzing::MemoryFile;

    let mut blocks = Blocks::new(MemoryFile::device(), KeySource::Convergent([0; 32].into()));
    let size = (GROUPS_PER_INDEX as u64 + 1) * GROUP_BLOCKS + WORD_BLOCKS;
    blocks.space.grow(size);
    let mut committed = Vec::new();
    for (round, group) in [0, GROUPS_PER_INDEX + 1, 1, GROUPS_PER_INDEX, 0].into_iter().enumerate() {
        blocks.space.cursor = group * GROUP_WORDS;
        let address = blocks.space.allocate().unwrap();
        let map = blocks.write_map().unwrap();
        blocks.flush().unwrap();
        if round < 4 {
            blocks.space.commit(Some(map), false);
            committed.push(address);
        }
    }
    let indexes = blocks.space.map.indexes.clone();
    blocks.load_map(size, &indexes, &[]).unwrap();
    committed.sort();
    assert!((0..size).filter(|address| !is_fixed(*address) && blocks.space.is_used(*address)).eq(committed));
    assert_eq!(blocks.space.free, size - (GROUPS_PER_INDEX as u64 + 2) * FIXED_BLOCKS - 4);
}

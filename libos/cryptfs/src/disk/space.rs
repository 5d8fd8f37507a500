//! Which blocks are in use: one bitmap for each group of 32,768 blocks.
//!
//! A block is handed out only if neither the last commit nor the present state uses it. The map cannot allocate from
//! itself, so each of its blocks has two fixed homes at the start of a group, and a commit writes the one not in use.

use alloc::{vec, vec::Vec};

use super::blocks::Blocks;
use super::codec::{MALFORMED, Reader};
use super::crypto::Pointer;
use crate::{BLOCK_SIZE, Result};

/// A file holds at most 1 TiB.
pub const MAX_BLOCKS: u64 = 1 << 28;
/// A file's size is a multiple of this, so each word of a bitmap is wholly inside it or outside.
pub const WORD_BLOCKS: u64 = 64;
const GROUP_WORDS: usize = BLOCK_SIZE / 8;
const GROUP_BLOCKS: u64 = GROUP_WORDS as u64 * WORD_BLOCKS;
const GROUPS_PER_INDEX: usize = BLOCK_SIZE / Pointer::SIZE;
/// A group starts with room for four roots, two bitmaps and two index blocks.
const FIXED_BLOCKS: u64 = 8;
const BITMAP_HOME: u64 = 4;
const INDEX_HOME: u64 = 6;

pub fn map_indexes(size: u64) -> usize {
    (size.div_ceil(GROUP_BLOCKS) as usize).div_ceil(GROUPS_PER_INDEX)
}

pub fn is_fixed(address: u64) -> bool {
    address % GROUP_BLOCKS < FIXED_BLOCKS
}

/// The stored map of one commit.
#[derive(Clone, Default)]
pub struct Map {
    pub indexes: Vec<Pointer>,
    bitmaps: Vec<Pointer>,
}

#[derive(Default)]
pub struct Space {
    used: Vec<u64>,
    committed: Vec<u64>,
    /// For each group, whether its bitmap has to be written.
    changed: Vec<bool>,
    map: Map,
    /// The word at which the search goes on, so that blocks written together lie together.
    cursor: usize,
    /// How many blocks can be handed out now.
    pub free: u64,
    /// How many more can be after the next commit.
    pub pinned: u64,
}

impl Space {
    pub fn size(&self) -> u64 {
        self.used.len() as u64 * WORD_BLOCKS
    }

    pub fn grow(&mut self, size: u64) {
        while self.size() < size {
            let starts_group = self.used.len().is_multiple_of(GROUP_WORDS);
            let word: u64 = if starts_group { (1 << FIXED_BLOCKS) - 1 } else { 0 };
            self.changed.extend(starts_group.then_some(true));
            self.used.push(word);
            self.committed.push(word);
            self.free += u64::from(word.count_zeros());
        }
    }

    pub fn allocate(&mut self) -> Option<u64> {
        let busy = |word: usize| self.used[word] | self.committed[word];
        let word = (self.cursor..self.used.len()).chain(0..self.cursor).find(|word| busy(*word) != u64::MAX)?;
        let bit = busy(word).trailing_ones();
        self.used[word] |= 1 << bit;
        self.changed[word / GROUP_WORDS] = true;
        self.cursor = word;
        self.free -= 1;
        Some(word as u64 * WORD_BLOCKS + u64::from(bit))
    }

    pub fn is_used(&self, address: u64) -> bool {
        self.used.get((address / WORD_BLOCKS) as usize).is_some_and(|word| word >> (address % WORD_BLOCKS) & 1 != 0)
    }

    pub fn release(&mut self, address: u64) {
        if is_fixed(address) || !self.is_used(address) {
            return;
        }
        let (word, mask) = ((address / WORD_BLOCKS) as usize, 1 << (address % WORD_BLOCKS));
        self.used[word] &= !mask;
        self.changed[word / GROUP_WORDS] = true;
        if self.committed[word] & mask == 0 {
            self.free += 1;
        } else {
            self.pinned += 1;
        }
    }

    /// The length to which the file could be cut without losing a block in use.
    pub fn end_of_use(&self) -> u64 {
        (0..self.size()).rfind(|address| self.is_used(*address)).map_or(0, |last| last + 1)
    }

    /// Takes note that the present state, with this map, is durable.
    pub fn commit(&mut self, map: Map) {
        let groups = self.committed.chunks_mut(GROUP_WORDS).zip(self.used.chunks(GROUP_WORDS));
        for ((committed, used), changed) in groups.zip(&mut self.changed) {
            if core::mem::take(changed) {
                committed.copy_from_slice(used);
            }
        }
        self.free += core::mem::take(&mut self.pinned);
        self.map = map;
    }
}

/// Of the two homes from `first`, the one that `committed` does not use.
fn other_home(first: u64, committed: &Pointer) -> u64 {
    first + u64::from(committed.address == first)
}

impl Blocks {
    pub fn load_map(&mut self, size: u64, indexes: &[Pointer]) -> Result<()> {
        if !size.is_multiple_of(WORD_BLOCKS) {
            return Err(MALFORMED);
        }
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
        self.space = Space {
            free: used.iter().map(|word| u64::from(word.count_zeros())).sum(),
            committed: used.clone(),
            used,
            changed: vec![false; groups],
            map: Map { indexes: indexes.to_vec(), bitmaps },
            ..Space::default()
        };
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
    use super::crypto::KeySource;
    use super::fuzzing::MemoryFile;

    let mut blocks = Blocks::new(MemoryFile::device(), KeySource::Convergent([0; 32]));
    let size = (GROUPS_PER_INDEX as u64 + 1) * GROUP_BLOCKS + WORD_BLOCKS;
    blocks.space.grow(size);
    let mut committed = Vec::new();
    for (round, group) in [0, GROUPS_PER_INDEX + 1, 1, GROUPS_PER_INDEX, 0].into_iter().enumerate() {
        blocks.space.cursor = group * GROUP_WORDS;
        let address = blocks.space.allocate().unwrap();
        let map = blocks.write_map().unwrap();
        blocks.flush().unwrap();
        if round < 4 {
            blocks.space.commit(map);
            committed.push(address);
        }
    }
    let indexes = blocks.space.map.indexes.clone();
    blocks.load_map(size, &indexes).unwrap();
    committed.sort();
    assert!((0..size).filter(|address| !is_fixed(*address) && blocks.space.is_used(*address)).eq(committed));
    assert_eq!(blocks.space.free, size - (GROUPS_PER_INDEX as u64 + 2) * FIXED_BLOCKS - 4);
}

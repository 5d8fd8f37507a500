//! Which blocks are in use: one bitmap for each group of 32,768 blocks.
//!
//! A block is handed out only if the present state does not use it, and nothing from which an earlier state may be
//! read: the last commit, the log, or a backup that is under way.

mod map;

use alloc::{collections::BTreeSet, vec::Vec};

pub use self::map::{Map, map_indexes};
use crate::{BLOCK_SIZE, Run};

/// A file holds at most 1 TiB.
pub const MAX_BLOCKS: u64 = 1 << 28;
/// A file's size is a multiple of this, so each word of a bitmap is wholly inside it or outside.
pub const WORD_BLOCKS: u64 = 64;
const GROUP_WORDS: usize = BLOCK_SIZE / 8;
const GROUP_BLOCKS: u64 = GROUP_WORDS as u64 * WORD_BLOCKS;
/// A group starts with room for four roots, two bitmaps and two index blocks.
const FIXED_BLOCKS: u64 = 8;
/// The most changes that a root lists in place of a new map.
const MAX_CHANGES: usize = 256;

pub fn is_fixed(address: u64) -> bool {
    address % GROUP_BLOCKS < FIXED_BLOCKS
}

/// The blocks that a commit overwrites in place, in a file of this size.
pub fn fixed_runs(size: u64) -> impl Iterator<Item = Run> {
    (0..size.min(MAX_BLOCKS)).step_by(GROUP_BLOCKS as usize).map(|first| Run { first, count: FIXED_BLOCKS as u32 })
}

/// The word of a bitmap in which only the fixed blocks are set.
fn fixed_bits(word: usize) -> u64 {
    if word.is_multiple_of(GROUP_WORDS) { (1 << FIXED_BLOCKS) - 1 } else { 0 }
}

/// The word and the bit of an address.
fn place(address: u64) -> (usize, u64) {
    ((address / WORD_BLOCKS) as usize, 1 << (address % WORD_BLOCKS))
}

#[derive(Default)]
pub struct Space {
    used: Vec<u64>,
    /// What must not be overwritten before the next commit.
    committed: Vec<u64>,
    /// For each group, whether its bitmap has to be written.
    changed: Vec<bool>,
    map: Map,
    /// The blocks whose bits differ from those in `map`. Without it, the next commit must write the map.
    changes: Option<BTreeSet<u32>>,
    /// The word at which the search goes on, so that blocks written together lie together.
    cursor: usize,
    /// How many blocks can be handed out now.
    pub free: u64,
    /// How many more can be after the next commit.
    pub pinned: u64,
    /// Whether `committed` also has the blocks of earlier commits, for a reader.
    pub is_held: bool,
    /// Whether the last commit's map is damaged.
    pub was_rebuilt: bool,
}

impl Space {
    pub fn size(&self) -> u64 {
        self.used.len() as u64 * WORD_BLOCKS
    }

    pub fn in_use(&self) -> u64 {
        self.size() - self.free - self.pinned
    }

    pub fn grow(&mut self, size: u64) {
        while self.size() < size {
            self.forget_changes();
            let word = fixed_bits(self.used.len());
            self.changed.extend((word != 0).then_some(true));
            self.used.push(word);
            self.committed.push(word);
            self.free += u64::from(word.count_zeros());
        }
    }

    /// Drops the free blocks at the end, as far as they lie beyond `size`, and says whether there were any.
    pub fn cut(&mut self, size: u64) -> bool {
        let before = self.size();
        while let Some(last) = self.used.len().checked_sub(1)
            && last as u64 * WORD_BLOCKS >= size.max(1)
            && self.used[last] | self.committed[last] == fixed_bits(last)
        {
            self.forget_changes();
            self.used.pop();
            self.committed.pop();
            self.free -= u64::from(fixed_bits(last).count_zeros());
        }
        self.changed.truncate(self.used.len().div_ceil(GROUP_WORDS));
        self.cursor = self.cursor.min(self.used.len());
        self.size() < before
    }

    /// Makes the next blocks come from the start of the file.
    pub fn rewind(&mut self) {
        self.cursor = 0;
    }

    pub fn allocate(&mut self) -> Option<u64> {
        let busy = |word: usize| self.used[word] | self.committed[word];
        let word = (self.cursor..self.used.len()).chain(0..self.cursor).find(|word| busy(*word) != u64::MAX)?;
        let address = word as u64 * WORD_BLOCKS + u64::from(busy(word).trailing_ones());
        self.flip(address);
        self.cursor = word;
        self.free -= 1;
        Some(address)
    }

    fn flip(&mut self, address: u64) {
        let (word, mask) = place(address);
        self.used[word] ^= mask;
        self.changed[word / GROUP_WORDS] = true;
        if let Some(changes) = &mut self.changes
            && !changes.remove(&(address as u32))
        {
            changes.insert(address as u32);
            self.changes.take_if(|changes| changes.len() > MAX_CHANGES);
        }
    }

    /// What a root would have to list, to keep the stored map.
    pub fn changes(&self) -> Option<&BTreeSet<u32>> {
        self.changes.as_ref()
    }

    /// Makes the next commit write the map.
    pub fn forget_changes(&mut self) {
        self.changes = None;
    }

    pub fn is_used(&self, address: u64) -> bool {
        let (word, mask) = place(address);
        self.used.get(word).is_some_and(|word| word & mask != 0)
    }

    /// Marks a chosen block as used. Returns false if it is already, or lies outside the file.
    pub fn take(&mut self, address: u64) -> bool {
        if address >= self.size() || self.is_used(address) {
            return false;
        }
        let (word, mask) = place(address);
        self.flip(address);
        *if self.committed[word] & mask == 0 { &mut self.free } else { &mut self.pinned } -= 1;
        true
    }

    /// Keeps a block of the file, used or not, from being handed out before the next commit.
    pub fn keep(&mut self, address: u64) {
        let (word, mask) = place(address);
        if (self.used[word] | self.committed[word]) & mask == 0 {
            self.free -= 1;
            self.pinned += 1;
        }
        self.committed[word] |= mask;
        self.changed[word / GROUP_WORDS] = true;
    }

    /// Keeps every block, for a reader of a commit that is not known.
    pub fn hold_all(&mut self) {
        self.committed.fill(u64::MAX);
        self.pinned += core::mem::take(&mut self.free);
        self.is_held = true;
    }

    pub fn release(&mut self, address: u64) {
        if is_fixed(address) || !self.is_used(address) {
            return;
        }
        let (word, mask) = place(address);
        self.flip(address);
        if self.committed[word] & mask == 0 {
            self.free += 1;
        } else {
            self.pinned += 1;
        }
    }

    /// The length to which the file could be cut without losing a block in use.
    pub fn end_of_use(&self) -> u64 {
        let last = self.used.iter().rposition(|word| *word != 0);
        last.map_or(0, |word| (word as u64 + 1) * WORD_BLOCKS - u64::from(self.used[word].leading_zeros()))
    }

    /// Takes note that the present state is durable, with a new map or with the changes to the old one. With `hold`, no
    /// block becomes free.
    pub fn commit(&mut self, map: Option<Map>, hold: bool) {
        let groups = self.committed.chunks_mut(GROUP_WORDS).zip(self.used.chunks(GROUP_WORDS));
        for ((committed, used), changed) in groups.zip(&self.changed) {
            if *changed || self.is_held {
                committed.iter_mut().zip(used).for_each(|(old, used)| *old = used | if hold { *old } else { 0 });
            }
        }
        if !hold {
            self.free += core::mem::take(&mut self.pinned);
        }
        self.is_held = hold;
        if let Some(map) = map {
            self.changed.fill(false);
            (self.map, self.changes, self.was_rebuilt) = (map, Some(BTreeSet::new()), false);
        }
    }
}

//! Keeps the device busy ahead of a reader that goes through a file in order.
//!
//! Fetches grow in size and number only as the reader uses them up, so a reader that jumps about wastes little.

use alloc::{collections::VecDeque, vec::Vec};
use core::ops::Range;

use super::Disk;
use super::cache::PageKey;
use super::codec::Reader;
use super::crypto::Pointer;
use super::items::{Item, index_of};
use crate::store::ALL_BLOCKS;
use crate::{Ino, MAX_TRANSFER, Result};

/// The most fetches of data at a time, counting the one that is being read. Nodes use the other buffers.
const MAX_FETCHES: usize = 6;
const MAX_WINDOW: u64 = MAX_TRANSFER as u64;
/// From this size of a fetch on, its pointers span several leaves, which are then fetched ahead too.
const LARGE_WINDOW: u64 = 64;
/// How far beyond the data its leaves are fetched, so that they arrive before they are needed.
const LEAF_LEAD: u64 = MAX_FETCHES as u64 * MAX_WINDOW;
/// A reader that has used up this many fetches is streaming, and is not expected back.
const STREAMING: usize = 16;

/// Follows one reader.
#[derive(Default)]
pub struct Stream {
    ino: Ino,
    /// From the block that was last read to the end of the last fetch.
    fetched: Range<u64>,
    /// Where each fetch ends that the reader has not yet passed.
    ends: VecDeque<u64>,
    /// How many it has passed.
    passed: usize,
    /// The size of the last one.
    window: u64,
}

impl Stream {
    fn restart(&mut self, (ino, block): PageKey) {
        self.ends.clear();
        (self.ino, self.fetched, self.passed, self.window) = (ino, block..block, 0, 0);
    }

    /// What may be fetched during a read of these blocks, if that goes on with the stream: the next two windows.
    fn upcoming(&self, ino: Ino, blocks: &Range<u64>) -> Option<Range<u64>> {
        let window = self.window.max(blocks.end - blocks.start);
        let ahead = (2 * window).min(MAX_WINDOW) + (4 * window).min(MAX_WINDOW);
        (ino == self.ino && (self.fetched.start..=self.fetched.end).contains(&blocks.start))
            .then(|| self.fetched.end..self.fetched.end + ahead)
    }

    /// The blocks to fetch next, if it is time to.
    fn next_fetch(&mut self, wanted: u64) -> Option<Range<u64>> {
        if self.ends.len() > self.passed || self.ends.len() == MAX_FETCHES {
            return None;
        }
        self.window = wanted.max(2 * self.window).min(MAX_WINDOW);
        self.fetched.end += self.window;
        self.ends.push_back(self.fetched.end);
        Some(self.fetched.end - self.window..self.fetched.end)
    }
}

impl Disk {
    /// Loads the pointers that a read of these blocks would fetch ahead with, so that it does not give up half-way.
    pub(super) fn preload_ahead(&mut self, ino: Ino, blocks: &Range<u64>, end_of_file: u64) -> Result<()> {
        let Some(ahead) = self.stream.upcoming(ino, blocks) else { return Ok(()) };
        self.tree.preload(Item::Block.keys(ino, ahead.start..ahead.end.min(end_of_file)))
    }

    /// Comes before the reading of a block that is not cached, which is the first of `wanted`.
    pub(super) fn read_ahead(&mut self, (ino, block): PageKey, pointer: &Pointer, wanted: u64) {
        let stream = &mut self.stream;
        let was_fetched = stream.fetched.contains(&block) && !self.tree.pager.blocks.needs_transfer(pointer);
        if ino != stream.ino || !(was_fetched || block == stream.fetched.end) {
            stream.restart((ino, block));
        }
        stream.fetched.start = block;
        while stream.ends.pop_front_if(|end| *end <= block).is_some() {
            stream.passed += 1;
            if stream.passed > STREAMING {
                // New memory for the leaves to come would cost more than reading these again.
                self.tree.unload_leaves(Item::Block.keys(ino, block.saturating_sub(2 * MAX_WINDOW)..block + 1));
            }
        }
        while let Some(blocks) = self.stream.next_fetch(wanted) {
            self.fetch(ino, blocks);
        }
    }

    /// A node that cannot be read is reported when one of its blocks is asked for.
    pub(super) fn fetch(&mut self, ino: Ino, blocks: Range<u64>) {
        let count = blocks.end - blocks.start;
        if count == 1 {
            return;
        }
        if count >= LARGE_WINDOW {
            for first in [blocks.start, blocks.end + LEAF_LEAD] {
                let _ = self.tree.fetch_leaves(Item::Block.keys(ino, first..ALL_BLOCKS.end));
            }
        }
        let mut pointers = Vec::with_capacity(count as usize);
        let _ = self.tree.scan(Item::Block.keys(ino, blocks), &mut |_, key, item| {
            if !self.cache.contains((ino, index_of(key))) {
                pointers.push(Pointer::decode(&mut Reader(item))?);
            }
            Ok(true)
        });
        self.blocks().prefetch(pointers.into_iter());
    }
}

//! The blocks in one of the device's buffers.

use alloc::vec::Vec;

use crate::{BlockDevice, Direction, Result, Run};

/// Enough bits that the consecutive blocks of all fetches rarely share one.
const FILTER_WORDS: usize = 32;

/// The word and the bit of an address in a filter.
fn filter_bit(address: u64) -> (usize, u64) {
    ((address / 64) as usize % FILTER_WORDS, 1 << (address % 64))
}

pub struct Batch {
    pub buffer: usize,
    runs: Vec<Run>,
    len: usize,
    /// Has the bit of each address set. Most searches are for blocks that are elsewhere, and this ends them at once.
    filter: [u64; FILTER_WORDS],
    /// Whether a transfer was started, and not yet waited for.
    under_way: bool,
}

impl Batch {
    pub fn new(buffer: usize) -> Self {
        Self { buffer, runs: Vec::new(), len: 0, filter: [0; _], under_way: false }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where in the buffer the block with this address is.
    #[inline]
    pub fn position(&self, address: u64) -> Option<usize> {
        let (word, bit) = filter_bit(address);
        if self.filter[word] & bit == 0 {
            return None;
        }
        let mut start = 0;
        for run in &self.runs {
            if (run.first..run.end()).contains(&address) {
                return Some(start + (address - run.first) as usize);
            }
            start += run.count as usize;
        }
        None
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.runs.iter().any(|own| other.runs.iter().any(|run| own.first < run.end() && run.first < own.end()))
    }

    /// Adds an address, and returns its position.
    pub fn push(&mut self, address: u64) -> usize {
        match self.runs.last_mut() {
            Some(last) if last.end() == address => last.count += 1,
            _ => self.runs.push(Run { first: address, count: 1 }),
        }
        let (word, bit) = filter_bit(address);
        self.filter[word] |= bit;
        self.len += 1;
        self.len - 1
    }

    /// Forgets the blocks. A transfer that is under way must still be waited for before the buffer is used again.
    pub fn clear(&mut self) {
        self.runs.clear();
        (self.len, self.filter) = (0, [0; _]);
    }

    pub fn start(&mut self, device: &mut dyn BlockDevice, direction: Direction) {
        device.start(self.buffer, direction, &self.runs);
        self.under_way = true;
    }

    /// The result of the transfer that is under way, if one is.
    pub fn wait(&mut self, device: &mut dyn BlockDevice) -> Option<Result<()>> {
        core::mem::take(&mut self.under_way).then(|| device.finish(self.buffer))
    }
}

//! A 4-byte index, reached through the aligned 8-byte word that holds it.

use crate::{Memory, Violation};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Index {
    word: u64,
    shift: u32,
}

impl Index {
    pub fn new(offset: u32, memory: &impl Memory) -> Result<Self, Violation> {
        let index = Self { word: u64::from(offset & !7), shift: offset % 8 * 8 };
        match offset.is_multiple_of(4) && index.word + 8 <= memory.size() {
            true => Ok(index),
            false => Err(Violation("an index lies outside the rings' memory")),
        }
    }

    #[inline]
    pub fn read(self, memory: &impl Memory) -> u32 {
        (memory.load(self.word) >> self.shift) as u32
    }

    /// The host may be changing the word's other half. Flipping bits leaves that alone, and needs no retry.
    pub fn advance(self, memory: &impl Memory, from: u32, to: u32) {
        if from != to {
            memory.flip(self.word, u64::from(from ^ to) << self.shift);
        }
    }
}

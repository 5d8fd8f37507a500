//! The enclave's side of the four rings of an AF_XDP socket, with the promises of the other rings. Beyond those:
//!
//! - a frame belongs to one side at a time, and the host gives back only one that it has, through the right ring;
//! - what a descriptor names lies within its frame.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use occlum_abi::xdp::{FRAME_SIZE, RingLayout};

use crate::index::Index;
use crate::{Memory, Violation};

/// The sizes of an entry: a frame's offset, or that with a length and options.
const ADDRESS: u64 = 8;
const DESCRIPTOR: u64 = 16;

/// Tells whether a ring has entries, without access to it. The answer is only a hint.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Level<M> {
    memory: M,
    producer: Index,
    consumer: Index,
}

impl<M: Memory> Level<M> {
    #[inline]
    pub fn has_entries(&self) -> bool {
        self.producer.read(&self.memory) != self.consumer.read(&self.memory)
    }
}

/// One ring, of which the enclave is either the producer or the consumer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Ring<M> {
    level: Level<M>,
    entries: u64,
    length: u32,
    /// The enclave's own index, and the host's as it last was.
    produced: u32,
    consumed: u32,
}

impl<M: Memory> Ring<M> {
    /// It must be empty, with both indices at `start`. `length` is a power of two.
    pub fn new(layout: &RingLayout, memory: M, length: u32, start: u32) -> Result<Self, Violation> {
        assert!(length.is_power_of_two());
        let (producer, consumer) = (Index::new(layout.producer, &memory)?, Index::new(layout.consumer, &memory)?);
        let level = Level { memory, producer, consumer };
        Ok(Self { level, entries: layout.entries.into(), length, produced: start, consumed: start })
    }

    fn holding(self, entry_size: u64) -> Result<Self, Violation> {
        let end = self.entries + u64::from(self.length) * entry_size;
        match self.entries.is_multiple_of(8) && end <= self.level.memory.size() {
            true => Ok(self),
            false => Err(Violation("a ring does not fit its memory")),
        }
    }

    fn entry(&self, index: u32, size: u64) -> u64 {
        self.entries + u64::from(index % self.length) * size
    }

    /// For the producer.
    fn room(&mut self) -> Result<u32, Violation> {
        let consumed = self.level.consumer.read(&self.level.memory);
        if consumed.wrapping_sub(self.consumed) > self.produced.wrapping_sub(self.consumed) {
            return Err(Violation("a consumer's index is impossible"));
        }
        self.consumed = consumed;
        Ok(self.length - self.produced.wrapping_sub(consumed))
    }

    /// There must be room.
    fn produce<const WORDS: usize>(&mut self, entries: impl Iterator<Item = [u64; WORDS]>) {
        let before = self.produced;
        for words in entries {
            let entry = self.entry(self.produced, 8 * WORDS as u64);
            (entry..).step_by(8).zip(words).for_each(|(offset, word)| self.level.memory.store(offset, word));
            self.produced = self.produced.wrapping_add(1);
        }
        self.level.producer.advance(&self.level.memory, before, self.produced);
    }

    /// Gives `take` up to `max` entries, and counts them.
    fn consume<const WORDS: usize>(
        &mut self,
        max: u32,
        mut take: impl FnMut([u64; WORDS]) -> Result<(), Violation>,
    ) -> Result<u32, Violation> {
        let (memory, before) = (&self.level.memory, self.consumed);
        let produced = self.level.producer.read(memory);
        let available = produced.wrapping_sub(before);
        if !(self.produced.wrapping_sub(before)..=self.length).contains(&available) {
            return Err(Violation("a producer's index is impossible"));
        }
        self.produced = produced;
        for _ in 0..available.min(max) {
            let entry = self.entry(self.consumed, 8 * WORDS as u64);
            take(core::array::from_fn(|word| memory.load(entry + 8 * word as u64)))?;
            self.consumed = self.consumed.wrapping_add(1);
        }
        self.level.consumer.advance(memory, before, self.consumed);
        Ok(available.min(max))
    }
}

/// Who has each of the frames of one direction.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Frames {
    first: u64,
    is_lent: Vec<bool>,
    free: Vec<u32>,
}

impl Frames {
    fn new(numbers: Range<u32>) -> Self {
        let count = numbers.len();
        Self { first: numbers.start.into(), is_lent: vec![false; count], free: (0..count as u32).rev().collect() }
    }

    /// Gives the frame's offset.
    fn lend(&mut self) -> Option<u64> {
        let index = self.free.pop()?;
        self.is_lent[index as usize] = true;
        Some((self.first + u64::from(index)) * FRAME_SIZE)
    }

    fn take_back(&mut self, offset: u64) -> Result<(), Violation> {
        let index = (offset / FRAME_SIZE).wrapping_sub(self.first);
        let is_lent = self.is_lent.get_mut(index as usize).filter(|is_lent| **is_lent);
        *is_lent.ok_or(Violation("a ring returns a frame that it was not given"))? = false;
        self.free.push(index as u32);
        Ok(())
    }
}

/// The fill and receive rings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Receiver<M> {
    fill: Ring<M>,
    receive: Ring<M>,
    frames: Frames,
}

impl<M: Memory> Receiver<M> {
    /// Gives the host the frames with these numbers.
    pub fn new(fill: Ring<M>, receive: Ring<M>, frames: Range<u32>) -> Result<Self, Violation> {
        let (fill, receive) = (fill.holding(ADDRESS)?, receive.holding(DESCRIPTOR)?);
        let mut receiver = Self { fill, receive, frames: Frames::new(frames) };
        receiver.refill().map(|()| receiver)
    }

    pub fn level(&self) -> Level<M> {
        self.receive.level.clone()
    }

    /// Calls `read` with the offsets of up to `max` packets, and counts them. It must copy what it wants to look at.
    pub fn receive(&mut self, max: u32, mut read: impl FnMut(Range<u64>)) -> Result<u32, Violation> {
        let count = self.receive.consume(max, |[offset, length]| {
            // The upper half holds the options, of which none is in use.
            if length > FRAME_SIZE - offset % FRAME_SIZE {
                return Err(Violation("a packet does not lie within its frame"));
            }
            self.frames.take_back(offset).map(|()| read(offset..offset + length))
        })?;
        self.refill().map(|()| count)
    }

    fn refill(&mut self) -> Result<(), Violation> {
        let room = self.fill.room()?;
        self.fill.produce(core::iter::from_fn(|| self.frames.lend().map(|offset| [offset])).take(room as usize));
        Ok(())
    }
}

/// The transmit and completion rings.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sender<M> {
    transmit: Ring<M>,
    completion: Ring<M>,
    frames: Frames,
}

impl<M: Memory> Sender<M> {
    pub fn new(transmit: Ring<M>, completion: Ring<M>, frames: Range<u32>) -> Result<Self, Violation> {
        let (transmit, completion) = (transmit.holding(DESCRIPTOR)?, completion.holding(ADDRESS)?);
        Ok(Self { transmit, completion, frames: Frames::new(frames) })
    }

    pub fn level(&self) -> Level<M> {
        self.transmit.level.clone()
    }

    /// Has `write` put `length` bytes at a frame's offset, and sends them. Returns whether there was a frame.
    pub fn send(&mut self, length: u32, write: impl FnOnce(u64)) -> Result<bool, Violation> {
        assert!(u64::from(length) <= FRAME_SIZE);
        self.completion.consume(u32::MAX, |[offset]| match offset.is_multiple_of(FRAME_SIZE) {
            true => self.frames.take_back(offset),
            false => Err(Violation("a completion is not the start of a frame")),
        })?;
        let Some(offset) = (self.transmit.room()? > 0).then(|| self.frames.lend()).flatten() else { return Ok(false) };
        write(offset);
        self.transmit.produce([[offset, length.into()]].into_iter());
        Ok(true)
    }
}

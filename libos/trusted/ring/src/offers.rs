//! The ring of buffers from which the host takes one when data arrives, so that a waiting receive holds none.
//!
//! The enclave only writes this ring. The buffers are the host's memory, so one that the host uses out of turn can
//! spoil only the data, which is the host's to choose anyway.

use occlum_abi::ring::{OFFER_SIZE, RECEIVE_SIZE, RECEIVE_STRIDE};

use crate::Memory;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Offers<M> {
    ring: M,
    count: u16,
    /// The host's address of buffer 0.
    buffers: u64,
    tail: u16,
    /// The first entry's length and buffer number, which share a word with the tail.
    first_entry: u64,
}

impl<M: Memory> Offers<M> {
    /// Offers all `count` buffers, a power of two.
    pub fn new(ring: M, count: u16, buffers: u64) -> Self {
        assert!(count.is_power_of_two() && u64::from(count) * OFFER_SIZE <= ring.size());
        let mut offers = Self { ring, count, buffers, tail: 0, first_entry: 0 };
        (0..count).for_each(|number| offers.offer(number));
        offers
    }

    pub(crate) fn contains(&self, number: u16) -> bool {
        number < self.count
    }

    pub(crate) fn offer(&mut self, number: u16) {
        let entry = u64::from(self.tail % self.count) * OFFER_SIZE;
        let description = u64::from(RECEIVE_SIZE) | u64::from(number) << 32;
        self.ring.store(entry, self.buffers + u64::from(number) * RECEIVE_STRIDE);
        match entry {
            0 => self.first_entry = description,
            _ => self.ring.store(entry + 8, description),
        }
        self.tail = self.tail.wrapping_add(1);
        self.ring.store(8, self.first_entry | u64::from(self.tail) << 48);
    }
}

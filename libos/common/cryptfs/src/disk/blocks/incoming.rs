//! Blocks that are fetched before they are needed. Any of them may be forgotten: it is then read by itself.

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use super::batch::Batch;
use super::loans::{Claim, Loans, Place};
use crate::{Block, BlockDevice, Direction};

struct Fetch {
    batch: Batch,
    /// How many of its blocks have not been asked for yet.
    unread: usize,
    claim: Claim,
}

impl Fetch {
    fn is_lent(&self) -> bool {
        Arc::strong_count(&self.claim) > 1
    }

    fn count_read(&mut self) {
        self.unread -= 1;
        if self.unread == 0 {
            self.batch.clear();
        }
    }
}

/// The oldest fetch comes first. At least one is not lent.
pub struct Incoming(Vec<Fetch>);

impl Incoming {
    pub fn new(buffers: Range<usize>) -> Self {
        Self(buffers.map(|buffer| Fetch { batch: Batch::new(buffer), unread: 0, claim: Claim::default() }).collect())
    }

    pub fn holds(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    pub fn fetch(&mut self, device: &mut dyn BlockDevice, addresses: &[u64]) {
        // The free buffer that was used last is the likeliest to be in the host's memory and the CPU's cache.
        let free = self.0.iter().rposition(|fetch| fetch.batch.is_empty() && !fetch.is_lent());
        let reused = free.or_else(|| self.0.iter().position(|fetch| !fetch.is_lent())).expect("one is not lent");
        let Fetch { mut batch, claim, .. } = self.0.remove(reused);
        let _unwanted = batch.wait(device);
        batch.clear();
        for address in addresses {
            batch.push(*address);
        }
        batch.start(device, Direction::Read);
        self.0.push(Fetch { batch, unread: addresses.len(), claim });
    }

    fn find(&self, address: u64) -> Option<(usize, usize)> {
        self.0.iter().enumerate().find_map(|(index, fetch)| Some((index, fetch.batch.position(address)?)))
    }

    /// Waits for a block and copies it, if it was fetched.
    pub fn take(&mut self, device: &mut dyn BlockDevice, address: u64, block: &mut Block) -> bool {
        let Some((index, position)) = self.find(address) else { return false };
        let fetch = &mut self.0[index];
        if let Some(Err(_)) = fetch.batch.wait(device) {
            fetch.batch.clear();
            return false;
        }
        device.get(fetch.batch.buffer, position, block);
        fetch.count_read();
        true
    }

    /// Lends the buffer in which a block is fetched, unless that would leave none for other fetches.
    pub fn lend(&mut self, device: &mut dyn BlockDevice, address: u64, loans: &mut Loans) -> Option<Place> {
        let (index, position) = self.find(address)?;
        let place = loans.place(&self.0[index].claim, position, || {
            let leaves_one = self.0.iter().enumerate().any(|(other, fetch)| other != index && !fetch.is_lent());
            leaves_one.then(|| device.watch(self.0[index].batch.buffer))?
        })?;
        self.0[index].count_read();
        Some(place)
    }

    /// Forgets a block, and those that were fetched with it.
    pub fn forget(&mut self, address: u64) {
        let batches = self.0.iter_mut().map(|fetch| &mut fetch.batch);
        batches.filter(|batch| batch.position(address).is_some()).for_each(Batch::clear);
    }
}

//! Blocks that are fetched before they are needed. Any of them may be forgotten: it is then read by itself.

use alloc::vec::Vec;
use core::ops::Range;

use super::batch::Batch;
use crate::{Block, BlockDevice, Direction};

struct Fetch {
    batch: Batch,
    /// How many of its blocks have not been asked for yet.
    unread: usize,
}

/// The oldest fetch comes first.
pub struct Incoming(Vec<Fetch>);

impl Incoming {
    pub fn new(buffers: Range<usize>) -> Self {
        Self(buffers.map(|buffer| Fetch { batch: Batch::new(buffer), unread: 0 }).collect())
    }

    pub fn holds(&self, address: u64) -> bool {
        self.0.iter().any(|fetch| fetch.batch.position(address).is_some())
    }

    pub fn fetch(&mut self, device: &mut dyn BlockDevice, addresses: &[u64]) {
        // The free buffer that was used last is the likeliest to be in the host's memory and the CPU's cache.
        let reused = self.0.iter().rposition(|fetch| fetch.batch.is_empty()).unwrap_or(0);
        let mut batch = self.0.remove(reused).batch;
        let _unwanted = batch.wait(device);
        batch.clear();
        for address in addresses {
            batch.push(*address);
        }
        batch.start(device, Direction::Read);
        self.0.push(Fetch { batch, unread: addresses.len() });
    }

    /// Waits for a block and copies it, if it was fetched.
    pub fn take(&mut self, device: &mut dyn BlockDevice, address: u64, block: &mut Block) -> bool {
        let found = self.0.iter_mut().find_map(|fetch| Some((fetch.batch.position(address)?, fetch)));
        let Some((position, Fetch { batch, unread })) = found else { return false };
        if let Some(Err(_)) = batch.wait(device) {
            batch.clear();
            return false;
        }
        device.get(batch.buffer, position, block);
        *unread -= 1;
        if *unread == 0 {
            batch.clear();
        }
        true
    }

    /// Forgets a block, and those that were fetched with it.
    pub fn forget(&mut self, address: u64) {
        let batches = self.0.iter_mut().map(|fetch| &mut fetch.batch);
        batches.filter(|batch| batch.position(address).is_some()).for_each(Batch::clear);
    }
}

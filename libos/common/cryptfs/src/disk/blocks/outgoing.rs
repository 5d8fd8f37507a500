//! Blocks on their way to the device, which writes some batches while the next is filled.
//!
//! A batch keeps its blocks until the device has written them all, so a write that fails loses nothing. The device may
//! reorder batches, so one is not started while an older one still holds any of its addresses.

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::batch::Batch;
use crate::{Block, BlockDevice, Direction, MAX_TRANSFER, Result};

pub struct Outgoing {
    filling: Batch,
    /// The oldest comes first. An empty one is free.
    started: Vec<Batch>,
    /// Set by whoever has watched the oldest being written. It is only a hint.
    pub is_oldest_written: Arc<AtomicBool>,
}

/// Sees a batch written, and empties it. A failure from a while ago may have passed, so that batch gets another try.
fn settle(batch: &mut Batch, device: &mut dyn BlockDevice) -> Result<()> {
    if !batch.is_empty() && !matches!(batch.wait(device), Some(Ok(()))) {
        batch.start(device, Direction::Write);
        batch.wait(device).expect("it was just started")?;
    }
    batch.clear();
    Ok(())
}

impl Outgoing {
    pub fn new(buffers: Range<usize>) -> Self {
        let filling = Batch::new(buffers.start);
        Self { filling, started: buffers.skip(1).map(Batch::new).collect(), is_oldest_written: Arc::default() }
    }

    /// The buffer and position of the last block that was written to an address, if the device may not have it yet.
    pub fn find(&self, address: u64) -> Option<(usize, usize)> {
        let mut newest_first = self.started.iter().chain([&self.filling]).rev();
        newest_first.find_map(|batch| Some((batch.buffer, batch.position(address)?)))
    }

    /// Takes a block, for which there must be room.
    pub fn put(&mut self, device: &mut dyn BlockDevice, address: u64, block: &Block) {
        let position = self.filling.position(address).unwrap_or_else(|| self.filling.push(address));
        device.put(self.filling.buffer, position, block);
    }

    /// The buffer whose write [`make_room`](Self::make_room) would wait for, to fill it again.
    pub fn buffer_in_the_way(&self, blocks: usize) -> Option<usize> {
        let is_full = self.filling.len() + blocks > MAX_TRANSFER && !self.started.iter().any(Batch::is_empty);
        (is_full && !self.is_oldest_written.load(Relaxed)).then(|| self.started[0].buffer)
    }

    pub fn make_room(&mut self, device: &mut dyn BlockDevice, blocks: usize) -> Result<()> {
        if self.filling.len() + blocks <= MAX_TRANSFER {
            return Ok(());
        }
        let mut in_the_way = self.started.iter_mut().filter(|older| older.overlaps(&self.filling));
        in_the_way.try_for_each(|older| settle(older, device))?;
        let reused = self.started.iter().position(Batch::is_empty).unwrap_or(0);
        settle(&mut self.started[reused], device)?;
        self.filling.start(device, Direction::Write);
        let full = core::mem::replace(&mut self.filling, self.started.remove(reused));
        self.started.push(full);
        self.is_oldest_written.store(false, Relaxed);
        Ok(())
    }

    /// Starts every write, and returns the buffers that hold any.
    pub fn start_all(&mut self, device: &mut dyn BlockDevice) -> Result<Vec<usize>> {
        self.make_room(device, MAX_TRANSFER)?;
        Ok(self.started.iter().filter(|batch| !batch.is_empty()).map(|batch| batch.buffer).collect())
    }

    /// Waits until the device has written every block.
    pub fn flush(&mut self, device: &mut dyn BlockDevice) -> Result<()> {
        self.started.iter_mut().chain([&mut self.filling]).try_for_each(|batch| settle(batch, device))
    }
}

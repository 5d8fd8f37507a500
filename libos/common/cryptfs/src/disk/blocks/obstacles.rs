//! Lets a call give up where it would wait for the device, and leaves the wait and the decryption to its caller.
//!
//! A decrypted block is kept under its pointer until the call is made again. The pointer authenticates it, so it is
//! right for whoever has that pointer, whatever has changed meanwhile.

use alloc::collections::BTreeMap;
use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};
use core::sync::atomic::Ordering::Relaxed;

use spin::RwLock;

use super::{Blocks, Loans};
use crate::Errno::EAGAIN;
use crate::disk::crypto::Pointer;
use crate::{BLOCK_SIZE, Block, Error, MAX_TRANSFER, Obstacle, Result};

const GAVE_UP: Error = EAGAIN.because("the call would have to wait for the disk");

/// By their addresses.
pub type Decrypted = Arc<RwLock<BTreeMap<u64, (Pointer, Vec<u8>)>>>;

impl Blocks {
    /// A call's last obstacle is the one that stopped it.
    pub fn give_up(&mut self, obstacle: Obstacle) -> Result<()> {
        self.obstacle = Some(obstacle);
        Err(GAVE_UP)
    }

    /// If waits are avoided, gives up unless these blocks are decrypted. They are fetched together.
    pub fn expect(&mut self, pointers: impl Iterator<Item = Pointer>) -> Result<()> {
        if !self.avoids_waits {
            return Ok(());
        }
        let is_there =
            |pointer: &Pointer| self.decrypted.read().get(&pointer.address).is_some_and(|it| it.0 == *pointer);
        let missing: Vec<_> = pointers.filter(|pointer| !is_there(pointer)).collect();
        self.prefetch(missing.iter().copied());
        let mut loans = Loans::default();
        let lent: Vec<_> =
            missing.iter().filter_map(|pointer| Some((*pointer, self.lend(pointer, &mut loans)?))).collect();
        if lent.is_empty() {
            return Ok(());
        }
        let decrypted = self.decrypted.clone();
        // A call that is made again may no longer want its blocks.
        if decrypted.read().len() > MAX_TRANSFER {
            decrypted.write().clear();
        }
        self.give_up(Obstacle::Disk(Box::new(move || {
            loans.wait();
            lent.into_iter().try_for_each(|(pointer, place)| {
                let mut bytes = vec![0; BLOCK_SIZE];
                loans.read(place, &pointer, &mut bytes)?;
                decrypted.write().insert(pointer.address, (pointer, bytes));
                Ok(())
            })
        })))
    }

    pub(super) fn take_decrypted(&mut self, pointer: &Pointer, block: &mut Block) -> bool {
        let found = self.decrypted.write().remove(&pointer.address).filter(|(kept, _)| kept == pointer);
        found.map(|(_, bytes)| block.copy_from_slice(&bytes)).is_some()
    }

    /// If waits are avoided, gives up unless this many writes will find a free buffer.
    pub fn expect_room(&mut self, writes: usize) -> Result<()> {
        let Some(buffer) = self.outgoing.buffer_in_the_way(writes).filter(|_| self.avoids_waits) else { return Ok(()) };
        let (wait, is_written) = (self.watch(&[buffer]), self.outgoing.is_oldest_written.clone());
        self.give_up(Obstacle::Disk(Box::new(move || wait().map(|()| is_written.store(true, Relaxed)))))
    }
}

//! Encrypted blocks on the device. Writes are gathered and reads can be fetched ahead, so that transfers are few, and
//! run while other blocks are encrypted and decrypted.
//!
//! The device's buffers only ever hold ciphertext. A block is copied from there once, and authenticated when it is
//! used, so damage near it does no harm.

mod batch;
mod incoming;
mod loans;
mod obstacles;
mod outgoing;

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use self::incoming::Incoming;
pub use self::loans::{Loans, Place};
use self::obstacles::Decrypted;
use self::outgoing::Outgoing;
use super::codec::MALFORMED;
use super::crypto::{KeySource, Pointer};
use super::root::MAX_POINTERS;
use super::space::{MAX_BLOCKS, Space};
use crate::Errno::ENOSPC;
use crate::{BLOCK_SIZE, BUFFERS, Block, BlockDevice, MAX_TRANSFER, OUTGOING_BUFFERS, Obstacle, Result, Wait};

const INCOMING_BUFFERS: Range<usize> = OUTGOING_BUFFERS.end..BUFFERS;

pub struct Blocks {
    pub device: Box<dyn BlockDevice>,
    pub keys: KeySource,
    pub space: Space,
    outgoing: Outgoing,
    incoming: Incoming,
    /// Where a block is encrypted, out of the host's sight.
    sealed: Box<Block>,
    /// What has been written since the last commit, unless the next root cannot list it.
    pub written: Option<Vec<Pointer>>,
    pub avoids_waits: bool,
    pub obstacle: Option<Obstacle>,
    decrypted: Decrypted,
}

impl Blocks {
    pub fn new(device: Box<dyn BlockDevice>, keys: KeySource) -> Self {
        let (outgoing, incoming) = (Outgoing::new(OUTGOING_BUFFERS), Incoming::new(INCOMING_BUFFERS));
        Self {
            device,
            keys,
            space: Space::default(),
            outgoing,
            incoming,
            sealed: Box::new([0; BLOCK_SIZE]),
            written: None,
            avoids_waits: false,
            obstacle: None,
            decrypted: Decrypted::default(),
        }
    }

    /// On failure `plain` may hold what the host gave, but nothing decrypted.
    pub fn read(&mut self, pointer: &Pointer, plain: &mut [u8]) -> Result<()> {
        let block: &mut Block = plain.try_into().expect("it is one block");
        let address = pointer.address;
        if address >= MAX_BLOCKS {
            return Err(MALFORMED);
        }
        if pointer.is_unwritten() {
            block.fill(0);
            return Ok(());
        }
        if self.avoids_waits {
            if self.take_decrypted(pointer, block) {
                return Ok(());
            }
            self.expect([*pointer].into_iter())?;
        }
        if let Some((buffer, position)) = self.outgoing.find(address) {
            self.device.get(buffer, position, block);
        } else if !self.incoming.take(self.device.as_mut(), address, block) {
            self.device.read(address, block)?;
        }
        // The host may have failed only for a moment, so a bad block is asked for again next time.
        pointer.open(self.device.cipher(), block).inspect_err(|_| self.incoming.forget(address))
    }

    /// Has a block fetched, for a read that is done without the device. Gives nothing if the block needs no fetch, or
    /// if its buffer cannot be lent.
    pub fn lend(&mut self, pointer: &Pointer, loans: &mut Loans) -> Option<Place> {
        if pointer.is_unwritten() || self.outgoing.find(pointer.address).is_some() {
            return None;
        }
        self.incoming.lend(self.device.as_mut(), pointer.address, loans).or_else(|| {
            self.prefetch([*pointer].into_iter());
            self.incoming.lend(self.device.as_mut(), pointer.address, loans)
        })
    }

    /// Whether reading this block would start a transfer.
    pub fn needs_transfer(&self, pointer: &Pointer) -> bool {
        let address = pointer.address;
        !pointer.is_unwritten() && !self.incoming.holds(address) && self.outgoing.find(address).is_none()
    }

    /// Where a block that the device may not have yet is, counted in blocks from the start of the outgoing buffers.
    pub fn outgoing_slot(&self, address: u64) -> Option<u16> {
        let (buffer, position) = self.outgoing.find(address)?;
        Some(((buffer - OUTGOING_BUFFERS.start) * MAX_TRANSFER + position) as u16)
    }

    /// Starts to fetch blocks that will soon be read. A failure shows when the block at fault is read by itself.
    pub fn prefetch(&mut self, pointers: impl Iterator<Item = Pointer>) {
        let wanted = pointers.filter(|pointer| pointer.address < MAX_BLOCKS && self.needs_transfer(pointer));
        let addresses: Vec<_> = wanted.map(|pointer| pointer.address).take(MAX_TRANSFER).collect();
        if !addresses.is_empty() {
            self.incoming.fetch(self.device.as_mut(), &addresses);
        }
    }

    /// Takes a free block.
    pub fn allocate(&mut self) -> Result<u64> {
        self.space.allocate().ok_or(ENOSPC.because("no block is free"))
    }

    /// Writes a block to a free place.
    pub fn write(&mut self, plain: &[u8]) -> Result<Pointer> {
        self.make_room(1)?;
        let address = self.allocate()?;
        self.write_at(address, plain)
    }

    pub fn write_at(&mut self, address: u64, plain: &[u8]) -> Result<Pointer> {
        self.make_room(1)?;
        self.incoming.forget(address);
        self.sealed.copy_from_slice(plain);
        let pointer = Pointer::seal(self.device.cipher(), address, self.keys.block_key(plain), &mut self.sealed);
        self.outgoing.put(self.device.as_mut(), address, &self.sealed);
        if let Some(written) = &mut self.written {
            written.retain(|earlier| earlier.address != address);
            written.push(pointer);
            self.written.take_if(|written| written.len() > MAX_POINTERS);
        }
        Ok(pointer)
    }

    /// Ensures that this many writes will not fail.
    pub fn make_room(&mut self, writes: usize) -> Result<()> {
        self.outgoing.make_room(self.device.as_mut(), writes)
    }

    /// Waits until the device has written every block, so that its next sync covers them.
    pub fn flush(&mut self) -> Result<()> {
        self.outgoing.flush(self.device.as_mut())
    }

    /// Starts to write every block. After the wait, [`flush`](Self::flush) has only the outcome left to tell.
    pub fn start_flush(&mut self) -> Result<Wait> {
        let buffers = self.outgoing.start_all(self.device.as_mut())?;
        Ok(self.watch(&buffers))
    }

    /// The wait never fails: the outcome of a transfer is told when it is finished.
    fn watch(&mut self, buffers: &[usize]) -> Wait {
        let transfers: Vec<_> = buffers.iter().filter_map(|buffer| self.device.watch(*buffer)).collect();
        Box::new(move || {
            for mut transfer in transfers {
                let _ = transfer.wait();
            }
            Ok(())
        })
    }
}

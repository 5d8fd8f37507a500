//! Buffers that a reader has borrowed, to wait for their blocks and decrypt them while others use the device.

use alloc::{boxed::Box, sync::Arc, vec::Vec};

use crate::disk::crypto::Pointer;
use crate::{Block, Result, Transfer};

/// Each loan of a buffer holds a clone, and the buffer starts no other transfer until they are all gone.
pub type Claim = Arc<()>;

struct Loan {
    claim: Claim,
    transfer: Box<dyn Transfer>,
    outcome: Result<()>,
}

/// Where a block is, among some loans.
#[derive(Clone, Copy)]
pub struct Place {
    loan: usize,
    position: usize,
}

#[derive(Default)]
pub struct Loans(Vec<Loan>);

impl Loans {
    /// The place of a block of the buffer with this claim, which is borrowed unless it is here already.
    pub(super) fn place(
        &mut self,
        claim: &Claim,
        position: usize,
        borrow: impl FnOnce() -> Option<Box<dyn Transfer>>,
    ) -> Option<Place> {
        let loan = self.0.iter().position(|loan| Arc::ptr_eq(&loan.claim, claim)).or_else(|| {
            self.0.push(Loan { transfer: borrow()?, claim: claim.clone(), outcome: Ok(()) });
            Some(self.0.len() - 1)
        })?;
        Some(Place { loan, position })
    }

    /// Must come before any [`read`](Self::read).
    pub fn wait(&mut self) {
        self.0.iter_mut().for_each(|loan| loan.outcome = loan.transfer.wait());
    }

    /// On failure `plain` may hold what the host gave, but nothing decrypted.
    pub fn read(&mut self, place: Place, pointer: &Pointer, plain: &mut [u8]) -> Result<()> {
        let block: &mut Block = plain.try_into().expect("it is one block");
        let Loan { transfer, outcome, .. } = &mut self.0[place.loan];
        (*outcome)?;
        transfer.get(place.position, block);
        pointer.open(transfer.cipher(), block)
    }
}

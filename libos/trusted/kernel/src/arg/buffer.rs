//! The data of a read or a write, which may lie in pieces of a SIP's memory or in the LibOS's own.

use crate::base::*;

/// Linux transfers no more than this in one call.
pub const MAX_TRANSFER: usize = 0x7FFF_F000;

/// Where the bytes of a read go. The rules for [`UserPtr`](super::UserPtr) apply.
pub trait Sink {
    fn remaining(&self) -> usize;

    /// Stores as many of `bytes` as fit, and returns how many. A bad address cuts that short, or is an error if it is
    /// the first.
    fn put(&mut self, bytes: &[u8]) -> Result<usize>;

    /// Stores as many of `bytes` as it can without sleeping, and returns how many. Any lock may be held.
    fn try_put(&mut self, _bytes: &[u8]) -> usize {
        0
    }
}

/// Where the bytes of a write come from. The rules for [`UserPtr`](super::UserPtr) apply.
pub trait Source {
    fn remaining(&self) -> usize;

    /// Fills as much of `bytes` as there is data for, and returns how much. A bad address cuts that short, or is an
    /// error if it is the first.
    fn take(&mut self, bytes: &mut [u8]) -> Result<usize>;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct IoVec {
    pub address: u64,
    pub length: usize,
}

impl Sink for &mut [u8] {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        let count = bytes.len().min(self.len());
        let (filled, rest) = core::mem::take(self).split_at_mut(count);
        filled.copy_from_slice(&bytes[..count]);
        *self = rest;
        Ok(count)
    }
}

impl Source for &[u8] {
    fn remaining(&self) -> usize {
        self.len()
    }

    fn take(&mut self, bytes: &mut [u8]) -> Result<usize> {
        let (taken, rest) = self.split_at(bytes.len().min(self.len()));
        bytes[..taken.len()].copy_from_slice(taken);
        *self = rest;
        Ok(taken.len())
    }
}

//! Hands out the ranges in which windows, code spaces and extents lie.

use alloc::vec::Vec;
use core::ops::Range;

use crate::lock::SpinLock;
use crate::{OutOfMemory, cpu};

/// As offsets in the enclave.
struct Free {
    /// These were used, and have no pages now.
    used: Vec<u64>,
    untouched: Range<u64>,
    stride: u64,
}

pub(crate) struct Bases(SpinLock<Free>);

/// The sole right to a range, which has no page at first. Its holder must leave none when it drops this.
pub(crate) struct Base {
    address: u64,
    from: &'static Bases,
}

impl Bases {
    pub const fn new(offsets: Range<u64>, stride: u64) -> Self {
        Self(SpinLock::new(Free { used: Vec::new(), untouched: offsets, stride }))
    }

    pub fn take(&'static self) -> Result<Base, OutOfMemory> {
        let mut free = self.0.lock();
        let offset = match free.used.pop() {
            Some(offset) => offset,
            None if free.untouched.end - free.untouched.start < free.stride => return Err(OutOfMemory),
            None => {
                free.untouched.start += free.stride;
                free.untouched.start - free.stride
            }
        };
        Ok(Base { address: cpu::enclave_base() + offset, from: self })
    }

    pub fn spare_count(&self) -> usize {
        let free = self.0.lock();
        free.used.len() + ((free.untouched.end - free.untouched.start) / free.stride) as usize
    }
}

impl Base {
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Base {
    fn drop(&mut self) {
        self.from.0.lock().used.push(self.address - cpu::enclave_base());
    }
}

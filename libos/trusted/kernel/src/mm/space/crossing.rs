//! Copies from one address space to another.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Inaccessible, Side};

use super::AddressSpace;
use crate::mm::locks::lock_all;
use crate::mm::mappings::Fault;

impl AddressSpace {
    /// `source` must be another address space. A failure names the side that lacks the memory or the rights.
    pub fn copy_from(&self, to: u64, source: &Self, from: u64, length: usize) -> Result<(), Side> {
        assert!(!core::ptr::eq(self, source));
        loop {
            let locked = lock_all(&[&self.mappings, &source.mappings]);
            let result = locked[0].window().copy_across(to, locked[1].window(), from, length);
            drop(locked);
            let Err((side, Inaccessible(address))) = result else { return Ok(()) };
            let (space, start, needed) =
                if side == Side::Source { (source, from, Rights::READ) } else { (self, to, Rights::WRITE) };
            space.resolve(address, needed).or(Err(side))?;
            // The copy would start again for each page that is missing.
            let rest = start.saturating_add(length as u64) - address;
            space.access(needed, |window| window.check_access(address, rest as usize, needed)).or(Err(side))?;
        }
    }

    pub fn zero(&self, range: Range<u64>) -> Result<(), Fault> {
        self.access(Rights::WRITE, |window| window.zero(range.clone()))
    }
}

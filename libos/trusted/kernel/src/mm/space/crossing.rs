//! Copies from one address space to another.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Inaccessible, Side};

use super::AddressSpace;
use crate::mm::mappings::{Fault, Mappings};
use crate::sched::MutexGuard;

/// It never waits for one lock while it holds the other, so the two need no order.
fn lock_both<'a>(first: &'a AddressSpace, second: &'a AddressSpace) -> [MutexGuard<'a, Mappings>; 2] {
    loop {
        let held = first.mappings.lock();
        match second.mappings.try_lock() {
            Some(other) => return [held, other],
            None => drop(held),
        }
        let held = second.mappings.lock();
        if let Some(other) = first.mappings.try_lock() {
            return [other, held];
        }
    }
}

impl AddressSpace {
    /// `source` must be another address space. A failure names the side that lacks the memory or the rights.
    pub fn copy_from(&self, to: u64, source: &Self, from: u64, length: usize) -> Result<(), Side> {
        assert!(!core::ptr::eq(self, source));
        loop {
            let [own, other] = lock_both(self, source);
            let result = own.window().copy_across(to, other.window(), from, length);
            drop((own, other));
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

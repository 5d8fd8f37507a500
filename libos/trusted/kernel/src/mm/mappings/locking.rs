//! `mlock`. The LibOS never swaps, and the host can page an enclave out only in encrypted form, whatever it is asked.
//! So a lock keeps the LibOS from giving a page back, and from dropping it on advice.

use core::ops::Range;

use super::Mappings;
use crate::mm::region::Region;

impl Mappings {
    pub fn set_locked(&mut self, range: Range<u64>, is_locked: bool) {
        for (part, region) in self.regions_in(range.clone()) {
            self.regions.insert(part, Region { is_locked, ..region });
        }
        self.checked.remove(range);
    }

    pub fn locks_new_mappings(&self) -> bool {
        self.locks_new_mappings
    }

    pub fn lock_new_mappings(&mut self, locks: bool) {
        self.locks_new_mappings = locks;
    }
}

//! Locking pages in memory.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::{AddressSpace, Limits};
use crate::base::*;
use crate::mm::mappings::{Cause, Mappings};
use crate::mm::{EVERYWHERE, Kind, Region, retry};
use crate::sched;

impl Limits<'_> {
    /// Checks `RLIMIT_MEMLOCK` before `size` more bytes are locked.
    pub(super) fn check_locking(&self, mappings: &Mappings, size: u64) -> Result<()> {
        match self.locked {
            0 => Err(EPERM.because("RLIMIT_MEMLOCK is zero")),
            limit if mappings.mapped(|region| region.is_locked) + size > limit => {
                Err(ENOMEM.because("that would exceed RLIMIT_MEMLOCK"))
            }
            _ => Ok(()),
        }
    }
}

impl AddressSpace {
    /// Locks the mapped pages of `range`, or of everything. Unless they are to come `on_fault`, it adds them.
    pub fn lock(&self, range: Option<Range<u64>>, on_fault: bool, limits: &Limits) -> Result<()> {
        let mut mappings = self.mappings.lock();
        let (parts, is_all) = (mappings.regions_in(range.clone().unwrap_or(EVERYWHERE)), range.is_none());
        // As on Linux, all of a stack is only what it has grown to.
        let counts = |region: &Region| !is_all || region.kind != Kind::Stack;
        let unlocked = parts.iter().filter(|(_, region)| !region.is_locked && counts(region));
        limits.check_locking(&mappings, unlocked.map(|(part, _)| part.end - part.start).sum())?;
        range.iter().try_for_each(|range| mappings.require_mapped(range))?;
        mappings.require_room_for_regions(limits.account)?;
        mappings.set_locked(range.unwrap_or(EVERYWHERE), true);
        drop(mappings);
        let wanted = parts.into_iter().filter(|(_, region)| !on_fault && counts(region));
        wanted.map(|(part, _)| part).try_for_each(|part| self.populate(part))
    }

    pub fn unlock(&self, range: Option<Range<u64>>, limits: &Limits) -> Result<()> {
        let mut mappings = self.mappings.lock();
        match &range {
            Some(range) => {
                mappings.require_mapped(range).and_then(|()| mappings.require_room_for_regions(limits.account))?
            }
            None => mappings.lock_new_mappings(false),
        }
        mappings.set_locked(range.unwrap_or(EVERYWHERE), false);
        Ok(())
    }

    pub fn lock_new_mappings(&self, locks: bool, limits: &Limits) -> Result<()> {
        let mut mappings = self.mappings.lock();
        limits.check_locking(&mappings, 0).map(|()| mappings.lock_new_mappings(locks))
    }

    /// Adds the pages of `range` that can be read, without killing any process for them.
    pub(super) fn populate(&self, range: Range<u64>) -> Result<()> {
        for page in range.step_by(PAGE as usize) {
            retry(|| match self.mappings.lock().resolve(page, Rights::READ) {
                Err(Cause::OutOfMemory) => Err(ENOMEM.because("there is not enough memory to lock")),
                _ => Ok(()),
            })?;
            sched::give_way()?;
        }
        Ok(())
    }

    pub fn has_locked(&self, range: Range<u64>) -> bool {
        self.mappings.lock().regions_in(range).iter().any(|(_, region)| region.is_locked)
    }

    /// Bytes in the locked regions.
    pub fn locked(&self) -> u64 {
        self.mappings.lock().mapped(|region| region.is_locked)
    }
}

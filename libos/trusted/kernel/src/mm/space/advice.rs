//! What a SIP asks about the contents of memory that stays mapped. Every range is whole pages.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::AddressSpace;
use super::calls::NOT_DATA;
use crate::account::Account;
use crate::base::*;
use crate::mm::mappings::{Cause, Clean, Fault};
use crate::mm::region::InChild;
use crate::mm::{Kind, Region, intersect, object, retry};
use crate::sched;

/// Those of `madvise`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Advice {
    DontNeed,
    Free,
    DontFork,
    DoFork,
    WipeOnFork,
    KeepOnFork,
    /// One that a system is free to ignore.
    Hint,
}

fn require_private(region: &Region) -> Result<()> {
    match region.is_anonymous() && region.shared_view().is_none() {
        true => Ok(()),
        false => Err(EINVAL.because("that advice is only for private anonymous memory")),
    }
}

impl AddressSpace {
    pub fn advise(&self, range: Range<u64>, advice: Advice, account: &Arc<Account>) -> Result<()> {
        let mut mappings = self.mappings.lock();
        let part = intersect(&range, &mappings.mappable());
        match advice {
            Advice::Hint => {}
            Advice::Free if mappings.keep_freed(&range) => return Ok(()),
            _ if !part.is_empty() && !mappings.is_changeable(&part) => return Err(EINVAL.because(NOT_DATA)),
            Advice::DontNeed => mappings.discard(part)?,
            Advice::Free => {
                mappings.regions_in(part.clone()).iter().try_for_each(|(_, region)| require_private(region))?;
                mappings.discard(part)?;
            }
            Advice::DontFork | Advice::DoFork | Advice::WipeOnFork | Advice::KeepOnFork => {
                mappings.require_room_for_regions(account)?;
                mappings.set_in_child(part, |region| match (advice, region.in_child) {
                    (Advice::DontFork, _) => Ok(InChild::Nothing),
                    (Advice::WipeOnFork, _) => require_private(region).map(|()| InChild::Zeros),
                    (Advice::DoFork, InChild::Nothing) | (Advice::KeepOnFork, InChild::Zeros) => Ok(InChild::Copy),
                    (_, unchanged) => Ok(unchanged),
                })?;
            }
        }
        if range.is_empty() { Ok(()) } else { mappings.require_mapped(&range) }
    }

    /// `MADV_REMOVE`: makes a hole in whatever is shared in `range`.
    pub fn remove_backing(&self, range: Range<u64>) -> Result<()> {
        let regions = self.mappings.lock().regions_in(range.clone());
        for (part, region) in regions {
            if region.is_locked || !matches!(region.kind, Kind::File(_) | Kind::SharedAnonymous(_)) {
                return Err(EINVAL.because("the memory is locked, or belongs to no file and is not shared"));
            }
            let view = region.shared_view().filter(|view| view.may_write);
            let view = view.ok_or(EACCES.because("the mapping is private, or could never be written"))?;
            if view.backing.anonymous_size().is_none() {
                view.backing.punch(view.offsets_of(&part))?;
            } else {
                let _admission = object::admission();
                view.promote()?;
                view.backing.object().discard(view.offsets_of(&part), || Ok(()))?;
            }
            sched::give_way()?;
        }
        if range.is_empty() { Ok(()) } else { self.require_mapped(&range) }
    }

    /// `MADV_POPULATE_*`: adds the pages as accesses that need these rights would, but kills no process for them.
    pub fn prefault(&self, range: Range<u64>, needed: Rights) -> Result<()> {
        for page in range.step_by(PAGE as usize) {
            retry(|| {
                self.mappings.lock().resolve(page, needed).map_err(|cause| match cause {
                    Cause::Unmapped => ENOMEM.because("part of the range is not mapped"),
                    Cause::Forbidden => EINVAL.because("the mapping does not allow that access"),
                    cause => Fault { address: page, cause }.into(),
                })
            })?;
            sched::give_way()?;
        }
        Ok(())
    }

    /// Hands the stores in `range` to their files, and makes them durable if `waits`.
    pub fn sync(&self, range: Range<u64>, waits: bool) -> Result<()> {
        for (part, view) in self.shared_views(range.clone()) {
            let (object, offsets) = (view.backing.object(), view.offsets_of(&part));
            match view.backing.anonymous_size() {
                Some(_) => {}
                None if waits => {
                    let written = object.write_back(offsets, Clean::All);
                    let synced = view.backing.sync();
                    object.take_failure().and(written).and(synced)?;
                }
                None => object.write_back(offsets, Clean::None)?,
            }
            sched::give_way()?;
        }
        self.require_mapped(&range)
    }

    pub fn require_mapped(&self, range: &Range<u64>) -> Result<()> {
        self.mappings.lock().require_mapped(range)
    }

    /// The bytes of `range` that exist in the window.
    pub fn resident_in(&self, range: &Range<u64>) -> u64 {
        let mappings = self.mappings.lock();
        let runs = mappings.window().pages().overlapping(range).map(|(run, _)| intersect(run, range));
        runs.map(|run| run.end - run.start).sum()
    }

    /// For each page of `range`, which the caller has bounded, whether it exists.
    pub fn residency(&self, range: Range<u64>) -> Vec<u8> {
        let mappings = self.mappings.lock();
        let window = mappings.window();
        let is_present = |page| {
            window.pages().contains_key(&page) || mappings.is_deferred(page) || window.allows(page, Rights::READ)
        };
        range.step_by(PAGE as usize).map(|page| is_present(page).into()).collect()
    }
}

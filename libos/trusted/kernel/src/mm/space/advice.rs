//! What a SIP asks about the contents of memory that stays mapped. Every range is whole pages.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::AddressSpace;
use super::calls::NOT_DATA;
use crate::account::Account;
use crate::base::*;
use crate::mm::mappings::Clean;
use crate::mm::region::InChild;
use crate::mm::{Region, intersect};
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

    /// For each page of `range`, which the caller has bounded, whether it exists.
    pub fn residency(&self, range: Range<u64>) -> Vec<u8> {
        let mappings = self.mappings.lock();
        let window = mappings.window();
        let is_present = |page| window.pages().contains_key(&page) || window.allows(page, Rights::READ);
        range.step_by(PAGE as usize).map(|page| is_present(page).into()).collect()
    }
}

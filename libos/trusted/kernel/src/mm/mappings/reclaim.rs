//! Giving back, when memory is short, the pages that no SIP would miss: those set aside or parked,
//! and those that hold only zeros. An enclave cannot see which pages were touched, so the last is how it finds the ones
//! that were added ahead in vain.
//!
//! Nothing here sleeps or gives way.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Page, STEP, backend, pages};
use rangemap::RangeSet;

use super::Mappings;
use crate::base::*;
use crate::mm::{EVERYWHERE, MAPPABLE, intersect, sweep};

/// Whether `bytes` that are in use now may stay for a later mapping.
pub(super) fn may_keep(bytes: u64) -> bool {
    bytes <= pages::limit() / 4 && pages::used() <= pages::limit() / 4 * 3
}

impl Mappings {
    /// Frees about a [`STEP`] at most. Returns whether it found anything.
    pub fn give_back_some(&mut self) -> bool {
        if !self.window.has_ended() && self.window.withdraw_promise() {
            return true;
        }
        while backend::pages().can_give_back()
            && !self.window.has_ended()
            && let Some(gap) = self.checked.gaps(&MAPPABLE).next()
        {
            let in_map = self.window.pages().overlapping(&gap).next().map(|(run, _)| run.start);
            let parked = self.window.parked().overlapping(&gap).next().map(|(run, _)| run.start);
            let start = in_map.into_iter().chain(parked).min().map_or(gap.end, |start| start.max(gap.start));
            let step = start..gap.end.min(start + STEP);
            self.checked.insert(gap.start..step.end);
            if !step.is_empty() && self.remove_kept(step.clone()) | self.remove_zeros(step) {
                return true;
            }
        }
        false
    }

    /// Removes some of the stale pages. Once none is left, it marks those for the next sweep and returns false.
    pub fn sweep_some(&mut self) -> bool {
        if self.window.has_ended() {
            return false;
        }
        let Some(run) = self.stale.first() else {
            self.stale = self.kept_in(EVERYWHERE).into_iter().collect();
            if !self.stale.is_empty() {
                sweep::schedule();
            }
            return false;
        };
        let step = run.start..run.end.min(run.start + STEP);
        self.stale.remove(step.clone());
        self.remove_kept(step);
        true
    }

    /// Unmaps the private memory of a SIP that has been killed.
    pub fn strip(&mut self) {
        self.loan.upgrade().inspect(|loan| loan.break_off());
        for (range, _) in self.regions_in(EVERYWHERE).into_iter().filter(|(_, region)| region.is_anonymous()) {
            self.regions.remove(range.clone());
            self.forget_deferred(&range);
            self.window.remove(range);
        }
    }

    /// The runs of `range` that are only kept for a later mapping.
    fn kept_in(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let set_aside = self.window.pages().overlapping(&range).filter(|(_, page)| page.is_set_aside());
        let runs = set_aside.map(|(run, _)| run).chain(self.window.parked().overlapping(&range).map(|(run, _)| run));
        runs.map(|run| intersect(run, &range)).collect()
    }

    /// Returns whether there were any.
    fn remove_kept(&mut self, step: Range<u64>) -> bool {
        self.kept_in(step).into_iter().map(|run| self.window.remove(run)).count() > 0
    }

    /// Removes the pages that hold what a fault would put there anyway. Returns whether there were any.
    fn remove_zeros(&mut self, step: Range<u64>) -> bool {
        let mut any = false;
        for (run, page) in self.window.pages_in(step) {
            let Page::Data(rights) = page else { continue };
            for zeros in self.zeros_in(run) {
                // The SIP may be running, so only a look at pages that it cannot write to is final.
                self.window.set_rights(zeros.clone(), Rights::READ);
                let still_zeros = self.zeros_in(zeros.clone());
                still_zeros.iter().for_each(|run| self.window.remove(run.clone()));
                still_zeros.gaps(&zeros).for_each(|written| self.window.set_rights(written, rights));
                any |= !still_zeros.is_empty();
            }
        }
        any
    }

    fn zeros_in(&self, run: Range<u64>) -> RangeSet<u64> {
        let is_needless = |page: &Range<u64>| {
            self.window.is_zeros(page.start)
                && self
                    .regions
                    .get(&page.start)
                    .is_none_or(|region| !region.is_locked && self.starts_as_zeros(page, region))
        };
        run.step_by(PAGE as usize).map(|start| start..start + PAGE).filter(is_needless).collect()
    }
}

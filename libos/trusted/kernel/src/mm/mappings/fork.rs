//! Copying a window for `fork`. Pointers are offsets, so the bytes need no change. An enclave has no dirty bits and
//! cannot map a page twice, so there is no copying on write, and the parent's other threads wait for the copy. A large
//! process with one thread [defers](super::deferred) most of it.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window, pages};
use rangemap::RangeSet;

use super::deferred::{Loan, Observed};
use super::{Mappings, may_patch_code};
use crate::account::Account;
use crate::base::*;
use crate::mm::domain::{Lease, Size};
use crate::mm::region::{InChild, Region};
use crate::mm::{EVERYWHERE, MAPPABLE, intersect};

/// Less than this is copied sooner than a wrong guess about the child would be made up for.
const LARGE: u64 = 4 << 20;

impl Mappings {
    /// There must be nothing [to promote](Self::first_to_promote). If the caller `can_wait`, it may be given a loan.
    pub fn fork(&mut self, account: &Arc<Account>, can_wait: bool) -> Result<(Self, Option<Arc<Loan>>)> {
        self.copy_deferred(&EVERYWHERE)?;
        let bytes = self.bytes_to_charge();
        let charge = (bytes > 0).then(|| account.charge(bytes)).transpose()?;
        let mut regions = self.regions.clone();
        for (range, region) in self.regions.iter() {
            if region.in_child == InChild::Nothing {
                regions.remove(range.clone());
            } else if region.is_locked {
                regions.insert(range.clone(), Region { is_locked: false, ..region.clone() });
            }
        }
        let code = self.code.clone().expect("only a SIP with window guards can fork");
        let _pause = self.threads.pause();
        self.window.withdraw_promise();
        let inherited = self.inherited_pages();
        let size: u64 = inherited.iter().map(|(run, _)| run.end - run.start).sum();
        // A debugger writes to a process that stands still. And a fork that lacks the memory must fail now.
        let may_be_thin = size >= LARGE && can_wait && !self.threads.are_many() && may_patch_code();
        let is_thin = may_be_thin && pages::has_room(size + pages::limit() / 8) && self.habit().favours_thin();
        let wanted = if is_thin { Size::AtMost(size / 2) } else { Size::Like(size) };
        let mut scrubber = Lease::take(self.window.program(), &code, wanted)?;
        let mut deferred = RangeSet::new();
        for (run, rights) in &inherited {
            if !is_thin || *rights != Rights::READ_WRITE {
                scrubber.copy(&mut self.window, run.clone(), *rights)?;
                continue;
            }
            // The pages that the window has are those that earlier children have touched.
            deferred.insert(run.clone());
            for (part, _) in scrubber.pages_in(run.clone()) {
                deferred.remove(part.clone());
                scrubber.copy(&mut self.window, part, *rights)?;
            }
        }

        let mut child = Self::new(scrubber.finish(), regions, self.heap.clone(), self.mappings_top);
        child.window.inherit_history(&self.window);
        child.charge = charge;
        let mut done = MAPPABLE.start;
        for (run, _) in inherited {
            child.clear(core::mem::replace(&mut done, run.end)..run.start, &self.window)?;
        }
        child.clear(done..MAPPABLE.end, &self.window)?;
        if self.window.links().count() > 0 {
            child.link(MAPPABLE)?;
        }
        child.adopt_code(code)?;
        child.observed = (may_be_thin && !is_thin).then(|| Observed::from_now(self.habit()));
        let loan = (!deferred.is_empty()).then(|| self.lend(&mut child, deferred));
        Ok((child, loan))
    }

    /// The runs of pages whose contents the child gets, with their rights. It loads the `Constant` ones itself.
    fn inherited_pages(&self) -> Vec<(Range<u64>, Rights)> {
        // A shared file's pages are read again from the file, which may change before the child is known to map it.
        let copied = self
            .regions
            .iter()
            .filter(|(_, region)| region.in_child == InChild::Copy && region.shared_view().is_none());
        let mut runs = Vec::with_capacity(self.window.pages().len());
        for (range, _) in copied {
            let data = self.window.pages().overlapping(range).filter(|(_, page)| matches!(page, Page::Data(_)));
            runs.extend(data.map(|(run, page)| (intersect(run, range), page.rights())));
        }
        runs
    }

    /// Makes `range`, which has been scrubbed, behave as if it had no pages.
    fn clear(&mut self, range: Range<u64>, parent: &Window) -> Result<()> {
        for (run, page) in self.window.pages_in(range) {
            for (part, region) in self.regions_in(run.clone()) {
                self.reset_pages(part, &region)?;
            }
            let Range { start, end } = self.window.untouched();
            for gap in self.regions.gaps(&run).collect::<Vec<_>>() {
                // Those of a shared object are kept for when the child loads it.
                if page != Page::Constant || gap.start < self.heap.start {
                    self.set_aside_like(parent, intersect(&gap, &(0..start)));
                    self.set_aside_like(parent, intersect(&gap, &(end..MAPPABLE.end)));
                }
            }
        }
        Ok(())
    }

    /// Makes the pages of `range`, which is not mapped, fault. That takes an exit, and so is left out where the parent
    /// has released them.
    fn set_aside_like(&mut self, parent: &Window, range: Range<u64>) {
        let mut done = range.start;
        for (run, page) in parent.pages_in(range.clone()) {
            if page == Page::Released {
                self.window.hide(done..run.start);
                self.window.release(run.clone());
                done = run.end;
            }
        }
        self.window.hide(done..range.end);
    }
}

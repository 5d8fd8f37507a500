//! Copying a window for `fork`. Pointers are offsets, so the bytes need no change. An enclave has no dirty bits and
//! cannot map a page twice, so there is no copying on write, and the parent's other threads wait for the copy.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window};

use super::Mappings;
use crate::account::Account;
use crate::base::*;
use crate::mm::domain::Lease;
use crate::mm::region::{InChild, Region};
use crate::mm::{MAPPABLE, intersect};

impl Mappings {
    /// There must be nothing [to promote](Self::first_to_promote).
    pub fn fork(&mut self, account: &Arc<Account>) -> Result<Self> {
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
        let mut scrubber = Lease::take(self.window.program(), &code)?;
        let _pause = self.threads.pause();
        let inherited = self.inherited_pages();
        for (run, rights) in &inherited {
            scrubber.copy(&mut self.window, run.clone(), *rights)?;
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
        Ok(child)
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

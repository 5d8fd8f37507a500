//! Copying a window for `fork`. Pointers are offsets, so the bytes need no change. An enclave has no dirty bits and
//! cannot map a page twice, so there is no copying on write.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window, pages, pool};

use super::region::{InChild, Kind};
use super::space::Space;
use super::warm::Lease;
use super::{MAPPABLE, Memory, intersect, pressure};
use crate::prelude::*;

impl Memory {
    pub fn fork(&self) -> Result<Arc<Self>> {
        if pool::is_used() {
            return Err(ENOSYS.because(
                "with MPX guards pointers are absolute, so there is no fork; use posix_spawn, or build with window guards",
            ));
        }
        // Otherwise a fork bomb would leave nothing for the page faults of the SIPs that exist, and get them killed.
        pressure::ensure_available((pages::limit() / 8) as usize)?;
        let child = Self::around(pressure::retry(|| self.space.lock().fork())?);
        child.register_shared_views();
        Ok(child)
    }
}

impl Space {
    fn fork(&mut self) -> Result<Self> {
        let mut regions = self.regions.clone();
        for (range, region) in self.regions.iter() {
            if region.in_child == InChild::Nothing {
                regions.remove(range.clone());
            } else if region.kind == Kind::SharedAnonymous || (region.shared_view().is_some() && region.is_writable()) {
                return Err(ENOSYS.because(
                    "MAP_SHARED memory cannot be shared with a forked child; unmap it first, or use threads or posix_spawn",
                ));
            }
        }
        let window = Lease::take(self.window.program())?;
        let mut child = Self::new(window, regions, self.heap.clone(), self.mappings_top);
        child.window.untouched = self.window.untouched.clone();

        // Each range of the child's window is either copied or cleared, so nothing of its last SIP remains.
        let mut done = MAPPABLE.start;
        for (run, page) in self.inherited_pages() {
            child.clear(done..run.start, &self.window);
            if let Page::Data(rights) = page {
                self.copy_to(&mut child, run.clone(), rights)?;
            }
            done = run.end;
        }
        child.clear(done..MAPPABLE.end, &self.window);
        Ok(child)
    }

    /// The runs of pages whose contents the child gets. It has the `Fixed` and `Constant` ones already.
    fn inherited_pages(&self) -> Vec<(Range<u64>, Page)> {
        // A shared file's pages are read again from the file, which may change before the child is known to map it.
        let copied = self
            .regions
            .iter()
            .filter(|(_, region)| region.in_child == InChild::Copy && region.shared_view().is_none());
        let mut runs = Vec::with_capacity(self.window.pages().len());
        for (range, _) in copied {
            runs.extend(self.window.pages().overlapping(range).map(|(run, &page)| (intersect(run, range), page)));
        }
        runs
    }

    /// Copies the pages of `run`, which have these `rights`, to the same place in `child`.
    fn copy_to(&mut self, child: &mut Self, run: Range<u64>, rights: Rights) -> Result<()> {
        if rights == Rights::READ_WRITE && child.window.copy_from(&self.window, run.clone()).is_ok() {
            return Ok(());
        }
        child.window.add_zeroed(run.clone())?;
        child.window.set_rights(run.clone(), Rights::READ_WRITE);
        self.window.set_rights(run.clone(), rights | Rights::READ);
        child.window.copy_from(&self.window, run.clone()).expect("both sides have the rights");
        self.window.set_rights(run.clone(), rights);
        child.window.set_rights(run, rights);
        Ok(())
    }

    /// Makes `range` behave as if it had no pages.
    fn clear(&mut self, range: Range<u64>, parent: &Window) {
        for (run, page) in self.window.pages_in(range) {
            if page == Page::Fixed {
                continue;
            }
            if page == Page::Constant {
                self.window.remove(run);
                continue;
            }
            self.zero(run.clone());
            for (part, region) in self.regions_in(run.clone()) {
                let reads_as_zeros = region.is_anonymous()
                    || (region.kind == Kind::Program && self.window.program().bytes_in(&part).is_empty());
                if !(reads_as_zeros && region.is_writable()) {
                    self.window.remove(part);
                }
            }
            let Range { start, end } = self.window.untouched;
            for gap in self.regions.gaps(&run).collect::<Vec<_>>() {
                self.set_aside_like(parent, intersect(&gap, &(0..start)));
                self.set_aside_like(parent, intersect(&gap, &(end..MAPPABLE.end)));
            }
        }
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

//! Copying a window for `fork`. Pointers are offsets, so the bytes need no change. An enclave has no dirty bits and
//! cannot map a page twice, so there is no copying on write, and the parent's other threads wait for the copy.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window, pool};

use super::region::{InChild, Kind};
use super::space::Space;
use super::warm::Lease;
use super::{EVERYWHERE, MAPPABLE, Memory, intersect, pressure, steps};
use crate::prelude::*;
use crate::process::Account;
use crate::sched;

impl Memory {
    /// `account` pays for the child's regions until [`Self::charge_to`] names another.
    pub fn fork(&self, account: &Arc<Account>) -> Result<Arc<Self>> {
        if pool::is_used() {
            return Err(ENOSYS.because(
                "with MPX guards pointers are absolute, so there is no fork; use posix_spawn, or build with window guards",
            ));
        }
        pressure::check_room_to_fork(self, account.user())?;
        let size = || self.sizes().resident;
        let child = Self::around(pressure::insist(Some(self), size, || self.space.lock().fork(account))?);
        child.shared_views(EVERYWHERE).iter().for_each(|(_, view)| view.register(&child));
        Ok(child)
    }

    pub fn charge_to(&self, account: &Arc<Account>) {
        if let Some(charge) = &mut self.space.lock().charge {
            charge.move_to(account);
        }
    }
}

impl Space {
    fn fork(&mut self, account: &Arc<Account>) -> Result<Self> {
        let bytes = self.bytes_to_charge();
        let charge = (bytes > 0).then(|| account.charge(bytes)).transpose()?;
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
        child.charge = charge;

        // Each range of the child's window is either copied or cleared, so nothing of its last SIP remains.
        let _pause = self.threads.pause();
        let mut done = MAPPABLE.start;
        for (run, page) in self.inherited_pages() {
            child.clear(done..run.start, &self.window);
            if let Page::Data(rights) = page {
                for step in steps(run.clone()) {
                    sched::give_way()?;
                    self.copy_to(&mut child, step, rights)?;
                }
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
                if !(self.starts_as_zeros(&part, &region) && region.is_writable()) {
                    self.drop_pages(part, Window::park_zeroed);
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

//! The pages of a memory object that lie in this window, and which of them are dirty.
//!
//! A page of a shared mapping is *dirty* while it is writable, and becomes so by a fault. Only its bytes tell whether
//! it has changed since it was last written back. Without demand paging, every page of a writable mapping is always
//! dirty.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Inaccessible, Page, STEP, Window};
use rangemap::RangeSet;

use super::{Mappings, has_demand_paging};
use crate::base::*;
use crate::mm::region::View;
use crate::mm::{EVERYWHERE, give_way, intersect, page_down, page_up, whole_pages, write_back};

/// Which pages a write-back leaves clean. That takes an exit, and a fault at the next store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clean {
    None,
    Unchanged,
    All,
}

/// One shared mapping of part of an object.
pub struct Mapped {
    pub addresses: Range<u64>,
    pub view: View,
    pub writable: bool,
}

impl Mappings {
    pub(super) fn note_dirty(&mut self) {
        if !core::mem::replace(&mut self.may_be_dirty, true) {
            write_back::list(self.this.clone());
        }
    }

    pub(super) fn note_clean(&mut self) {
        if core::mem::take(&mut self.may_be_dirty) {
            write_back::unlist(&self.this);
        }
    }

    /// The first dirty run in `range`, cut down to a step, with its mapping.
    pub(super) fn first_dirty(&self, range: Range<u64>) -> Option<(Range<u64>, View)> {
        if !self.may_be_dirty || range.is_empty() {
            return None;
        }
        self.regions.overlapping(&range).find_map(|(whole, region)| {
            let (view, part) = (region.copied_view().filter(|_| region.is_writable())?, intersect(whole, &range));
            let (run, _) = self.window.pages().overlapping(&part).find(|(_, page)| **page == Page::WRITABLE)?;
            let run = intersect(run, &part);
            Some((run.start..run.end.min(run.start + STEP), view.clone()))
        })
    }

    /// Writes the changed pages of shared mappings in `range` to their files. One that cannot be written stays dirty,
    /// and its file keeps the error for the next sync.
    pub fn write_back(&mut self, range: Range<u64>, clean: Clean) -> Result<()> {
        let clean = if has_demand_paging() { clean } else { Clean::None };
        let (mut next, mut result) = (range.start, Ok(()));
        while let Some((step, view)) = self.first_dirty(next..range.end) {
            next = step.end;
            result = result.and(self.write_back_step(step, &view, clean));
            give_way();
        }
        result
    }

    fn write_back_step(&mut self, step: Range<u64>, view: &View, clean: Clean) -> Result<()> {
        if clean == Clean::All {
            // This comes first, so that a store is either seen below or faults.
            self.window.set_rights(step.clone(), Rights::READ);
        }
        let (mut ours, mut theirs) = (vec![0; PAGE as usize], vec![0; PAGE as usize]);
        let (mut unchanged, mut result) = (RangeSet::new(), Ok(()));
        for address in step.step_by(PAGE as usize) {
            self.window.read(address, &mut ours).expect("the page is readable");
            match view.backing.write_back(view.offset_of(address), &ours, &mut theirs) {
                Ok(false) if clean == Clean::Unchanged => unchanged.insert(address..address + PAGE),
                Ok(_) => {}
                Err(error) => {
                    self.window.set_rights(address..address + PAGE, Rights::READ_WRITE);
                    result = Err(error);
                }
            }
        }
        unchanged.into_iter().try_for_each(|run| self.write_back_step(run, view, Clean::All)).and(result)
    }

    /// Writes back the first dirty step from `address` on, and returns its end.
    pub fn write_back_some(&mut self, address: u64) -> Option<u64> {
        let Some((step, _)) = self.first_dirty(address..u64::MAX) else {
            if self.first_dirty(EVERYWHERE).is_none() {
                self.note_clean();
            }
            return None;
        };
        let _ = self.write_back(step.clone(), Clean::Unchanged);
        Some(step.end)
    }

    pub fn shared_in(&self, range: Range<u64>) -> impl Iterator<Item = Mapped> {
        self.regions.overlapping(range.clone()).filter_map(move |(whole, region)| {
            let view = region.shared_view()?.clone();
            Some(Mapped { addresses: intersect(whole, &range), view, writable: region.is_writable() })
        })
    }

    /// Brings a mapping's `addresses` into line with a change to their file. A dirty page gets it from `write`, which
    /// leaves the stores to its other bytes alone, and a clean one is read again when it is next touched.
    pub fn show(
        &mut self,
        addresses: Range<u64>,
        write: impl Fn(&Window, Range<u64>) -> core::result::Result<(), Inaccessible>,
    ) {
        for (run, page) in self.window.pages_in(whole_pages(&addresses)) {
            let part = intersect(&run, &addresses);
            if !has_demand_paging() || page == Page::WRITABLE {
                self.overwrite(&part, |window| write(window, part.clone()));
            } else {
                self.drop_pages(run, Window::park);
            }
        }
    }

    /// The same after the file has lost its data there.
    pub fn show_hole(&mut self, addresses: Range<u64>) {
        // The pages at the two ends may hold stores that are to be kept.
        if has_demand_paging() {
            self.drop_pages(page_up(addresses.start)..page_down(addresses.end), Window::park);
        }
        self.show(addresses, Window::zero);
    }

    /// Lets `write` change `range`, which lies in one region, whatever rights that has.
    fn overwrite(&mut self, range: &Range<u64>, write: impl FnOnce(&Window) -> core::result::Result<(), Inaccessible>) {
        let rights = self.regions.get(&range.start).expect("the range is mapped").rights;
        self.window.set_rights(whole_pages(range), Rights::READ_WRITE);
        write(&self.window).expect("the pages are writable");
        self.window.set_rights(whole_pages(range), rights);
    }
}

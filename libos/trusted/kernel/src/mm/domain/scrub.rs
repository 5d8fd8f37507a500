//! Why a domain that is used again holds nothing of its last SIP. The whole argument is in this file.
//!
//! [`expose`] makes every page that could hold such bytes writable, before the domain goes to the cache. A [`Scrubber`]
//! then passes over the window once, from the bottom up, and writes every writable page: with what the new SIP is to
//! find there, or else with zeros. It gives the domain out only at the top. What stays is `Constant`: the read-only
//! segments of the program and of [public](crate::mm::mappings) objects, as their files have them.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Parked, Window};

use super::Lease;
use crate::base::*;
use crate::mm::mappings::ahead;
use crate::mm::{MAPPABLE, give_way, intersect, steps};
use crate::sched;

/// Leaves only pages that are public objects' own, are writable, or have never held anything, and no link.
pub(super) fn expose(window: &mut Window) {
    window.links_mut().remove(MAPPABLE);
    let used = window.parked().iter().filter(|(_, holds)| **holds != Parked::Nothing);
    for run in used.map(|(run, _)| run.clone()).collect::<Vec<_>>() {
        window.unpark(run);
        give_way();
    }
    let is_odd = |(_, page): &(&Range<u64>, &Page)| !matches!(**page, Page::Fixed | Page::Constant | Page::WRITABLE);
    let odd: Vec<_> = window.pages().iter().filter(is_odd).map(|(run, _)| run.clone()).collect();
    for run in odd {
        window.set_rights(run, Rights::READ_WRITE);
        give_way();
    }
}

/// Zeros the writable pages that exist in `range`.
pub fn zero(window: &Window, range: Range<u64>) {
    if !range.is_empty() {
        for (run, _) in window.pages().overlapping(&range).filter(|(_, page)| **page == Page::WRITABLE) {
            for step in steps(intersect(run, &range)) {
                window.zero(step).expect("the pages are writable");
                give_way();
            }
        }
    }
}

pub struct Scrubber {
    lease: Lease,
    /// Nothing of the last SIP is left below this.
    done: u64,
}

impl Scrubber {
    pub(super) fn new(lease: Lease) -> Self {
        Self { lease, done: MAPPABLE.start }
    }

    fn skip_to(&mut self, address: u64) {
        assert!(self.done <= address, "a window is scrubbed from the bottom up");
        zero(&self.lease, core::mem::replace(&mut self.done, address)..address);
    }

    pub fn pages_in(&self, range: Range<u64>) -> Vec<(Range<u64>, Page)> {
        self.lease.pages_in(range)
    }

    /// Gives pages back, which saves zeroing them.
    pub fn remove(&mut self, range: Range<u64>) {
        self.lease.remove(range);
    }

    /// Copies the pages of `run`, which have these `rights`, from the same place in `parent`.
    pub fn copy(&mut self, parent: &mut Window, run: Range<u64>, rights: Rights) -> Result<()> {
        self.skip_to(run.start);
        let child = &mut *self.lease;
        for step in steps(run.clone()) {
            sched::give_way()?;
            let is_plain = rights == Rights::READ_WRITE;
            if is_plain && !child.pages().contains_key(&step.start) {
                ahead::start(child, step.start..run.end.min(step.start + ahead::MOST), false);
            }
            if !is_plain || child.copy_from(parent, step.clone()).is_err() {
                child.withdraw_promise();
                child.add_zeroed(step.clone())?;
                child.set_rights(step.clone(), Rights::READ_WRITE);
                parent.set_rights(step.clone(), rights | Rights::READ);
                child.copy_from(parent, step.clone()).expect("both sides have the rights");
                parent.set_rights(step.clone(), rights);
                child.set_rights(step.clone(), rights);
            }
            self.done = step.end;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Lease {
        self.skip_to(MAPPABLE.end);
        self.lease
    }
}

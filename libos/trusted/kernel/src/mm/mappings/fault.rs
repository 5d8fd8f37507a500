//! Page faults, whether a SIP's own or found by a copy on its behalf. They are judged by the regions and the page map
//! alone, since the host can make any page fault.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::{OutOfMemory, Page, Parked};

use super::growth::{self, MAX_BATCH};
use super::{Mappings, ahead, has_demand_paging};
use crate::base::*;
use crate::mm::region::{Kind, Region};
use crate::mm::{intersect, page_down, page_up, sweep};

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub address: u64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Unmapped,
    Forbidden,
    /// The page lies past the end of its file, or the file cannot be read, or has no room for a store. For an
    /// object, the file may also have changed.
    NoData,
    OutOfMemory,
    /// The page is shared between windows, and the instruction cannot reach such a page.
    NotForSharing,
}

impl From<OutOfMemory> for Cause {
    fn from(_: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

impl Cause {
    /// For an error in loading an object's page.
    pub fn of(error: Error) -> Self {
        match error.errno {
            ENOMEM => Self::OutOfMemory,
            EFAULT => Self::Unmapped,
            _ => Self::NoData,
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.cause.into()
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Unmapped => EFAULT.because("the address is not mapped"),
            Cause::Forbidden | Cause::NotForSharing => EFAULT.because("the mapping does not allow that access"),
            Cause::NoData => EFAULT.because("the mapped file has no data there"),
            Cause::OutOfMemory => OutOfMemory.into(),
        }
    }
}

impl Mappings {
    pub fn resolve(&mut self, address: u64, needed: Rights) -> core::result::Result<(), Cause> {
        let (range, region) = self.regions.get_key_value(&address).ok_or(Cause::Unmapped)?;
        if !region.rights.contains(needed) {
            return Err(Cause::Forbidden);
        }
        if needed == Rights::EXECUTE {
            return self.load_code(address);
        }
        if let Some((view, share)) = region.hole() {
            return share.resolve(view.offset_of(address), needed);
        }
        let (range, region) = (range.clone(), region.clone());
        let page = page_down(address)..page_down(address) + PAGE;
        self.window.keep_promise(address, ahead::CATCH_UP);
        if !self.window.pages().contains_key(&address) {
            self.add_batch(&page, range, &region);
        }
        // Near the limit or the end of a file, only the one page that matters can tell what is wrong.
        self.copy_deferred(&page)?;
        if !self.window.pages().contains_key(&address) {
            self.fill(page.clone(), &region.kind, region.rights)?;
        }
        // Otherwise making room for an instruction's second page could take its first away, for ever.
        if !self.checked.is_empty() {
            self.checked.insert(page.clone());
        }
        if needed == Rights::WRITE && self.window.pages().get(&address) != Some(&Page::WRITABLE) {
            if let Some(view) = region.copied_view() {
                view.backing.reserve(view.offset_of(page.start)).map_err(|_| Cause::NoData)?;
                self.note_dirty();
            }
            self.window.set_rights(page, region.rights);
        }
        Ok(())
    }

    /// The driver adds a page before the enclave can refuse the access. Only once that is accepted can it be counted
    /// against the limit, and be given back.
    pub fn count_stray_page(&mut self, address: u64) -> core::result::Result<(), Cause> {
        let page = page_down(address)..page_down(address) + PAGE;
        // The driver has added it, whether or not it is promised.
        self.window.keep_promise(address, 1);
        let exists = self.window.pages().contains_key(&address) || self.window.parked().contains_key(&address);
        if !exists && has_demand_paging() && intersect(&page, &self.mappable()) == page {
            self.window.park_new(page.start)?;
            self.checked.remove(page);
            sweep::schedule();
        }
        Ok(())
    }

    /// `range`, and below the lowest mapping also the addresses that the SIP has never mapped. `malloc` maps a few
    /// pages at a time, and spare pages there save a fault for each request.
    fn with_room_to_grow(&self, range: Range<u64>, region: &Region) -> Range<u64> {
        let untouched = self.window.untouched();
        match range.start == untouched.end && region.kind == Kind::Anonymous && region.is_writable() {
            true => untouched.start..range.end,
            false => range,
        }
    }

    /// Adds `page`, which is missing, and those that are likely to be touched next. It may fail.
    fn add_batch(&mut self, page: &Range<u64>, range: Range<u64>, region: &Region) {
        let room = self.with_room_to_grow(range, region);
        let (batch, _) = growth::around(self.window.pages(), page, &room, MAX_BATCH);
        if self.is_deferred(page.start) {
            let _ = self.copy_deferred(&self.alike_in_deferral(batch, page.start));
            return;
        }
        let room = self.alike_in_deferral(room, page.start);
        if self.add_ahead(page, &room, region) {
            return;
        }
        let mut batch = intersect(&batch, &room);
        if let Kind::Segment(loaded) = &region.kind {
            let chunks = intersect(&loaded.whole_chunks(&batch), &room);
            batch = self.window.pages().gaps(&chunks).find(|gap| gap.contains(&page.start)).unwrap_or(batch);
        }
        self.checked.remove(batch.clone());
        let _ = self.fill(batch, &region.kind, region.rights);
    }

    /// Adds the pages of `range`, which has none. Of a file's, it adds those that have data, if the first does.
    fn fill(&mut self, range: Range<u64>, kind: &Kind, rights: Rights) -> core::result::Result<(), Cause> {
        let zeros = || vec![0; (range.end - range.start) as usize];
        let (bytes, page) = match kind {
            Kind::Segment(loaded) if loaded.has_bytes_in(&range) || rights != Rights::READ_WRITE => {
                let (bytes, rights) = (loaded.contents(&range).map_err(Cause::of)?, rights & Rights::READ_WRITE);
                let is_constant = rights == Rights::READ && loaded.is_constant(&range);
                (bytes, if is_constant { Page::Constant } else { Page::Data(rights) })
            }
            Kind::File(view) => {
                let mut bytes = zeros();
                let length = view.backing.read_at(view.offset_of(range.start), &mut bytes).unwrap_or(0);
                bytes.truncate(page_up(length as u64) as usize);
                (bytes, Page::Data(if view.shared { rights & Rights::READ } else { rights }))
            }
            _ if rights == Rights::READ_WRITE => {
                let is_used = self.window.parked().overlapping(&range).any(|(_, holds)| *holds == Parked::Anything);
                let _pause = is_used.then(|| self.threads.pause());
                return Ok(self.window.add_zeroed(range)?);
            }
            _ => (zeros(), Page::Data(rights)),
        };
        if bytes.is_empty() {
            return Err(Cause::NoData);
        }
        let _pause = self.window.parked().overlaps(&range).then(|| self.threads.pause());
        Ok(self.window.add_filled(range.start, &bytes, page)?)
    }
}

//! Changes to an address space that a SIP asks for, with the checks that Linux makes. Every range is whole pages.

use core::ops::Range;

use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Window, backend, pages};

use super::AddressSpace;
use crate::account::Account;
use crate::base::*;
use crate::loader::Object;
use crate::mm::mappings::{Destination, Mappings};
use crate::mm::{Kind, Region, View, object, retry, write_back};

pub(super) const NOT_DATA: &str = "a SIP cannot change its code, its runtime page or anything outside its domain";

/// What a process may map.
pub struct Limits<'a> {
    /// `RLIMIT_AS`.
    pub total: u64,
    /// `RLIMIT_DATA`.
    pub data: u64,
    /// `RLIMIT_MEMLOCK`, unless the process may exceed it.
    pub locked: u64,
    pub account: &'a Arc<Account>,
}

impl Limits<'_> {
    /// Checks them before `size` more bytes like `region` are mapped.
    fn check(&self, mappings: &mut Mappings, size: u64, region: &Region) -> Result<()> {
        let exceeds = |limit, counts: fn(&Region) -> bool| {
            limit < WINDOW_SIZE && counts(region) && mappings.mapped(counts) + size > limit
        };
        if exceeds(self.total, |_| true) || exceeds(self.data, Region::is_data) {
            return Err(ENOMEM.because("that would exceed RLIMIT_AS or RLIMIT_DATA"));
        }
        if region.is_locked {
            self.check_locking(mappings, size).map_err(|error| EAGAIN.because(error.reason))?;
        }
        mappings.require_room_for_regions(self.account)
    }

    pub(super) fn check_object(&self, mappings: &mut Mappings, object: &Object) -> Result<()> {
        let writable = object.segments.iter().filter(|segment| segment.rights == Rights::READ_WRITE);
        let data = writable.map(|segment| segment.pages.end - segment.pages.start).sum();
        self.check(mappings, data, &Region::new(Rights::READ_WRITE, Kind::Anonymous))?;
        self.check(mappings, object.end(), &Region::new(Rights::READ, Kind::Anonymous))
    }
}

/// Where a new mapping goes.
#[derive(Clone, Copy)]
pub enum Address {
    /// There if that is free, and otherwise anywhere.
    Hint(u64),
    Replacing(u64),
    IfFree(u64),
}

impl Region {
    pub fn locked_if(self, is_locked: bool) -> Self {
        Self { is_locked, ..self }
    }

    /// Like Linux, promises more memory than there is, but refuses a single request that could never be met.
    pub fn check_plausible(&self, size: u64) -> Result<()> {
        match self.is_data() && size > pages::limit() && backend::pages().can_give_back() {
            true => Err(ENOMEM.because("that is more than the instance's memory limit")),
            false => Ok(()),
        }
    }
}

fn no_room() -> Error {
    ENOMEM.because(match backend::guards().domain_sizes() {
        Some(_) => "the domain has no free range that large; raise domain_pool.data_size in Occlum.json",
        None => "the SIP's 4 GiB have no free range that large",
    })
}

impl AddressSpace {
    /// Moves the break if it can, and returns where that is then.
    pub fn set_break(&self, new: u64, limits: &Limits) -> u64 {
        let heap = Region::new(Rights::READ_WRITE, Kind::Heap);
        let mut mappings = self.mappings.lock();
        mappings.set_break(new, |mappings, size| {
            heap.check_plausible(size).and(limits.check(mappings, size, &heap)).is_ok()
        });
        mappings.heap_end()
    }

    /// Returns the address of the new mapping. A file's view is as if that were zero.
    pub fn map(&self, address: Address, size: u64, mut region: Region, limits: &Limits) -> Result<u64> {
        let (Address::Hint(start) | Address::Replacing(start) | Address::IfFree(start)) = address;
        let wanted = start..start.saturating_add(size);
        let fixed = if matches!(address, Address::Hint(_)) { 0..0 } else { wanted.clone() };

        if let Some(view) = region.shared_view() {
            if view.may_write && view.backing.is_durable() {
                write_back::start()?;
            }
            view.register(&self.mappings);
        } else if let Some(view) = region.view_mut() {
            view.backing.object().before_read(view.offsets_of(&(0..size)))?;
        }
        let admission = region.shared_view().map(|_| object::admission());
        let is_writable = region.is_writable();
        if let Some(view) = region.view_mut().filter(|view| view.shared) {
            view.share = view.admit(view.offsets_of(&(0..size)), is_writable, &self.mappings, &fixed)?;
        }
        let mut mappings = self.mappings.lock();
        region.is_locked |= mappings.locks_new_mappings();
        let range = match address {
            Address::Hint(_) if !mappings.is_free(&wanted) => mappings.find_free(size).ok_or_else(no_room)?,
            _ if !mappings.is_changeable(&wanted) => return Err(EPERM.because(NOT_DATA)),
            Address::IfFree(_) if !mappings.is_free(&wanted) => {
                return Err(EEXIST.because("part of the range is mapped"));
            }
            _ => wanted,
        };
        let replaced: u64 = mappings.regions_in(fixed).iter().map(|(part, _)| part.end - part.start).sum();
        limits.check(&mut mappings, size - replaced, &region)?;
        if let Some(view) = region.view_mut() {
            view.bias = view.bias.wrapping_sub(range.start);
        }
        let is_locked = region.is_locked;
        mappings.map(range.clone(), region)?;
        drop((mappings, admission));
        if is_locked {
            // As on Linux, the mapping stands even if some pages are still to come.
            let _ = self.populate(range.clone());
        }
        Ok(range.start)
    }

    /// Unless the range `must_fault`, the SIP promises not to touch it, which saves an exit.
    pub fn unmap(&self, range: Range<u64>, must_fault: bool, account: &Arc<Account>) -> Result<()> {
        let mut mappings = self.mappings.lock();
        if mappings.is_beyond_domain(&range) {
            return Ok(());
        }
        if !mappings.is_changeable(&range) {
            return Err(EINVAL.because(NOT_DATA));
        }
        if mappings.would_split(&range) {
            mappings.require_room_for_regions(account)?;
        }
        mappings.unmap_by(range, if must_fault { Window::hide } else { Window::release });
        Ok(())
    }

    pub fn protect(&self, range: Range<u64>, rights: Rights, account: &Arc<Account>) -> Result<()> {
        let views = if rights.contains(Rights::WRITE) { self.shared_views(range.clone()) } else { Vec::new() };
        let _admission = views.first().map(|_| object::admission());
        for (part, view) in &views {
            if view.may_write {
                view.admit(view.offsets_of(part), true, &self.mappings, part)?;
            }
        }
        let mut mappings = self.mappings.lock();
        mappings.require_mapped(&range)?;
        if !mappings.is_changeable(&range) {
            return Err(EACCES.because(NOT_DATA));
        }
        mappings.require_room_for_regions(account)?;
        mappings.protect(range, rights)
    }

    /// Maps the object that is shared at `address` a second time, from there on, and returns where.
    pub fn map_again(&self, address: u64, size: u64, to: Address, limits: &Limits) -> Result<u64> {
        let mut region = self.mappings.lock().region_holding(&(address..address.saturating_add(1)))?;
        let view = region.view_mut().filter(|view| view.shared).ok_or(EINVAL.because("the mapping is private"))?;
        view.bias = view.offset_of(address);
        self.map(to, size, region, limits)
    }

    /// Makes `range`, which shares one file in one way, show that from `offset` on.
    pub fn show_offset(&self, range: Range<u64>, offset: u64, limits: &Limits) -> Result<()> {
        const NOT_ONE_FILE: Error = EINVAL.because("the range is not all a shared mapping of one writable file");

        let mappings = self.mappings.lock();
        mappings.require_mapped(&range).or(Err(NOT_ONE_FILE))?;
        let parts = mappings.regions_in(range.clone());
        drop(mappings);
        let rewound = |(_, mut region): (_, Region)| match &mut region.kind {
            Kind::File(view) if view.shared && view.may_write => {
                *view = View::new(view.backing.clone(), offset, true, true);
                Some(region)
            }
            _ => None,
        };
        let mut regions = parts.into_iter().map(rewound);
        let first = regions.next().flatten().filter(|first| regions.all(|other| other.as_ref() == Some(first)));
        self.map(Address::Replacing(range.start), range.end - range.start, first.ok_or(NOT_ONE_FILE)?, limits).map(drop)
    }

    /// Unmaps what is left of a mapping that started at `address` with offset zero, if its object `is_wanted`.
    pub fn unmap_whole(&self, address: u64, is_wanted: impl FnOnce(&View) -> bool) -> bool {
        let found = self.mappings.lock().whole_mapping_at(address);
        let Some((_, parts)) = found.filter(|(view, _)| is_wanted(view)) else { return false };
        let mut mappings = self.mappings.lock();
        for part in parts {
            // Another thread may have loaded an object there meanwhile.
            if mappings.is_changeable(&part) {
                mappings.unmap(part);
            }
        }
        true
    }

    /// Gives `old` a new size, and returns its address.
    pub fn remap(&self, old: Range<u64>, size: u64, destination: Destination, limits: &Limits) -> Result<u64> {
        let region = self.mappings.lock().region_holding(&old)?;
        let growth = size.saturating_sub(old.end - old.start);
        let _admission = region.shared_view().map(|_| object::admission());
        if let Some(view) = region.shared_view() {
            let start = view.offset_of(old.start);
            view.admit(start..start + size, region.is_writable(), &self.mappings, &old)?;
        }
        region.check_plausible(growth)?;
        retry(|| {
            let mut mappings = self.mappings.lock();
            let region = mappings.region_holding(&old)?;
            if growth > 0 {
                limits.check(&mut mappings, growth, &region)?;
            }
            mappings.require_room_for_regions(limits.account)?;
            mappings.remap(old.clone(), region, size, destination)
        })
    }
}

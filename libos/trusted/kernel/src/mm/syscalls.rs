//! The system calls that map, unmap and protect memory.

use core::ops::Range;

use linux_raw_sys::general as linux;
use occlum_abi::PAGE;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Window, pages, pool};

use super::region::{Kind, Region, View};
use super::remap::Placement;
use super::space::Space;
use super::{backing, page_down, pressure, write_back};
use crate::prelude::*;
use crate::process::Resource;
use crate::syscall::{Hex, flags};
use crate::vfs;

flags! {
    pub struct Protection {
        const PROT_READ = linux::PROT_READ;
        const PROT_WRITE = linux::PROT_WRITE;
        const PROT_EXEC = linux::PROT_EXEC;
    }
}

flags! {
    pub struct MapFlags {
        const MAP_SHARED = linux::MAP_SHARED;
        const MAP_PRIVATE = linux::MAP_PRIVATE;
        const MAP_FIXED = linux::MAP_FIXED;
        const MAP_ANONYMOUS = linux::MAP_ANONYMOUS;
        const MAP_NORESERVE = linux::MAP_NORESERVE;
        const MAP_POPULATE = linux::MAP_POPULATE;
        const MAP_STACK = linux::MAP_STACK;
        const MAP_HUGETLB = linux::MAP_HUGETLB;
        const MAP_SYNC = linux::MAP_SYNC;
        const MAP_FIXED_NOREPLACE = linux::MAP_FIXED_NOREPLACE;
    }
}

flags! {
    pub struct RemapFlags {
        const MREMAP_MAYMOVE = linux::MREMAP_MAYMOVE;
        const MREMAP_FIXED = linux::MREMAP_FIXED;
    }
}

pub(super) const NOT_DATA: &str = "a SIP cannot change its code, its runtime page or anything outside its domain";

impl Protection {
    fn rights(self) -> Result<Rights> {
        match self {
            _ if self.contains(Self::PROT_EXEC) => Err(EACCES.because("only verified code can be executable")),
            _ if self.contains(Self::PROT_WRITE) => Ok(Rights::READ_WRITE),
            _ => Ok(Rights::from_bits(self.bits().into())),
        }
    }
}

/// `length` in whole pages, if that many could lie in a window.
fn size_of_pages(length: u64) -> Result<u64> {
    if length > WINDOW_SIZE { Err(ENOMEM.because("a SIP has 4 GiB of addresses")) } else { Ok(super::page_up(length)) }
}

pub(super) fn pages_at(address: u64, length: u64) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE) {
        return Err(EINVAL.because("the address is not at the start of a page"));
    }
    let end = length.checked_next_multiple_of(PAGE).and_then(|size| address.checked_add(size));
    Ok(address..end.ok_or(ENOMEM.because("the range wraps around"))?)
}

/// Checks the process's limits before it maps `size` more bytes like `region`.
fn check_limits(task: &Task, space: &mut Space, size: u64, region: &Region) -> Result<()> {
    let exceeds = |resource, counts: fn(&Region) -> bool| {
        let limit = task.process.limit(resource);
        limit < WINDOW_SIZE && counts(region) && space.mapped(counts) + size > limit
    };
    if exceeds(Resource::AS, |_| true) || exceeds(Resource::DATA, Region::is_data) {
        return Err(ENOMEM.because("that would exceed RLIMIT_AS or RLIMIT_DATA"));
    }
    space.require_room_for_regions(&task.process.account)
}

/// Like Linux, promises more memory than there is, but refuses a single request that could never be met.
fn check_plausible(size: u64, region: &Region) -> Result<()> {
    match region.is_data() && size > pages::limit() && !pool::is_used() {
        true => Err(ENOMEM.because("that is more than the instance's memory limit")),
        false => Ok(()),
    }
}

fn no_room() -> Error {
    ENOMEM.because(match pool::is_used() {
        true => "the domain has no free range that large; raise domain_pool.data_size in Occlum.json",
        false => "the SIP's 4 GiB have no free range that large",
    })
}

pub fn sys_brk(task: &Task, new: Hex) -> Result<usize> {
    let heap = Region::new(Rights::READ_WRITE, Kind::Heap);
    let memory = task.memory();
    let mut space = memory.space.lock();
    space.set_break(new.0, |space, size| {
        check_plausible(size, &heap).and(check_limits(task, space, size, &heap)).is_ok()
    });
    Ok(space.heap.end as usize)
}

/// What `mmap` is asked to map. A file's view has its offset as its bias, as if it lay at address zero.
fn kind_to_map(task: &Task, rights: Rights, flags: MapFlags, fd: i32, offset: u64) -> Result<Kind> {
    let shared = match flags.bits() & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED => true,
        linux::MAP_SHARED_VALIDATE if !flags.intersects(MapFlags::MAP_ANONYMOUS | MapFlags::MAP_SYNC) => true,
        _ => return Err(EINVAL.because("the mapping is neither private nor shared")),
    };
    let anonymous = if shared { Kind::SharedAnonymous } else { Kind::Anonymous };
    if flags.contains(MapFlags::MAP_ANONYMOUS) {
        return Ok(anonymous);
    }
    let file = vfs::backing_for_mmap(task, fd)?;
    let may_write = file.writable.is_ok() || !shared;
    if rights.contains(Rights::WRITE) && shared {
        file.writable?;
    }
    if offset > i64::MAX as u64 - WINDOW_SIZE {
        return Err(EOVERFLOW.because("the offset is too large"));
    }
    Ok(file.backing.map_or(anonymous, |backing| Kind::File(View { backing, bias: offset, shared, may_write })))
}

pub fn sys_mmap(
    task: &Task,
    address: Hex,
    length: u64,
    protection: Protection,
    flags: MapFlags,
    fd: i32,
    offset: u64,
) -> Result<usize> {
    let rights = protection.rights()?;
    let mut region = Region::new(rights, kind_to_map(task, rights, flags, fd, offset)?);
    if length == 0 || !offset.is_multiple_of(PAGE) {
        return Err(EINVAL.because("the length is zero, or the offset is not a multiple of the page size"));
    }
    if flags.contains(MapFlags::MAP_HUGETLB) {
        return Err(ENOMEM.because("an enclave has no huge pages"));
    }
    let size = size_of_pages(length)?;
    if !flags.contains(MapFlags::MAP_NORESERVE) {
        check_plausible(size, &region)?;
    }
    let is_fixed = flags.intersects(MapFlags::MAP_FIXED | MapFlags::MAP_FIXED_NOREPLACE);
    let fixed = if is_fixed { pages_at(address.0, size)? } else { 0..0 };

    let memory = task.memory();
    if let Some(view) = region.shared_view() {
        if view.may_write {
            write_back::start()?;
        }
        view.register(&memory);
    }
    let _admission = region.shared_view().map(|_| backing::admission());
    if let Some(view) = region.shared_view() {
        view.backing.shared_mappings().admit(offset..offset + size, region.is_writable(), &memory, &fixed)?;
    }
    let mut space = memory.space.lock();
    let range = match pages_at(page_down(address.0), size) {
        _ if is_fixed && !space.is_changeable(&fixed) => return Err(EPERM.because(NOT_DATA)),
        _ if flags.contains(MapFlags::MAP_FIXED_NOREPLACE) && !space.is_free(&fixed) => {
            return Err(EEXIST.because("part of the range is mapped"));
        }
        Ok(wanted) if is_fixed || space.is_free(&wanted) => wanted,
        _ => space.find_free(size).ok_or_else(no_room)?,
    };
    let replaced: u64 = space.regions_in(fixed).iter().map(|(part, _)| part.end - part.start).sum();
    check_limits(task, &mut space, size - replaced, &region)?;
    if let Kind::File(view) = &mut region.kind {
        view.bias = offset.wrapping_sub(range.start);
    }
    space.map(range.clone(), region)?;
    Ok(range.start as usize)
}

pub fn sys_munmap(task: &Task, address: Hex, length: u64) -> Result<usize> {
    unmap(task, address, length, Window::hide)
}

/// `munmap` for a caller that will not touch the range, and so does not need it to fault.
pub fn sys_release(task: &Task, address: Hex, length: u64) -> Result<usize> {
    unmap(task, address, length, Window::release)
}

fn unmap(task: &Task, address: Hex, length: u64, set_aside: fn(&mut Window, Range<u64>)) -> Result<usize> {
    let range = pages_at(address.0, length).ok().filter(|range| !range.is_empty() && range.end <= 1 << 47);
    let range = range.ok_or(EINVAL.because("the range is empty, wraps around or does not start a page"))?;
    let memory = task.memory();
    let mut space = memory.space.lock();
    if space.is_beyond_domain(&range) {
        return Ok(0);
    }
    if !space.is_changeable(&range) {
        return Err(EINVAL.because(NOT_DATA));
    }
    // Only a hole in the middle of a region makes one more.
    if space
        .regions
        .get_key_value(&range.start)
        .is_some_and(|(whole, _)| whole.start < range.start && range.end < whole.end)
    {
        space.require_room_for_regions(&task.process.account)?;
    }
    space.unmap_by(range, set_aside);
    Ok(0)
}

pub fn sys_mprotect(task: &Task, address: Hex, length: u64, protection: Protection) -> Result<usize> {
    let range = pages_at(address.0, length)?;
    if !Protection::all().contains(protection) {
        return Err(EINVAL.because("unknown rights"));
    }
    if range.is_empty() {
        return Ok(0);
    }
    let rights = protection.rights()?;
    let memory = task.memory();
    let views = if rights.contains(Rights::WRITE) { memory.shared_views(range.clone()) } else { Vec::new() };
    let _admission = views.first().map(|_| backing::admission());
    for (part, view) in &views {
        view.backing.shared_mappings().admit(
            view.offset_of(part.start)..view.offset_of(part.end),
            true,
            &memory,
            part,
        )?;
    }
    let mut space = memory.space.lock();
    space.require_mapped(&range)?;
    if !space.is_changeable(&range) {
        return Err(EACCES.because(NOT_DATA));
    }
    space.require_room_for_regions(&task.process.account)?;
    space.protect(range, rights).map(|()| 0)
}

pub fn sys_mremap(
    task: &Task,
    address: Hex,
    old_length: u64,
    length: u64,
    flags: RemapFlags,
    to: Hex,
) -> Result<usize> {
    let placement = match flags {
        _ if flags.is_empty() => Placement::Stay,
        RemapFlags::MREMAP_MAYMOVE => Placement::Anywhere,
        _ if flags == RemapFlags::all() => Placement::At(pages_at(to.0, length.min(WINDOW_SIZE))?.start),
        _ => return Err(EINVAL.because("unknown flags, or MREMAP_FIXED without MREMAP_MAYMOVE")),
    };
    let old = pages_at(address.0, old_length)?;
    if length == 0 || old.is_empty() {
        return Err(EINVAL.because("a length is zero"));
    }
    let size = size_of_pages(length)?;
    let memory = task.memory();
    let region = memory.space.lock().region_holding(&old)?;
    let growth = size.saturating_sub(old.end - old.start);
    let _admission = region.shared_view().map(|_| backing::admission());
    if let Some(view) = region.shared_view() {
        let start = view.offset_of(old.start);
        view.backing.shared_mappings().admit(start..start + size, region.is_writable(), &memory, &old)?;
    }
    check_plausible(growth, &region)?;
    pressure::retry(|| {
        let mut space = memory.space.lock();
        let region = space.region_holding(&old)?;
        if growth > 0 {
            check_limits(task, &mut space, growth, &region)?;
        }
        space.require_room_for_regions(&task.process.account)?;
        space.remap(old.clone(), region, size, placement).map(|address| address as usize)
    })
}

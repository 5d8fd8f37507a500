//! The system calls about memory.

use core::ops::Range;

use linux_raw_sys::general as linux;
use occlum_abi::PAGE;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;

use crate::arg::{Hex, flags};
use crate::loader::{self, Opened};
use crate::mm::{Address, Advice, Destination, Kind, Region, View, page_down, page_up, steps};
use crate::prelude::*;
use crate::vfs::{self, Executable, Fd, translation};
use crate::{sched, signal};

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
        const MAP_LOCKED = linux::MAP_LOCKED;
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
    if length > WINDOW_SIZE { Err(ENOMEM.because("a SIP has 4 GiB of addresses")) } else { Ok(page_up(length)) }
}

pub(super) fn pages_at(address: u64, length: u64) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE) {
        return Err(EINVAL.because("the address is not at the start of a page"));
    }
    let end = length.checked_next_multiple_of(PAGE).and_then(|size| address.checked_add(size));
    Ok(address..end.ok_or(ENOMEM.because("the range wraps around"))?)
}

pub fn sys_brk(task: &Task, new: Hex) -> Result<usize> {
    Ok(task.memory().set_break(new.0, &task.memory_limits()) as usize)
}

/// What `mmap` is asked to map.
fn kind_to_map(task: &Task, rights: Rights, flags: MapFlags, fd: i32, offset: u64) -> Result<Kind> {
    let shared = match flags.bits() & linux::MAP_TYPE {
        linux::MAP_PRIVATE => false,
        linux::MAP_SHARED => true,
        linux::MAP_SHARED_VALIDATE if !flags.contains(MapFlags::MAP_ANONYMOUS) => {
            let harmless = linux::MAP_DENYWRITE | linux::MAP_EXECUTABLE | linux::MAP_NONBLOCK | linux::MAP_32BIT;
            if flags.bits() & !((MapFlags::all() - MapFlags::MAP_SYNC).bits() | harmless) != 0 {
                return Err(EOPNOTSUPP.because("the file does not support those flags"));
            }
            true
        }
        _ => return Err(EINVAL.because("the mapping is neither private nor shared")),
    };
    let anonymous = |may_write| match (shared, may_write) {
        (false, _) => Kind::Anonymous,
        (true, true) => Kind::SharedAnonymous(View::anonymous()),
        (true, false) => Kind::SharedAnonymous(View::anonymous().read_only()),
    };
    if flags.contains(MapFlags::MAP_ANONYMOUS) {
        return Ok(anonymous(true));
    }
    let file = vfs::backing_for_mmap(task, fd)?;
    let may_write = file.writable.is_ok() || !shared;
    if rights.contains(Rights::WRITE) && shared {
        file.writable?;
    }
    if offset > i64::MAX as u64 - WINDOW_SIZE {
        return Err(EOVERFLOW.because("the offset is too large"));
    }
    Ok(file
        .backing
        .map_or_else(|| anonymous(may_write), |backing| Kind::File(View::new(backing, offset, shared, may_write))))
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
    let kind = kind_to_map(task, rights, flags, fd, offset);
    if (length == 0 || !offset.is_multiple_of(PAGE)) && !kind.as_ref().is_err_and(|error| error.errno == EBADF) {
        return Err(EINVAL.because("the length is zero, or the offset is not a multiple of the page size"));
    }
    let region = Region::new(rights, kind?).locked_if(flags.contains(MapFlags::MAP_LOCKED));
    if flags.contains(MapFlags::MAP_HUGETLB) {
        return Err(ENOMEM.because("an enclave has no huge pages"));
    }
    let size = size_of_pages(length)?;
    if !flags.contains(MapFlags::MAP_NORESERVE) {
        region.check_plausible(size)?;
    }
    let address = match flags {
        _ if flags.contains(MapFlags::MAP_FIXED_NOREPLACE) => Address::IfFree(pages_at(address.0, size)?.start),
        _ if flags.contains(MapFlags::MAP_FIXED) => Address::Replacing(pages_at(address.0, size)?.start),
        _ => Address::Hint(page_down(address.0)),
    };
    task.memory().map(address, size, region, &task.memory_limits()).map(|address| address as usize)
}

/// Maps the shared object that is open as `fd`, and returns its bias.
pub fn sys_map_object(task: &Task, fd: Fd) -> Result<usize> {
    let file = Executable::open_object(task, fd)?;
    let (object, is_public) = (loader::load(&file)?, file.is_public()?);
    map_opened(task, &Opened { object, file: Arc::new(file) }, is_public).map(|bias| bias as usize)
}

/// Maps the translation of the file that is open as `fd`, and returns the address of that one's program headers.
pub fn sys_map_translation(task: &Task, fd: Fd) -> Result<usize> {
    let file = Arc::new(Executable::open_object(task, fd)?);
    let opened = match translation::of_image_file(&file)? {
        Some(opened) => opened,
        None => translation::of_copy(&file)?.ok_or(EACCES.because("occlum build has not translated this file"))?,
    };
    let headers = opened.object.headers.address.ok_or(ENOEXEC.because("no segment has the program headers"))?;
    map_opened(task, &opened, file.is_public()?).map(|bias| (bias + headers) as usize)
}

fn map_opened(task: &Task, opened: &Opened, is_public: bool) -> Result<u64> {
    let bias = task.memory().map_object(opened, is_public, &task.memory_limits())?;
    signal::tracer().inspect(|tracer| tracer.announce(task));
    Ok(bias)
}

pub fn sys_munmap(task: &Task, address: Hex, length: u64) -> Result<usize> {
    unmap(task, address, length, true)
}

/// `munmap` for a caller that will not touch the range, and so does not need it to fault.
pub fn sys_release(task: &Task, address: Hex, length: u64) -> Result<usize> {
    unmap(task, address, length, false)
}

fn unmap(task: &Task, address: Hex, length: u64, must_fault: bool) -> Result<usize> {
    let range = pages_at(address.0, length).ok().filter(|range| !range.is_empty() && range.end <= 1 << 47);
    let range = range.ok_or(EINVAL.because("the range is empty, wraps around or does not start a page"))?;
    task.memory().unmap(range, must_fault, &task.process.account).map(|()| 0)
}

pub fn sys_mprotect(task: &Task, address: Hex, length: u64, protection: Protection) -> Result<usize> {
    let range = pages_at(address.0, length)?;
    if !Protection::all().contains(protection) {
        return Err(EINVAL.because("unknown rights"));
    }
    if range.is_empty() {
        return Ok(0);
    }
    task.memory().protect(range, protection.rights()?, &task.process.account).map(|()| 0)
}

pub fn sys_mremap(
    task: &Task,
    address: Hex,
    old_length: u64,
    length: u64,
    flags: RemapFlags,
    to: Hex,
) -> Result<usize> {
    let destination = match flags {
        _ if flags.is_empty() => Destination::Stay,
        RemapFlags::MREMAP_MAYMOVE => Destination::Anywhere,
        _ if flags == RemapFlags::all() => Destination::At(pages_at(to.0, length.min(WINDOW_SIZE))?.start),
        _ => return Err(EINVAL.because("unknown flags, or MREMAP_FIXED without MREMAP_MAYMOVE")),
    };
    let old = pages_at(address.0, old_length)?;
    match destination {
        _ if length == 0 => return Err(EINVAL.because("the new length is zero")),
        _ if !old.is_empty() => {}
        Destination::Stay => return Err(ENOMEM.because("a second mapping cannot be in the place of the first")),
        _ => {
            let to =
                if let Destination::At(start) = destination { Address::Replacing(start) } else { Address::Hint(0) };
            return Ok(task.memory().map_again(old.start, size_of_pages(length)?, to, &task.memory_limits())? as usize);
        }
    }
    task.memory().remap(old, size_of_pages(length)?, destination, &task.memory_limits()).map(|address| address as usize)
}

pub fn sys_remap_file_pages(
    task: &Task,
    address: Hex,
    length: u64,
    protection: u64,
    page: u64,
    _flags: Hex,
) -> Result<usize> {
    let range = pages_at(page_down(address.0), page_down(length)).ok().filter(|range| !range.is_empty());
    let offset = page.checked_mul(PAGE).filter(|&offset| offset <= i64::MAX as u64 - WINDOW_SIZE);
    let (Some(range), Some(offset), 0) = (range, offset, protection) else {
        return Err(EINVAL.because("the range is empty or too far out, or rights are given"));
    };
    task.memory().show_offset(range, offset, &task.memory_limits()).and(Ok(0))
}

pub fn sys_madvise(task: &Task, address: Hex, length: u64, advice: u32) -> Result<usize> {
    let range = pages_at(address.0, length).map_err(|error| EINVAL.because(error.reason))?;
    let advice = match advice {
        linux::MADV_REMOVE => return task.memory().remove_backing(range).and(Ok(0)),
        linux::MADV_POPULATE_READ => return task.memory().prefault(range, Rights::READ).and(Ok(0)),
        linux::MADV_POPULATE_WRITE => return task.memory().prefault(range, Rights::WRITE).and(Ok(0)),
        linux::MADV_DONTNEED => Advice::DontNeed,
        linux::MADV_FREE => Advice::Free,
        linux::MADV_DONTFORK => Advice::DontFork,
        linux::MADV_DOFORK => Advice::DoFork,
        linux::MADV_WIPEONFORK => Advice::WipeOnFork,
        linux::MADV_KEEPONFORK => Advice::KeepOnFork,
        linux::MADV_NORMAL..=linux::MADV_WILLNEED
        | linux::MADV_HUGEPAGE..=linux::MADV_DODUMP
        | linux::MADV_COLD
        | linux::MADV_PAGEOUT => Advice::Hint,
        _ => return Err(EINVAL.because("unknown advice, or advice about merging pages")),
    };
    task.memory().advise(range, advice, &task.process.account).map(|()| 0)
}

pub fn sys_msync(task: &Task, address: Hex, length: u64, flags: u32) -> Result<usize> {
    let both = linux::MS_ASYNC | linux::MS_SYNC;
    if flags & !(both | linux::MS_INVALIDATE) != 0 || flags & both == both {
        return Err(EINVAL.because("unknown or contradictory flags"));
    }
    let range = pages_at(address.0, length)?;
    if flags & linux::MS_INVALIDATE != 0 && !range.is_empty() && task.memory().has_locked(range.clone()) {
        return Err(EBUSY.because("part of the range is locked"));
    }
    if range.is_empty() { Ok(0) } else { task.memory().sync(range, flags & linux::MS_SYNC != 0).map(|()| 0) }
}

pub fn sys_mincore(task: &Task, address: Hex, length: u64, resident: UserPtr<u8>) -> Result<usize> {
    let range = pages_at(address.0, length)?;
    if range.is_empty() {
        return Ok(0);
    }
    task.memory().require_mapped(&range)?;
    for step in steps(range.clone()) {
        let first = resident.at(((step.start - range.start) / PAGE) as usize);
        first.write_slice(task, &task.memory().residency(step))?;
        sched::give_way()?;
    }
    Ok(0)
}

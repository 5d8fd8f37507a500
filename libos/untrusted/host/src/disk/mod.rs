//! The host calls on the files that hold the image and the volume. Their blocks move through the I/O rings.

pub mod log;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::{io, ptr};

use occlum_abi::PAGE;
use occlum_abi::call::{Call, Disk};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use crate::confine::grants::Kind;
use crate::machine::Machine;
use crate::tick;

fn invalid() -> io::Error {
    io::Error::from_raw_os_error(libc::EINVAL)
}

/// The offset and the length in bytes of `count` blocks.
fn in_bytes(first: u64, count: u64) -> io::Result<(u64, u64)> {
    first.checked_mul(PAGE).zip(count.checked_mul(PAGE)).ok_or_else(invalid)
}

/// Some file systems refuse `O_DIRECT` only when it is used, so this tries a read too.
fn open_uncached(file: &File) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    let uncached = File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    // Not an aligned local: Rust 1.96 can then jump past the prologue of the function that this is inlined into.
    let mut room = vec![0u8; 2 * PAGE as usize];
    let start = room.as_ptr().align_offset(PAGE as usize);
    uncached.read_exact_at(&mut room[start..][..PAGE as usize], 0)?;
    Ok(uncached)
}

/// Asks for huge pages around a range. A disk that gets a list of scattered small pages can be four times as slow.
fn make_contiguous(address: u64, length: u64) {
    const HUGE_PAGE: u64 = 2 << 20;

    let start = address / HUGE_PAGE * HUGE_PAGE;
    let length = (address - start).saturating_add(length).saturating_add(HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    // From Linux 6.1 on, the second advice replaces the small pages that are there already.
    for advice in [libc::MADV_HUGEPAGE, libc::MADV_COLLAPSE] {
        // SAFETY: neither advice changes what the memory holds, and a failure only costs speed.
        unsafe { libc::madvise(start as *mut libc::c_void, length as usize, advice) };
    }
}

fn is_cached(file: &File, block: u64) -> io::Result<bool> {
    let (offset, length) = in_bytes(block, 1)?;
    let (offset, length) = (offset as i64, length as usize);
    let mut residency = 0;
    // SAFETY: the mapping is new and is never touched, and `mincore` writes one byte for its one page.
    unsafe {
        let page = libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, libc::MAP_SHARED, file.as_raw_fd(), offset);
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        libc::mincore(page, length, &raw mut residency);
        libc::munmap(page, length);
    }
    Ok(residency & 1 != 0)
}

/// Unlike the system call, the C library's function also works where the file system cannot reserve.
fn reserve(file: &File, offset: u64, length: u64) -> io::Result<()> {
    // SAFETY: touches no memory.
    match tick::held_off(|| unsafe { libc::posix_fallocate(file.as_raw_fd(), offset as i64, length as i64) }) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// Whether a backup is copying the file.
pub fn has_readers(file: impl AsFd) -> io::Result<bool> {
    Ok(fcntl_getlk(file, &Flock::from(FlockType::WriteLock))?.is_some())
}

pub fn serve(machine: &'static Machine, call: Call, disk: Disk, [a, b]: [u64; 2]) -> io::Result<u64> {
    let (file, kind) = match disk {
        Disk::Image => (&machine.image, Kind::ReadOnlyDisk),
        Disk::Volume => (&machine.volume, Kind::Disk),
    };
    match call {
        Call::OpenBlocks => Ok(machine.grants.lend(file.as_raw_fd(), kind, file)),
        Call::OpenUncached => {
            machine.shared.span(a, b)?;
            let uncached = open_uncached(file)?;
            make_contiguous(a, b);
            Ok(machine.grants.give(uncached.into(), Kind::ReadOnlyDisk))
        }
        Call::IsBlockCached => is_cached(file, a).map(u64::from),
        Call::CountBlocks => Ok(file.metadata()?.len() / PAGE),
        Call::ReserveBlocks => {
            let (offset, length) = in_bytes(a, b)?;
            reserve(file, offset, length).and(Ok(0))
        }
        Call::TruncateBlocks => file.set_len(in_bytes(0, a)?.1).and(Ok(0)),
        Call::HasReaders => has_readers(file).map(u64::from),
        Call::AvailableBlocks => {
            let sizes = rustix::fs::fstatvfs(file)?;
            Ok(sizes.f_bavail * sizes.f_frsize / PAGE)
        }
        _ => Err(invalid()),
    }
}

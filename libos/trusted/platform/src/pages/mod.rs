//! Where pages come from, and the count of memory in use.
//!
//! The callers keep the record of which pages exist. They never add an address that has a page, or the host could swap
//! that page for one of zeros.

pub(crate) mod dynamic;
pub(crate) mod fixed;

use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use crate::{backend, lock};

/// The instance has reached its limit, or the host has no page to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory;

/// Pages leave one part in this many of the limit to the heap, so that a SIP that takes all it can get does not make
/// the system calls of the others fail.
const HEAP_RESERVE: u64 = 32;

static USED: AtomicU64 = AtomicU64::new(0);
static PEAK: AtomicU64 = AtomicU64::new(0);
static REMOVED: AtomicU64 = AtomicU64::new(0);
static LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static HOST_IS_SHORT: AtomicBool = AtomicBool::new(false);

/// Bytes that the LibOS's heap has handed out. Its lock orders the writes.
pub(crate) static HEAP_USED: AtomicU64 = AtomicU64::new(0);

/// Bytes in use: the pages of windows and kernel stacks, and the LibOS's allocations. Of a pool, only the last count.
pub fn used() -> u64 {
    USED.load(Relaxed) + HEAP_USED.load(Relaxed)
}

/// What programs are told is left of the limit. The heap's cached blocks count as free, so that it moves only with what
/// is really held.
pub fn free() -> u64 {
    limit().saturating_sub(used().saturating_sub(crate::heap::cached()))
}

/// The LibOS's allocations alone.
pub fn heap_used() -> u64 {
    HEAP_USED.load(Relaxed)
}

pub fn peak() -> u64 {
    PEAK.load(Relaxed).max(used())
}

/// Bytes in all the pages that have ever gone back to the host.
pub fn removed() -> u64 {
    REMOVED.load(Relaxed)
}

pub fn limit() -> u64 {
    LIMIT.load(Relaxed)
}

/// Limits the pages of windows and stacks. An allocation cannot fail, so the kernel asks before it makes a large one.
pub fn set_limit(bytes: u64) {
    LIMIT.store(bytes, Relaxed);
}

fn limit_for_pages() -> u64 {
    limit() - limit() / HEAP_RESERVE
}

/// Whether the limit allows `bytes` more of pages.
pub fn has_room(bytes: u64) -> bool {
    used() + bytes <= limit_for_pages()
}

/// Whether it was the host, and not the limit, that last refused a page.
pub fn host_is_short() -> bool {
    HOST_IS_SHORT.load(Relaxed)
}

pub(crate) fn refusal(is_hosts: bool) -> OutOfMemory {
    HOST_IS_SHORT.store(is_hosts, Relaxed);
    OutOfMemory
}

pub(crate) fn charge(bytes: u64) -> Result<(), OutOfMemory> {
    if !backend::pages().can_give_back() {
        return Ok(());
    }
    lock::note_shared_write();
    let total = USED.fetch_add(bytes, Relaxed) + bytes + HEAP_USED.load(Relaxed);
    if total > limit_for_pages() {
        refund(bytes);
        return Err(refusal(false));
    }
    PEAK.fetch_max(total, Relaxed);
    Ok(())
}

/// Called when the heap is at a peak of its own.
#[inline]
pub(crate) fn note_peak() {
    let total = used();
    if total > PEAK.load(Relaxed) {
        PEAK.fetch_max(total, Relaxed);
    }
}

pub(crate) fn refund(bytes: u64) {
    if backend::pages().can_give_back() {
        USED.fetch_sub(bytes, Relaxed);
    }
}

/// [`Pages::add_zeroed`](backend::Pages::add_zeroed), within the limit.
///
/// # Safety
///
/// As for that.
pub(crate) unsafe fn add_zeroed(range: Range<u64>) -> Result<(), OutOfMemory> {
    let size = range.end - range.start;
    charge(size)?;
    // SAFETY: by this function's contract.
    unsafe { backend::pages().add_zeroed(range) }.inspect_err(|_| refund(size))
}

/// [`Pages::add_filled`](backend::Pages::add_filled), within the limit.
///
/// # Safety
///
/// As for that.
pub(crate) unsafe fn add_filled(start: u64, bytes: &[u8], rights: Rights) -> Result<(), OutOfMemory> {
    let size = (bytes.len() as u64).next_multiple_of(PAGE);
    charge(size)?;
    // SAFETY: by this function's contract.
    unsafe { backend::pages().add_filled(start, bytes, rights) }.inspect_err(|_| refund(size))
}

/// Removes pages that one of those has added.
///
/// # Safety
///
/// As for [`Pages::remove`](backend::Pages::remove).
pub(crate) unsafe fn remove(range: Range<u64>) {
    // SAFETY: by this function's contract.
    unsafe { remove_uncounted(range.clone()) };
    refund(range.end - range.start);
}

/// Gives back the page that the driver adds when an access faults. It has to be accepted first, with no rights.
///
/// # Safety
///
/// As for [`add_zeroed`].
pub(crate) unsafe fn remove_stray(page: u64) -> Result<(), OutOfMemory> {
    // SAFETY: by this function's contract.
    unsafe { add_filled(page, &[0], Rights::NONE).map(|()| remove(page..page + PAGE)) }
}

/// [`remove`] for the heap's pages, of which only what is allocated counts.
///
/// # Safety
///
/// As for [`remove`].
pub(crate) unsafe fn remove_uncounted(range: Range<u64>) {
    if !range.is_empty() {
        // SAFETY: by this function's contract.
        unsafe { backend::pages().remove(range.clone()) };
        REMOVED.fetch_add(range.end - range.start, Relaxed);
    }
}

//! Dynamic enclave pages, and the count of memory in use.
//!
//! The callers keep the record of which pages exist. They never accept an address that has a page, or the host could
//! swap that page for one of zeros.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use occlum_abi::PAGE;
use occlum_abi::call::Call;
use occlum_abi::sgx::{Rights, leaf, secinfo};

use crate::{cpu, host};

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

fn refusal(is_hosts: bool) -> OutOfMemory {
    HOST_IS_SHORT.store(is_hosts, Relaxed);
    OutOfMemory
}

pub(crate) fn charge(bytes: u64) -> Result<(), OutOfMemory> {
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
    USED.fetch_sub(bytes, Relaxed);
}

#[repr(C, align(64))]
struct SecInfo([u64; 8]);

#[repr(C, align(4096))]
pub(crate) struct PageBuffer(pub [u8; PAGE as usize]);

/// # Safety
///
/// The operands must be what `leaf` requires.
pub(crate) unsafe fn enclu(leaf: u32, rbx: u64, rcx: u64, rdx: u64) -> u64 {
    let status;
    // SAFETY: by this function's contract. RBX is the compiler's own, so it is swapped in and out.
    unsafe {
        asm!("xchg rbx, {0}", "enclu", "xchg rbx, {0}", inout(reg) rbx => _, inout("rax") u64::from(leaf) => status,
            in("rcx") rcx, in("rdx") rdx, options(nostack));
    }
    status
}

/// Runs a leaf that takes a `SECINFO` with these flags and a page.
///
/// # Safety
///
/// Nothing may rely on the page's earlier contents or rights.
unsafe fn on_page(leaf: u32, flags: u64, page: u64, source: u64) -> bool {
    let info = SecInfo([flags, 0, 0, 0, 0, 0, 0, 0]);
    // SAFETY: the `SECINFO` is aligned, and the caller answers for the page.
    unsafe { enclu(leaf, &raw const info as u64, page, source) == 0 }
}

fn each_page(range: &Range<u64>) -> impl Iterator<Item = u64> {
    range.clone().step_by(PAGE as usize)
}

/// Asks the host to change pages. If it does not, the enclave cannot go on with a true record of them.
fn request(call: Call, range: &Range<u64>, rights: Rights) {
    let arguments = [range.start - cpu::enclave_base(), range.end - range.start, rights.bits(), 0];
    assert!(host::call(call, arguments, 0).is_ok(), "the host refused a request to change pages ({call:?})");
}

/// Adds writable pages of zeros: all of them, or none.
///
/// # Safety
///
/// `range` must be whole pages of the enclave, none of which exists.
pub(crate) unsafe fn add_zeroed(range: Range<u64>) -> Result<(), OutOfMemory> {
    let flags = secinfo::TYPE_REGULAR | secinfo::PENDING | Rights::READ_WRITE.bits();
    // SAFETY: the page does not exist yet.
    match each_page(&range).find(|&page| unsafe { !on_page(leaf::EACCEPT, flags, page, 0) }) {
        None => Ok(()),
        Some(missing) => {
            // SAFETY: nothing has used these pages.
            unsafe { remove(range.start..missing) };
            Err(refusal(true))
        }
    }
}

/// Adds one page, which no one can see until it has both its contents and its rights.
///
/// # Safety
///
/// As for [`add_zeroed`].
pub(crate) unsafe fn add_copy(page: u64, contents: &PageBuffer, rights: Rights) -> Result<(), OutOfMemory> {
    let flags = secinfo::TYPE_REGULAR | rights.bits();
    // SAFETY: the page does not exist yet, and the source is an aligned page of the enclave.
    let is_added = unsafe { on_page(leaf::EACCEPTCOPY, flags, page, contents.0.as_ptr() as u64) };
    is_added.then_some(()).ok_or_else(|| refusal(true))
}

/// Gives pages more rights.
///
/// # Safety
///
/// The pages must exist and hold a SIP's data, and `rights` must not allow execution.
pub(crate) unsafe fn extend(range: Range<u64>, rights: Rights) {
    for page in each_page(&range) {
        // SAFETY: by this function's contract. The leaf has no status.
        unsafe { on_page(leaf::EMODPE, rights.bits(), page, 0) };
    }
}

/// Leaves pages with `rights`, which they have already. On return no CPU has the old ones.
///
/// # Safety
///
/// The pages must exist and hold a SIP's data.
pub(crate) unsafe fn restrict(range: Range<u64>, rights: Rights) {
    request(Call::RestrictPages, &range, rights);
    let flags = secinfo::TYPE_REGULAR | secinfo::RESTRICTED | rights.bits();
    // SAFETY: by this function's contract.
    let restricted = each_page(&range).all(|page| unsafe { on_page(leaf::EACCEPT, flags, page, 0) });
    assert!(restricted, "the host did not restrict a page");
}

/// Gives pages back to the host.
///
/// # Safety
///
/// The pages must exist, and no reference may point into them.
pub(crate) unsafe fn remove(range: Range<u64>) {
    if range.is_empty() {
        return;
    }
    request(Call::TrimPages, &range, Rights::NONE);
    let flags = secinfo::TYPE_TRIM | secinfo::MODIFIED;
    // SAFETY: by this function's contract.
    let trimmed = each_page(&range).all(|page| unsafe { on_page(leaf::EACCEPT, flags, page, 0) });
    assert!(trimmed, "the host did not trim a page");
    request(Call::RemovePages, &range, Rights::NONE);
    REMOVED.fetch_add(range.end - range.start, Relaxed);
}

/// Asks the host to limit access through its own page tables. It may say yes and do nothing.
pub(crate) fn ask_host_to_protect(range: Range<u64>, rights: Rights) -> bool {
    let arguments = [range.start - cpu::enclave_base(), range.end - range.start, rights.bits(), 0];
    host::call(Call::ProtectPages, arguments, 0).is_ok()
}

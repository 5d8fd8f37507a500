//! Pages that are added, changed and removed while the enclave runs, with SGX2's instructions.

use alloc::boxed::Box;
use core::arch::asm;
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::call::Call;
use occlum_abi::layout::{ENCLAVE_SIZE, HEAP_INITIAL_SIZE, MAX_THREADS, STACK_STRIDE, STACKS};
use occlum_abi::sgx::{Rights, leaf, secinfo};
use occlum_abi::shared::SEALS_CODE;

use super::{OutOfMemory, refusal};
use crate::backend::Pages;
use crate::{cpu, host};

/// Kernel stacks for the LibOS's own strands.
const OWN_STACKS: u32 = 128;

#[repr(C, align(64))]
struct SecInfo([u64; 8]);

#[repr(C, align(4096))]
struct PageBuffer([u8; PAGE as usize]);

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

/// Asks the host to limit access through its own page tables. It may say yes and do nothing.
pub(super) fn ask_host_to_protect(range: Range<u64>, rights: Rights) -> bool {
    let arguments = [range.start - cpu::enclave_base(), range.end - range.start, rights.bits(), 0];
    host::call(Call::ProtectPages, arguments, 0).is_ok()
}

/// Returns whether the host now lets new code be executed. A lie only makes it fault.
fn ask_host_to_seal(range: Range<u64>) -> bool {
    let arguments = [range.start - cpu::enclave_base(), range.end - range.start, 0, 0];
    host::read_word(SEALS_CODE).hint() == 0 || host::call(Call::SealCode, arguments, 0).is_ok()
}

pub(crate) struct Dynamic;

impl Dynamic {
    /// Ends an addition from `start` on, which stopped at the page `missing` if there is one.
    ///
    /// # Safety
    ///
    /// Nothing may have used the pages that were added.
    unsafe fn all_or_none(&self, start: u64, missing: Option<u64>) -> Result<(), OutOfMemory> {
        let Some(missing) = missing else { return Ok(()) };
        if missing != start {
            // SAFETY: by this function's contract.
            unsafe { self.remove(start..missing) };
        }
        Err(refusal(true))
    }
}

impl Pages for Dynamic {
    fn has_demand_paging(&self) -> bool {
        true
    }

    fn can_give_back(&self) -> bool {
        true
    }

    fn enclave_size(&self) -> u64 {
        ENCLAVE_SIZE
    }

    fn initial_heap_size(&self) -> u64 {
        HEAP_INITIAL_SIZE
    }

    fn max_threads(&self) -> u32 {
        MAX_THREADS - OWN_STACKS
    }

    fn stack_top(&self, index: u32) -> Option<u64> {
        (index < MAX_THREADS).then(|| STACKS + u64::from(index + 1) * STACK_STRIDE)
    }

    unsafe fn add_zeroed(&self, range: Range<u64>) -> Result<(), OutOfMemory> {
        let flags = secinfo::TYPE_REGULAR | secinfo::PENDING | Rights::READ_WRITE.bits();
        // SAFETY: the pages do not exist yet, and nothing uses them before this returns.
        unsafe {
            self.all_or_none(range.start, each_page(&range).find(|&page| !on_page(leaf::EACCEPT, flags, page, 0)))
        }
    }

    unsafe fn add_filled(&self, start: u64, bytes: &[u8], rights: Rights) -> Result<(), OutOfMemory> {
        let (flags, mut buffer) = (secinfo::TYPE_REGULAR | rights.bits(), Box::new(PageBuffer([0; PAGE as usize])));
        let missing = (start..).step_by(PAGE as usize).zip(bytes.chunks(PAGE as usize)).find(|&(page, part)| {
            buffer.0[..part.len()].copy_from_slice(part);
            buffer.0[part.len()..].fill(0);
            // SAFETY: the page does not exist yet, and the source is an aligned page of the enclave.
            unsafe { !on_page(leaf::EACCEPTCOPY, flags, page, buffer.0.as_ptr() as u64) }
        });
        let end = start + (bytes.len() as u64).next_multiple_of(PAGE);
        let is_refused = || rights.contains(Rights::EXECUTE) && !ask_host_to_seal(start..end);
        // SAFETY: the caller has not seen these pages.
        unsafe { self.all_or_none(start, missing.map(|(page, _)| page).or_else(|| is_refused().then_some(end))) }
    }

    unsafe fn change_rights(&self, range: Range<u64>, old: Rights, new: Rights) {
        if !new.contains(old) {
            request(Call::RestrictPages, &range, new);
            let flags = secinfo::TYPE_REGULAR | secinfo::RESTRICTED | new.bits();
            // SAFETY: by this function's contract.
            let restricted = each_page(&range).all(|page| unsafe { on_page(leaf::EACCEPT, flags, page, 0) });
            assert!(restricted, "the host did not restrict a page");
        } else if new != old {
            for page in each_page(&range) {
                // SAFETY: by this function's contract. The leaf has no status.
                unsafe { on_page(leaf::EMODPE, new.bits(), page, 0) };
            }
        }
    }

    unsafe fn remove(&self, range: Range<u64>) {
        request(Call::TrimPages, &range, Rights::NONE);
        let flags = secinfo::TYPE_TRIM | secinfo::MODIFIED;
        // SAFETY: by this function's contract.
        let trimmed = each_page(&range).all(|page| unsafe { on_page(leaf::EACCEPT, flags, page, 0) });
        assert!(trimmed, "the host did not trim a page");
        request(Call::RemovePages, &range, Rights::NONE);
    }

    unsafe fn set_hidden(&self, range: Range<u64>, is_hidden: bool) -> bool {
        ask_host_to_protect(range, if is_hidden { Rights::NONE } else { Rights::ALL })
    }
}

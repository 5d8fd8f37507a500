//! Pages from `mmap`. Whatever SGX would refuse is a panic, and an access that it would forbid is a real fault.

extern crate std;

use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use occlum_abi::PAGE;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

use crate::OutOfMemory;
use crate::backend::Pages;
use crate::pages::dynamic::Dynamic;

fn flags(rights: Rights) -> u32 {
    (rights & Rights::READ_WRITE).bits() as u32
}

/// The address of a new mapping that is never unmapped.
pub(super) fn reserve(size: u64, rights: Rights) -> u64 {
    let (rights, flags) = (ProtFlags::from_bits_retain(flags(rights)), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: it replaces nothing.
    unsafe { mm::mmap_anonymous(ptr::null_mut(), size as usize, rights, flags) }.expect("no addresses are left") as u64
}

pub(super) fn protect(range: Range<u64>, rights: Rights) {
    let rights = MprotectFlags::from_bits_retain(flags(rights));
    // SAFETY: the callers name only pages of the fake enclave.
    unsafe { mm::mprotect(range.start as _, (range.end - range.start) as usize, rights) }.expect("they are mapped");
}

/// The rights of each page that exists.
fn record() -> MutexGuard<'static, RangeMap<u64, Rights>> {
    static RECORD: LazyLock<Mutex<RangeMap<u64, Rights>>> = LazyLock::new(Mutex::default);
    RECORD.lock().unwrap_or_else(PoisonError::into_inner)
}

static REFUSED: AtomicU64 = AtomicU64::new(0);

/// Has the host refuse to add a page of zeros at this offset of any window. Zero ends that.
pub fn refuse_page(offset: u64) {
    REFUSED.store(offset, Relaxed);
}

pub(super) struct FakePages;

impl Pages for FakePages {
    fn has_demand_paging(&self) -> bool {
        true
    }

    fn can_give_back(&self) -> bool {
        true
    }

    fn enclave_size(&self) -> u64 {
        Dynamic.enclave_size()
    }

    fn initial_heap_size(&self) -> u64 {
        0
    }

    fn max_threads(&self) -> u32 {
        Dynamic.max_threads()
    }

    fn stack_top(&self, index: u32) -> Option<u64> {
        Dynamic.stack_top(index)
    }

    unsafe fn add_zeroed(&self, range: Range<u64>) -> Result<(), OutOfMemory> {
        assert!(!record().overlaps(&range), "a page is added twice");
        let refused = Some(REFUSED.load(Relaxed)).filter(|&offset| offset != 0);
        let window = range.start - (range.start - super::enclave_base()) % WINDOW_SIZE;
        if refused.is_some_and(|offset| range.contains(&(window + offset))) {
            return Err(OutOfMemory);
        }
        record().insert(range.clone(), Rights::READ_WRITE);
        protect(range, Rights::READ_WRITE);
        Ok(())
    }

    unsafe fn add_filled(&self, start: u64, bytes: &[u8], rights: Rights) -> Result<(), OutOfMemory> {
        let range = start..start + (bytes.len() as u64).next_multiple_of(PAGE);
        // SAFETY: by this function's contract.
        unsafe {
            self.add_zeroed(range.clone())?;
            ptr::copy_nonoverlapping(bytes.as_ptr(), start as *mut u8, bytes.len());
            self.change_rights(range, Rights::READ_WRITE, rights);
        }
        Ok(())
    }

    unsafe fn change_rights(&self, range: Range<u64>, old: Rights, new: Rights) {
        let mut record = record();
        let is_known = record.get_key_value(&range.start).is_some_and(|(run, has)| range.end <= run.end && *has == old);
        assert!(is_known, "a page lacks the rights that it is said to have");
        record.insert(range.clone(), new);
        protect(range, new);
    }

    unsafe fn remove(&self, range: Range<u64>) {
        assert!(record().gaps(&range).next().is_none(), "a page that is removed does not exist");
        record().remove(range.clone());
        protect(range.clone(), Rights::NONE);
        // SAFETY: no reference points into the pages.
        let dropped =
            unsafe { mm::madvise(range.start as _, (range.end - range.start) as usize, Advice::LinuxDontNeed) };
        dropped.expect("they are mapped");
    }

    unsafe fn set_hidden(&self, range: Range<u64>, is_hidden: bool) -> bool {
        protect(range, if is_hidden { Rights::NONE } else { Rights::READ_WRITE });
        true
    }
}

//! What stands in for dynamic pages in the [fixed pool](occlum_abi::pool).
//!
//! Every page of a data region exists and is writable for the enclave's whole life. The host is asked to make some of
//! them fault, so that programs' mistakes show, but nothing relies on that.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::pool::Pool;
use occlum_abi::sgx::Rights;

use super::OutOfMemory;
use super::dynamic::ask_host_to_protect;
use crate::backend::Pages;
use crate::copy::{occlum_fill, occlum_move};
use crate::cpu::addresses;

pub(crate) struct Fixed(pub Pool);

impl Fixed {
    /// Asks the host to give pages of a data region these rights. If it gives fewer, it stops the LibOS, as it always
    /// can.
    fn protect(&self, range: Range<u64>, rights: Rights) {
        if ask_host_to_protect(range.clone(), rights) {
            return;
        }
        // SIPs can use up the host's mappings. The whole region needs only one, and only its own SIP's mistakes go
        // unseen.
        let region =
            (0..self.0.domains).map(|index| addresses(self.0.data(index))).find(|data| data.contains(&range.start));
        let is_open = ask_host_to_protect(region.expect("the pages are data"), Rights::READ_WRITE);
        assert!(is_open, "the host refused to change its page tables");
    }
}

impl Pages for Fixed {
    fn has_demand_paging(&self) -> bool {
        false
    }

    fn can_give_back(&self) -> bool {
        false
    }

    fn enclave_size(&self) -> u64 {
        self.0.enclave_size()
    }

    fn initial_heap_size(&self) -> u64 {
        self.0.heap_size
    }

    fn max_threads(&self) -> u32 {
        self.0.threads
    }

    fn stack_top(&self, index: u32) -> Option<u64> {
        (index < self.0.stacks()).then(|| self.0.stack(index).end)
    }

    /// It writes only to pages that hold something else, since most hold nothing and reading is cheaper.
    unsafe fn add_zeroed(&self, range: Range<u64>) -> Result<(), OutOfMemory> {
        const WORDS: usize = PAGE as usize / 8;

        self.protect(range.clone(), Rights::READ_WRITE);
        for page in range.step_by(PAGE as usize) {
            let page = page as *mut u64;
            // SAFETY: the words lie in the page, and volatile accesses are sound even if its SIP changes them
            // meanwhile.
            unsafe {
                if (0..WORDS).fold(0, |seen, index| seen | page.add(index).read_volatile()) != 0 {
                    (0..WORDS).for_each(|index| page.add(index).write_volatile(0));
                }
            }
        }
        Ok(())
    }

    unsafe fn add_filled(&self, start: u64, bytes: &[u8], rights: Rights) -> Result<(), OutOfMemory> {
        let size = bytes.len().next_multiple_of(PAGE as usize);
        self.protect(start..start + size as u64, Rights::READ_WRITE);
        // SAFETY: the pages are in a data region that is the caller's.
        unsafe {
            occlum_move(start as *mut u8, bytes.as_ptr(), bytes.len());
            occlum_fill((start as *mut u8).add(bytes.len()), 0, size - bytes.len());
        }
        if rights != Rights::READ_WRITE {
            self.protect(start..start + size as u64, rights);
        }
        Ok(())
    }

    unsafe fn change_rights(&self, range: Range<u64>, _old: Rights, new: Rights) {
        self.protect(range, new);
    }

    unsafe fn remove(&self, range: Range<u64>) {
        self.protect(range, Rights::NONE);
    }

    /// Removing a page costs no more, so none is ever hidden.
    unsafe fn set_hidden(&self, _range: Range<u64>, _is_hidden: bool) -> bool {
        false
    }
}

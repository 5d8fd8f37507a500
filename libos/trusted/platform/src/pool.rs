//! The [fixed pool](occlum_abi::pool) of an instance with MPX guards: which of its domains are free, and what stands in
//! for dynamic pages.
//!
//! Every page of a data region exists and is writable for the enclave's whole life. The host is asked to make some of
//! them fault, so that programs' mistakes show, but nothing relies on that: a SIP may have written anywhere in its data
//! region, and so all of that is cleared before the next SIP gets it.

use alloc::collections::VecDeque;
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::pool::Pool;
use occlum_abi::sgx::Rights;
use spin::Once;

use crate::copy::{occlum_fill, occlum_move};
use crate::lock::SpinLock;
use crate::{cpu, pages};

const INT3: i32 = 0xCC;

static POOL: Once<Pool> = Once::new();

/// Reads the pool's sizes from the encoded configuration. It allocates nothing, since the heap is part of the pool.
pub(crate) fn init(config: &[u8]) {
    if let Some(pool) = occlum_abi::Config::pool_in(config) {
        POOL.call_once(|| pool);
    }
}

/// `None` if the instance has window guards and dynamic pages.
#[inline]
pub fn get() -> Option<&'static Pool> {
    POOL.get()
}

#[inline]
pub fn is_used() -> bool {
    POOL.is_completed()
}

/// What a domain's last SIP has left in it.
#[derive(Clone, Copy, Default)]
struct Leftovers {
    code_size: u64,
    has_data: bool,
}

struct Free {
    /// The domains from this one on have never been taken.
    untouched: u32,
    used: VecDeque<(u32, Leftovers)>,
}

static FREE: SpinLock<Free> = SpinLock::new(Free { untouched: 0, used: VecDeque::new() });

/// The sole right to one of the pool's domains. Its ranges are addresses.
pub(crate) struct Slot {
    index: u32,
    pub code: Range<u64>,
    pub data: Range<u64>,
    leftovers: Leftovers,
}

impl Slot {
    /// A domain that holds nothing of any SIP, and whose data the host was asked to hide. `None` if all are in use.
    pub fn take() -> Option<Self> {
        let pool = get()?;
        let mut free = FREE.lock();
        let (index, leftovers) = if free.untouched < pool.domains {
            free.untouched += 1;
            (free.untouched - 1, Leftovers::default())
        } else {
            free.used.pop_front()?
        };
        drop(free);

        let (code, data) = (addresses(pool.code(index)), addresses(pool.data(index)));
        // SAFETY: both regions exist, and the domain was free, so no one is in it and no reference points into it.
        unsafe {
            occlum_fill((code.end - leftovers.code_size) as *mut u8, INT3, leftovers.code_size as usize);
            if leftovers.has_data {
                zero(data.clone());
            }
        }
        protect(data.clone(), Rights::NONE);
        Some(Self { index, code, data, leftovers: Leftovers { code_size: 0, has_data: true } })
    }

    /// Fills the last `size` bytes of the code region with `bytes` and then `int3`, and returns the copy of `bytes`.
    pub fn write_code(&mut self, bytes: &[u8], size: u64) -> &mut [u8] {
        assert!(
            self.leftovers.code_size == 0 && (bytes.len() as u64..=self.code.end - self.code.start).contains(&size)
        );
        self.leftovers.code_size = size;
        let start = (self.code.end - size) as *mut u8;
        // SAFETY: the range lies in the code region, which is writable. No SIP can write to it, nor run in it before
        // this slot, which the result borrows, has become part of a domain.
        unsafe {
            occlum_move(start, bytes.as_ptr(), bytes.len());
            occlum_fill(start.add(bytes.len()), INT3, size as usize - bytes.len());
            core::slice::from_raw_parts_mut(start, bytes.len())
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        FREE.lock().used.push_back((self.index, self.leftovers));
    }
}

fn addresses(offsets: Range<u64>) -> Range<u64> {
    cpu::enclave_base() + offsets.start..cpu::enclave_base() + offsets.end
}

/// Asks the host to give pages of a data region these rights. If it gives fewer, it stops the LibOS, as it always can.
pub(crate) fn protect(range: Range<u64>, rights: Rights) {
    if pages::ask_host_to_protect(range.clone(), rights) {
        return;
    }
    // SIPs can use up the host's mappings. The whole region needs only one, and only its own SIP's mistakes go unseen.
    let pool = get().expect("the instance has a pool");
    let region = (0..pool.domains).map(|index| addresses(pool.data(index))).find(|data| data.contains(&range.start));
    let is_open = pages::ask_host_to_protect(region.expect("the pages are data"), Rights::READ_WRITE);
    assert!(is_open, "the host refused to change its page tables");
}

/// Makes `range` writable and full of zeros. It writes only to pages that hold something else, since most hold nothing
/// and reading is cheaper.
///
/// # Safety
///
/// `range` must be whole pages of a data region that is the caller's.
pub(crate) unsafe fn zero(range: Range<u64>) {
    const WORDS: usize = PAGE as usize / 8;

    protect(range.clone(), Rights::READ_WRITE);
    for page in range.step_by(PAGE as usize) {
        let page = page as *mut u64;
        // SAFETY: the words lie in the page, and volatile accesses are sound even if its SIP changes them meanwhile.
        unsafe {
            if (0..WORDS).fold(0, |seen, index| seen | page.add(index).read_volatile()) != 0 {
                (0..WORDS).for_each(|index| page.add(index).write_volatile(0));
            }
        }
    }
}

/// Gives the pages from `start` on `bytes`, then zeros up to the end of the last, and these rights.
///
/// # Safety
///
/// As for [`zero`].
pub(crate) unsafe fn fill(start: u64, bytes: &[u8], rights: Rights) {
    let size = bytes.len().next_multiple_of(PAGE as usize);
    protect(start..start + size as u64, Rights::READ_WRITE);
    // SAFETY: by this function's contract.
    unsafe {
        occlum_move(start as *mut u8, bytes.as_ptr(), bytes.len());
        occlum_fill((start as *mut u8).add(bytes.len()), 0, size - bytes.len());
    }
    if rights != Rights::READ_WRITE {
        protect(start..start + size as u64, rights);
    }
}

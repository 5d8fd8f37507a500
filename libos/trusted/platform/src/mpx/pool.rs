//! Which domains of the [fixed pool](occlum_abi::pool) are free.
//!
//! A SIP may have written anywhere in its data region, and so all of that is cleared before the next SIP gets it.

use alloc::collections::VecDeque;
use core::ops::Range;

use occlum_abi::pool::Pool;

use crate::backend;
use crate::code::INT3;
use crate::copy::{occlum_fill, occlum_move};
use crate::cpu::addresses;
use crate::lock::SpinLock;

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
    pub fn take(pool: &Pool) -> Option<Self> {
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
            occlum_fill((code.end - leftovers.code_size) as *mut u8, INT3.into(), leftovers.code_size as usize);
            if leftovers.has_data {
                backend::pages().add_zeroed(data.clone()).expect("the pool's pages are always there");
            }
            backend::pages().remove(data.clone());
        }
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
            occlum_fill(start.add(bytes.len()), INT3.into(), size as usize - bytes.len());
            core::slice::from_raw_parts_mut(start, bytes.len())
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        FREE.lock().used.push_back((self.index, self.leftovers));
    }
}

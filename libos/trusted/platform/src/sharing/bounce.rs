//! The pages on which a virtual CPU runs one access for a SIP, on a copy of the bytes. A third page never exists.

use occlum_abi::PAGE;
use occlum_abi::layout::{BOUNCE, BOUNCE_STRIDE};

use super::access::MAX_SIZE;
use crate::copy::{occlum_fill, occlum_move};
use crate::cpu::{self, load, store};
use crate::pages::{self, OutOfMemory};

/// Nothing that can sleep may come before its end.
pub(super) struct Bounce {
    address: u64,
    length: usize,
}

impl Bounce {
    /// A copy of `bytes` that is aligned as `offset` is. If they are not `whole`, they end where the pages do.
    pub fn new(offset: u64, bytes: &[u8], is_whole: bool) -> Result<Self, OutOfMemory> {
        assert!(bytes.len() <= MAX_SIZE.into() && (is_whole || (offset + bytes.len() as u64).is_multiple_of(PAGE)));
        let start = cpu::enclave_base() + BOUNCE + u64::from(cpu::index()) * BOUNCE_STRIDE;
        if load!(has_bounce) == 0 {
            // SAFETY: the pages are this virtual CPU's, and do not exist.
            unsafe { pages::add_zeroed(start..start + 2 * PAGE) }?;
            store!(has_bounce, 1);
        }
        let address = start + if is_whole { offset % PAGE } else { 2 * PAGE - bytes.len() as u64 };
        // SAFETY: the bytes fit in the pages.
        unsafe { occlum_move(address as *mut u8, bytes.as_ptr(), bytes.len()) };
        Ok(Self { address, length: bytes.len() })
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Takes the bytes as they are now, and leaves zeros.
    pub fn end(self, bytes: &mut [u8]) {
        // SAFETY: as in `new`.
        unsafe {
            occlum_move(bytes[..self.length].as_mut_ptr(), self.address as *const u8, self.length);
            occlum_fill(self.address as *mut u8, 0, self.length);
        }
    }
}

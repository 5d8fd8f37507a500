//! The host's side of the memory that it shares with the enclave.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;

use memmap2::MmapOptions;
use occlum_abi::{PAGE, shared};

/// It is never unmapped: virtual CPUs run until the process ends.
pub struct Shared {
    address: usize,
}

/// Maps zeros, which cost nothing until they are touched, and returns their address.
pub fn map(size: u64) -> io::Result<u64> {
    let mut mapping = ManuallyDrop::new(MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?);
    Ok(mapping.as_mut_ptr() as u64)
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        Ok(Self { address: map(shared::SIZE)? as usize })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    pub fn word(&self, offset: u64) -> &AtomicU64 {
        assert!(offset < PAGE && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and mapped, and both sides use it atomically.
        unsafe { AtomicU64::from_ptr((self.address + offset as usize) as *mut u64) }
    }

    /// # Safety
    ///
    /// Only that virtual CPU's thread may call this, and it must drop the result before it enters the enclave again.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn buffer(&self, cpu: u32) -> &mut [u8] {
        // SAFETY: the buffer is mapped, and by this function's contract no one else is using it.
        unsafe {
            std::slice::from_raw_parts_mut(
                (self.address + shared::buffer(cpu) as usize) as *mut u8,
                shared::BUFFER_SIZE,
            )
        }
    }
}

//! The host's side of the memory that it shares with the enclave.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapOptions;
use occlum_abi::{PAGE, ring, shared};

use crate::rule::{BrokenRule, require};

/// It is never unmapped: virtual CPUs run until the process ends.
#[derive(Clone, Copy)]
pub struct Shared {
    address: usize,
}

/// Maps zeros, which cost nothing until they are touched, and returns their address.
pub fn map(size: u64) -> io::Result<u64> {
    let mut mapping = ManuallyDrop::new(MmapOptions::new().len(size as usize).no_reserve_swap().map_anon()?);
    Ok(mapping.as_mut_ptr() as u64)
}

/// A part of it, which the enclave can change at any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    address: u64,
    length: usize,
}

impl Span {
    pub fn pointer(self) -> *mut libc::c_void {
        self.address as *mut _
    }

    pub fn length(self) -> usize {
        self.length
    }

    pub fn is_aligned(self) -> bool {
        self.address.is_multiple_of(8)
    }

    fn words(self, offset: usize, count: usize) -> impl Iterator<Item = &'static AtomicU64> {
        assert!(self.is_aligned() && offset.is_multiple_of(8) && offset + 8 * count <= self.length);
        // SAFETY: the words are aligned and lie in the shared memory, which is never unmapped.
        (0..count).map(move |index| unsafe { AtomicU64::from_ptr(self.pointer().byte_add(offset + 8 * index).cast()) })
    }

    pub fn load(self, offset: usize, words: &mut [u64]) {
        self.words(offset, words.len()).zip(words).for_each(|(from, to)| *to = from.load(Relaxed));
    }

    pub fn store(self, offset: usize, words: &[u64]) {
        self.words(offset, words.len()).zip(words).for_each(|(to, from)| to.store(*from, Relaxed));
    }
}

impl Shared {
    pub fn new() -> io::Result<Self> {
        Ok(Self { address: map(shared::SIZE)? as usize })
    }

    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// A range that the enclave names, if it lies among the buffers that the enclave allocates.
    pub fn span(&self, address: u64, length: u64) -> Result<Span, BrokenRule> {
        let offset = address.wrapping_sub(self.address());
        let is_inside = (shared::BUFFER_HEAP..=shared::SIZE).contains(&offset) && length <= shared::SIZE - offset;
        require(is_inside, "it named memory outside its buffers")?;
        Ok(Span { address, length: length as usize })
    }

    pub fn receive_buffer(&self, number: u16, length: usize) -> Span {
        assert!(number < ring::RECEIVE_BUFFERS && length <= ring::RECEIVE_SIZE as usize);
        Span { address: self.address() + shared::receive_buffer(number), length }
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

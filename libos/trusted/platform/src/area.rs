//! Ranges of the host's memory, for the I/O rings and their buffers.
//!
//! An area lies wholly outside the enclave, and is touched only in aligned 8-byte units. If the host has not mapped it,
//! the access faults, which stops the LibOS.

use core::sync::atomic::{AtomicU64, Ordering};

use occlum_abi::shared;

use crate::host::{self, Untrusted};

#[derive(Clone, Copy, Debug)]
pub struct Area {
    address: u64,
    size: u64,
}

impl Area {
    /// The range at an address that the host gave, if it is aligned and outside the enclave.
    pub fn new(address: u64, size: u64) -> Option<Self> {
        let is_aligned = address.is_multiple_of(8) && size.is_multiple_of(8);
        (address != 0 && is_aligned && host::is_outside(address, size)).then_some(Self { address, size })
    }

    /// A part of the [shared memory](shared).
    pub fn shared(offset: u64, size: u64) -> Self {
        assert!(offset.is_multiple_of(8) && size.is_multiple_of(8));
        assert!(offset <= shared::SIZE && size <= shared::SIZE - offset);
        Self { address: host::shared_address() + offset, size }
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU64 {
        assert!(offset < self.size && offset.is_multiple_of(8));
        // SAFETY: the word is aligned and outside the enclave, and an atomic may change at any time.
        unsafe { AtomicU64::from_ptr((self.address + offset) as *mut u64) }
    }

    #[inline]
    pub fn load(&self, offset: u64) -> Untrusted<u64> {
        Untrusted::new(self.word(offset).load(Ordering::Acquire))
    }

    #[inline]
    pub fn store(&self, offset: u64, value: u64) {
        self.word(offset).store(value, Ordering::Release);
    }

    /// Inverts these bits of a word, atomically.
    #[inline]
    pub fn flip(&self, offset: u64, bits: u64) {
        self.word(offset).fetch_xor(bits, Ordering::SeqCst);
    }

    /// Splits `length` bytes at `offset` into those before the first word boundary, and the number of words after it.
    fn split(&self, offset: u64, length: usize) -> (usize, usize) {
        assert!(offset <= self.size && length as u64 <= self.size - offset);
        let lead = length.min(offset.wrapping_neg() as usize % 8);
        (lead, (length - lead) / 8)
    }

    /// Copies `bytes` out. The rest of a word that they fill only in part keeps what the host had there.
    pub fn put(&self, offset: u64, bytes: &[u8]) {
        let (lead, words) = self.split(offset, bytes.len());
        let (head, rest) = bytes.split_at(lead);
        let (body, tail) = rest.split_at(words * 8);
        let start = offset + lead as u64;
        // SAFETY: `split` has checked that the words lie in the area, which is outside the enclave and so not `body`.
        unsafe { host::copy_words((self.address + start) as *mut u64, body.as_ptr().cast(), words) };
        for (offset, part) in [(offset, head), (start + body.len() as u64, tail)] {
            if !part.is_empty() {
                let mut word = self.load(offset & !7).hint().to_ne_bytes();
                word[offset as usize % 8..][..part.len()].copy_from_slice(part);
                self.store(offset & !7, u64::from_ne_bytes(word));
            }
        }
    }

    /// Copies in. The bytes are the host's, and need checking.
    pub fn get(&self, offset: u64, bytes: &mut [u8]) {
        let (lead, words) = self.split(offset, bytes.len());
        let (head, rest) = bytes.split_at_mut(lead);
        let (body, tail) = rest.split_at_mut(words * 8);
        let start = offset + lead as u64;
        // SAFETY: as in `put`.
        unsafe { host::copy_words(body.as_mut_ptr().cast(), (self.address + start) as *const u64, words) };
        for (offset, part) in [(offset, head), (start + body.len() as u64, tail)] {
            if !part.is_empty() {
                let word = self.load(offset & !7).hint().to_ne_bytes();
                part.copy_from_slice(&word[offset as usize % 8..][..part.len()]);
            }
        }
    }
}

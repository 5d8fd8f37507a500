//! Calls to the host, and the memory shared with it.
//!
//! Whatever comes from the host is copied in first, so it cannot change between its check and its use. Host memory is
//! touched only in aligned 8-byte units, since some CPUs otherwise leak stale data (CVE-2022-21166, CVE-2022-21233).

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering};

use occlum_abi::PAGE;
use occlum_abi::call::Call;
use occlum_abi::shared::{self, BUFFER_SIZE};

#[cfg(not(feature = "fake"))]
use crate::entry::occlum_host_call;
#[cfg(feature = "fake")]
use crate::fake::occlum_host_call;
use crate::{backend, cpu};

static SHARED: AtomicU64 = AtomicU64::new(0);

/// Whether no byte of the range lies in the enclave. An address with high bits set is refused too, since a CPU that
/// ignores them (linear address masking) would take it for one inside.
pub(crate) fn is_outside(address: u64, size: u64) -> bool {
    let base = cpu::enclave_base();
    address
        .checked_add(size)
        .is_some_and(|end| end <= base || (address >= base + backend::pages().enclave_size() && end <= 1 << 47))
}

pub(crate) fn shared_address() -> u64 {
    SHARED.load(Ordering::Relaxed)
}

/// Accepts the first address that any virtual CPU is given, if all of the shared memory lies outside the enclave.
pub(crate) fn init(address: u64) -> bool {
    let valid = address != 0 && address.is_multiple_of(PAGE) && is_outside(address, shared::SIZE);
    if valid {
        let _ = SHARED.compare_exchange(0, address, Ordering::AcqRel, Ordering::Acquire);
    }
    valid
}

/// A value from the host. It can be used only after a check.
#[must_use]
pub struct Untrusted<T>(T);

impl<T> Untrusted<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value)
    }

    /// Returns the value if it satisfies `valid`.
    pub fn check(self, valid: impl FnOnce(&T) -> bool) -> Option<T> {
        valid(&self.0).then_some(self.0)
    }

    /// Returns a value that is only a hint, so that every possible one is safe.
    pub fn hint(self) -> T {
        self.0
    }
}

/// A host call's failure: an errno from 1 to 133. The host's word is no reason to believe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostError(pub u16);

impl HostError {
    /// `EIO`, which also stands for any result that is out of range.
    pub const INVALID: Self = Self(5);
}

/// Makes a host call whose result is a count of at most `max`.
pub fn call(call: Call, [a, b, c, d]: [u64; 4], max: u64) -> Result<u64, HostError> {
    match occlum_host_call(call as u64, a, b, c, d) {
        count if count <= max => Ok(count),
        error if (1..=133).contains(&error.wrapping_neg()) => Err(HostError(error.wrapping_neg() as u16)),
        _ => Err(HostError::INVALID),
    }
}

fn word(offset: u64) -> &'static AtomicU64 {
    assert!(offset < PAGE && offset.is_multiple_of(8));
    // SAFETY: the word is aligned and outside the enclave, and an atomic may change at any time.
    unsafe { AtomicU64::from_ptr((SHARED.load(Ordering::Relaxed) + offset) as *mut u64) }
}

/// Reads a word of the [shared page](occlum_abi::shared).
#[inline]
pub fn read_word(offset: u64) -> Untrusted<u64> {
    Untrusted(word(offset).load(Ordering::Acquire))
}

/// Takes the [events](occlum_abi::shared::event) that the host has posted.
#[inline]
pub fn take_events() -> Untrusted<u64> {
    let events = word(shared::EVENTS);
    Untrusted(if events.load(Ordering::Relaxed) == 0 { 0 } else { events.swap(0, Ordering::AcqRel) })
}

/// The address of `length` bytes at `offset` in this virtual CPU's buffer.
fn buffer_address(offset: usize, length: usize) -> *mut u64 {
    assert!(offset.is_multiple_of(8) && offset <= BUFFER_SIZE && length <= BUFFER_SIZE - offset);
    (SHARED.load(Ordering::Relaxed) + shared::buffer(cpu::index()) + offset as u64) as *mut u64
}

/// # Safety
///
/// Both ranges must be valid for `count` words, and must not overlap.
pub(crate) unsafe fn copy_words(to: *mut u64, from: *const u64, count: usize) {
    // SAFETY: by this function's contract.
    unsafe {
        asm!("rep movsq", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") count => _,
            options(nostack, preserves_flags));
    }
}

/// Copies `bytes` to this virtual CPU's buffer, at a multiple of 8, padded with zeros to the next one.
///
/// The buffer belongs to the virtual CPU, so nothing that can sleep may come between this, the call and [`get`].
pub fn put(offset: usize, bytes: &[u8]) {
    let to = buffer_address(offset, bytes.len());
    let (words, tail) = bytes.as_chunks::<8>();
    let mut last = [0; 8];
    last[..tail.len()].copy_from_slice(tail);
    // SAFETY: the range lies in the buffer, whose size is a multiple of 8, so the padded word does too.
    unsafe {
        copy_words(to, words.as_ptr().cast(), words.len());
        if !tail.is_empty() {
            to.add(words.len()).write_volatile(u64::from_ne_bytes(last));
        }
    }
}

/// Copies from this virtual CPU's buffer, at a multiple of 8. The bytes are the host's, and need checking.
pub fn get(offset: usize, bytes: &mut [u8]) {
    let from = buffer_address(offset, bytes.len());
    let (words, tail) = bytes.as_chunks_mut::<8>();
    // SAFETY: as in `put`.
    unsafe {
        copy_words(words.as_mut_ptr().cast(), from, words.len());
        if !tail.is_empty() {
            let last = from.add(words.len()).read_volatile().to_ne_bytes();
            tail.copy_from_slice(&last[..tail.len()]);
        }
    }
}

/// Prints to the host's standard error.
pub fn log(text: &[u8]) {
    for part in text.chunks(BUFFER_SIZE) {
        put(0, part);
        // There is nowhere else to report a failure.
        let _ = call(Call::Log, [part.len() as u64, 0, 0, 0], 0);
    }
}

/// Ends the run with an encoded [`Report`](occlum_abi::Report), or with none if it is empty.
pub fn finish(report: &[u8]) -> ! {
    loop {
        put(0, report);
        let _ = call(Call::Finish, [report.len() as u64, 0, 0, 0], 0);
    }
}

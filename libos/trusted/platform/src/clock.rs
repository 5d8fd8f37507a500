//! Time. It is the host's to give, so all that the enclave can promise is that the monotonic clock never goes back.
//!
//! Older CPUs have no time-stamp counter inside an enclave, so there an exact time takes a host call.

use core::arch::asm;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use occlum_abi::call::Call;
use occlum_abi::shared::{CLOCK_EPOCH, CLOCK_SCALE, CLOCK_TICKS, CLOCK_TIME, CLOCK_VERSION};

use crate::host::{self, read_word};

/// No clock passes this (about 146 years), so sums of two times cannot overflow.
pub const MAX: u64 = 1 << 62;

static LATEST: AtomicU64 = AtomicU64::new(0);
static HAS_COUNTER: AtomicBool = AtomicBool::new(false);

pub(crate) fn use_counter(has_counter: bool) {
    HAS_COUNTER.store(has_counter, Ordering::Relaxed);
}

#[inline]
fn has_counter() -> bool {
    HAS_COUNTER.load(Ordering::Relaxed)
}

/// The CPU's time-stamp counter, which the host can change at will, or else nanoseconds.
pub fn ticks() -> u64 {
    if has_counter() { read_counter() } else { monotonic() }
}

#[inline]
fn read_counter() -> u64 {
    let ticks;
    // SAFETY: only reads the counter, which is legal in an enclave on every CPU that has dynamic pages. The sequence is
    // `occlum_abi::pool::READ_TICKS`.
    unsafe { asm!("rdtsc", "shl rdx, 32", "or rax, rdx", out("rax") ticks, out("rdx") _, options(nomem, nostack)) };
    ticks
}

fn ask_host() -> u64 {
    host::call(Call::Clock, [0; 4], MAX).unwrap_or(0)
}

/// The last time that the host gave or published, which it does at each tick and after idling. Asking it now and then
/// ends any loop that waits for the time to pass.
#[cold]
fn last_known() -> u64 {
    const READS_FOR_EACH_CALL: u64 = 64;
    static READS: AtomicU64 = AtomicU64::new(0);

    if READS.fetch_add(1, Ordering::Relaxed).is_multiple_of(READS_FOR_EACH_CALL) {
        return monotonic();
    }
    read_word(CLOCK_TIME).hint().min(MAX).max(LATEST.load(Ordering::Relaxed))
}

/// Nanoseconds since some moment before the enclave started, unless the host lies: it may even go back.
#[inline]
pub fn rough() -> u64 {
    if !has_counter() {
        return last_known();
    }
    loop {
        let version = read_word(CLOCK_VERSION).hint();
        let [start, time, scale] = [CLOCK_TICKS, CLOCK_TIME, CLOCK_SCALE].map(|word| read_word(word).hint());
        if version.is_multiple_of(2) && version == read_word(CLOCK_VERSION).hint() {
            let elapsed = (u128::from(read_counter().saturating_sub(start)) * u128::from(scale)) >> 32;
            return time.saturating_add(elapsed as u64).min(MAX);
        }
        core::hint::spin_loop();
    }
}

/// The same, but never less than any earlier result.
pub fn monotonic() -> u64 {
    let now = if has_counter() { rough() } else { ask_host() };
    crate::lock::note_shared_write();
    LATEST.fetch_max(now, Ordering::Relaxed).max(now)
}

/// Nanoseconds from 1970 to the monotonic clock's zero.
pub fn epoch() -> u64 {
    read_word(CLOCK_EPOCH).hint().min(MAX)
}

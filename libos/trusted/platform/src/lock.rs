//! Spin locks. An instance with one virtual CPU takes them without locked instructions, which cost up to 9 ns each.
//!
//! The LibOS is never pre-empted, so such an instance has no concurrency. That does not rest on the host's word: the
//! enclave counts the virtual CPUs that have entered, and once the only one has chosen to run alone it admits no other.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

pub type SpinLock<T> = lock_api::Mutex<RawSpinLock, T>;
pub type SpinLockGuard<'a, T> = lock_api::MutexGuard<'a, RawSpinLock, T>;

/// How many virtual CPUs have entered, or [`Census::ALONE`].
struct Census(AtomicU32);

static CENSUS: Census = Census(AtomicU32::new(0));

impl Census {
    const ALONE: u32 = u32::MAX;

    fn admit(&self) -> bool {
        self.0.fetch_update(SeqCst, SeqCst, |count| count.checked_add(1)).is_ok()
    }

    fn close_if_alone(&self) {
        let _ = self.0.compare_exchange(1, Self::ALONE, SeqCst, SeqCst);
    }

    #[inline]
    fn is_alone(&self) -> bool {
        self.0.load(Relaxed) == Self::ALONE
    }
}

/// Counts a virtual CPU that is starting, before it takes any lock. If this returns false, it must never take one.
pub(crate) fn admit_cpu() -> bool {
    CENSUS.admit()
}

/// Makes the caller's virtual CPU the only one for ever, unless another has entered already.
pub fn run_alone() {
    CENSUS.close_if_alone();
}

/// A sequentially consistent fence between virtual CPUs. It orders nothing against the host.
#[inline]
pub fn fence() {
    if CENSUS.is_alone() { compiler_fence(SeqCst) } else { core::sync::atomic::fence(SeqCst) }
}

pub struct RawSpinLock(AtomicBool);

// SAFETY: the flag is taken atomically, unless there is one virtual CPU, which nothing interrupts between two steps.
unsafe impl lock_api::RawMutex for RawSpinLock {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        while !self.try_lock() {
            while self.is_locked() {
                core::hint::spin_loop();
            }
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        if !CENSUS.is_alone() {
            return !self.0.swap(true, Acquire);
        }
        let was_free = !self.0.load(Acquire);
        self.0.store(true, Relaxed);
        was_free
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_runs_alone_only_if_no_other_has_entered_or_can() {
        for entered in 0..4 {
            let census = Census(AtomicU32::new(0));
            assert!((0..entered).all(|_| census.admit()));
            census.close_if_alone();
            assert_eq!([census.admit(), census.admit()], [entered != 1; 2]);
            assert_eq!(census.is_alone(), entered == 1);
        }
    }
}

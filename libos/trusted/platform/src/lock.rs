//! Spin locks. An instance with one virtual CPU takes them without locked instructions, which cost up to 9 ns each.
//!
//! The LibOS is never pre-empted, so such an instance has no concurrency. That does not rest on the host's word: the
//! enclave counts the virtual CPUs that have entered, and once the only one has chosen to run alone it admits no other.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, compiler_fence};

use crate::cpu::{load, store};

/// Its holder must not sleep, which [`might_sleep`] checks.
pub type SpinLock<T> = lock_api::Mutex<RawLock<true>, T>;
pub type SpinLockGuard<'a, T> = lock_api::MutexGuard<'a, RawLock<true>, T>;

/// The same without that rule, for the scheduler to build on. Whoever finds it taken must not spin for long.
pub type BareLock<T> = lock_api::Mutex<RawLock<false>, T>;
pub type BareLockGuard<'a, T> = lock_api::MutexGuard<'a, RawLock<false>, T>;
pub type MappedBareLockGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawLock<false>, T>;

static CHECKS_SLEEPING: AtomicBool = AtomicBool::new(false);

/// Makes [`might_sleep`] check from now on.
pub fn check_sleeping() {
    CHECKS_SLEEPING.store(true, Relaxed);
}

/// Marks a call that could sleep, whether or not it does this time. Under a spin lock or outside a fiber that would be
/// a deadlock, but only under rare contention. So once the check is on, it panics every time.
#[inline]
#[track_caller]
pub fn might_sleep() {
    if load!(spin_locks) != 0 || load!(fiber) == 0 {
        assert!(!CHECKS_SLEEPING.load(Relaxed), "this could sleep, under a spin lock or in the scheduler");
    }
}

/// How many virtual CPUs have entered, or [`CpuCount::ALONE`].
struct CpuCount(AtomicU32);

static CPUS: CpuCount = CpuCount(AtomicU32::new(0));

impl CpuCount {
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
    CPUS.admit()
}

/// Makes the caller's virtual CPU the only one for ever, unless another has entered already.
pub fn run_alone() {
    CPUS.close_if_alone();
}

/// A sequentially consistent fence between virtual CPUs. It orders nothing against the host.
#[inline]
pub fn fence() {
    if CPUS.is_alone() { compiler_fence(SeqCst) } else { core::sync::atomic::fence(SeqCst) }
}

/// Marks a write to a counter that all virtual CPUs share. It does nothing without the `contention` feature.
#[inline(always)]
#[cfg_attr(feature = "contention", track_caller)]
pub fn note_shared_write() {
    #[cfg(feature = "contention")]
    crate::contention::add(core::panic::Location::caller(), 0);
}

pub struct RawLock<const IS_COUNTED: bool>(AtomicBool, #[cfg(feature = "contention")] crate::contention::Probe);

// SAFETY: the flag is taken atomically, unless there is one virtual CPU, which nothing interrupts between two steps.
unsafe impl<const IS_COUNTED: bool> lock_api::RawMutex for RawLock<IS_COUNTED> {
    const INIT: Self = Self(
        AtomicBool::new(false),
        #[cfg(feature = "contention")]
        crate::contention::Probe::new(),
    );
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn lock(&self) {
        while !self.try_lock() {
            while self.is_locked() {
                core::hint::spin_loop();
            }
        }
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn try_lock(&self) -> bool {
        let was_free = if CPUS.is_alone() {
            let was_free = !self.0.load(Acquire);
            self.0.store(true, Relaxed);
            was_free
        } else {
            !self.0.swap(true, Acquire)
        };
        if IS_COUNTED && was_free {
            store!(spin_locks, load!(spin_locks).wrapping_add(1));
        }
        #[cfg(feature = "contention")]
        if was_free {
            self.1.taken();
        }
        was_free
    }

    #[inline]
    unsafe fn unlock(&self) {
        #[cfg(feature = "contention")]
        self.1.releasing(|| self.0.store(false, Release));
        #[cfg(not(feature = "contention"))]
        self.0.store(false, Release);
        if IS_COUNTED {
            store!(spin_locks, load!(spin_locks).wrapping_sub(1));
        }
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
            let cpus = CpuCount(AtomicU32::new(0));
            assert!((0..entered).all(|_| cpus.admit()));
            cpus.close_if_alone();
            assert_eq!([cpus.admit(), cpus.admit()], [entered != 1; 2]);
            assert_eq!(cpus.is_alone(), entered == 1);
        }
    }
}

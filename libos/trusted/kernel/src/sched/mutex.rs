//! A lock whose holder may sleep.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use occlum_platform::clock;
use occlum_platform::lock::{self, BareLock, BareLockGuard};

use super::WaitQueue;
use crate::time::Deadline;

/// Tries before sleeping. A holder is usually running on another virtual CPU and about to finish.
const SPINS: usize = 200;
/// Nanoseconds after which a waiter is no longer overtaken. A holder that sleeps, and takes the lock again as soon as
/// it has released it, would otherwise keep it for ever.
const STARVATION: u64 = 1_000_000;

#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    released: WaitQueue,
    /// The rank of the waiter that is next, or zero. The earlier a wait began, the higher its rank.
    next: AtomicU64,
    value: BareLock<T>,
}

pub struct MutexGuard<'a, T: ?Sized> {
    value: BareLockGuard<'a, T>,
    /// Dropped after `value`, and so once the lock is free.
    _released: NotifyOnDrop<'a>,
}

struct NotifyOnDrop<'a>(&'a WaitQueue);

impl Drop for NotifyOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify();
    }
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { released: WaitQueue::new(), next: AtomicU64::new(0), value: BareLock::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock::might_sleep();
        let value = match self.take(0) {
            Some(value) => value,
            None => self.wait(),
        };
        MutexGuard { value, _released: NotifyOnDrop(&self.released) }
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.value.try_lock().map(|value| MutexGuard { value, _released: NotifyOnDrop(&self.released) })
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn take(&self, rank: u64) -> Option<BareLockGuard<'_, T>> {
        if self.next.load(SeqCst) <= rank { self.value.try_lock() } else { None }
    }

    #[cold]
    #[cfg_attr(feature = "contention", track_caller)]
    fn wait(&self) -> BareLockGuard<'_, T> {
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if !self.value.is_locked()
                && let Some(value) = self.take(0)
            {
                return value;
            }
        }
        let start = clock::rough();
        let rank = u64::MAX - start;
        let value = self.released.wait_uninterruptibly(Deadline::NEVER, || {
            if clock::rough().saturating_sub(start) > STARVATION {
                self.next.fetch_max(rank, SeqCst);
            }
            self.take(rank)
        });
        // Whoever has stood back for this waiter is notified when it releases the lock.
        let _ = self.next.compare_exchange(rank, 0, SeqCst, Relaxed);
        // The caller may be in the middle of another wait, whose notification this one has taken.
        super::current().unpark();
        value.expect("there is no deadline")
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

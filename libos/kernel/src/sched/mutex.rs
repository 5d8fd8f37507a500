//! A lock whose holder may sleep.

use core::ops::{Deref, DerefMut};

use occlum_platform::lock::SpinLockGuard;

use crate::prelude::*;

/// Tries before sleeping. A holder is usually running on another virtual CPU and about to finish.
const SPINS: usize = 200;

#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    released: WaitQueue,
    value: SpinLock<T>,
}

pub struct MutexGuard<'a, T: ?Sized> {
    value: SpinLockGuard<'a, T>,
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
        Self { released: WaitQueue::new(), value: SpinLock::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let value = self.value.try_lock().unwrap_or_else(|| self.wait());
        MutexGuard { value, _released: NotifyOnDrop(&self.released) }
    }

    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.value.try_lock().map(|value| MutexGuard { value, _released: NotifyOnDrop(&self.released) })
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[cold]
    fn wait(&self) -> SpinLockGuard<'_, T> {
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if let Some(value) = (!self.value.is_locked()).then(|| self.value.try_lock()).flatten() {
                return value;
            }
        }
        let value = self.released.wait_uninterruptibly(Deadline::NEVER, || self.value.try_lock());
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

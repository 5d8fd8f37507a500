//! A lock whose holder may sleep. Those who only read, and do not sleep, can do so side by side.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use occlum_platform::shared_lock::{Held, Reader, SharedLock, Writer};
use occlum_platform::{clock, lock};

use super::WaitQueue;
use crate::time::Deadline;

/// Tries before sleeping. A holder is usually running on another virtual CPU and about to finish.
const SPINS: usize = 200;
/// Nanoseconds after which a waiter is no longer overtaken. A holder that sleeps, and takes the lock again as soon as
/// it has released it, would otherwise keep it for ever.
const STARVATION: u64 = 1_000_000;
/// Looks at the readers before sleeping, and the nanoseconds between the later looks. They leave within microseconds,
/// unless the host is not running them.
const READER_SPINS: usize = 2000;
const NAP: u64 = 50_000;

#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    released: WaitQueue,
    /// The rank of the waiter that is next, or zero. The earlier a wait began, the higher its rank.
    next: AtomicU64,
    value: SharedLock<T>,
}

pub struct MutexGuard<'a, T: ?Sized> {
    value: Writer<'a, T>,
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
        Self { released: WaitQueue::new(), next: AtomicU64::new(0), value: SharedLock::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        lock::might_sleep();
        let value = self.hold().try_write().unwrap_or_else(await_readers);
        MutexGuard { value, _released: NotifyOnDrop(&self.released) }
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = self.value.try_hold()?;
        let _released = NotifyOnDrop(&self.released);
        let value = held.try_write().ok()?;
        Some(MutexGuard { value, _released })
    }

    /// It may sleep, but the guard is like a spin lock's, and the caller may have only one such. Unless the mutex has
    /// been locked since this virtual CPU last read, it writes nothing that another does.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> Reader<'_, T>
    where
        T: Sync,
    {
        lock::might_sleep();
        match self.value.try_read() {
            Some(reader) => reader,
            None => self.admit(self.hold()),
        }
    }

    /// The same, if that takes no waiting.
    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn try_read(&self) -> Option<Reader<'_, T>>
    where
        T: Sync,
    {
        match self.value.try_read() {
            None => Some(self.admit(self.value.try_hold()?)),
            reader => reader,
        }
    }

    #[inline(never)]
    fn admit<'a>(&self, held: Held<'a, T>) -> Reader<'a, T>
    where
        T: Sync,
    {
        let _released = NotifyOnDrop(&self.released);
        held.admit()
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn hold(&self) -> Held<'_, T> {
        match self.take(0) {
            Some(held) => held,
            None => self.wait(),
        }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn take(&self, rank: u64) -> Option<Held<'_, T>> {
        if self.next.load(SeqCst) <= rank { self.value.try_hold() } else { None }
    }

    #[cold]
    #[cfg_attr(feature = "contention", track_caller)]
    fn wait(&self) -> Held<'_, T> {
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if !self.value.is_held()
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

#[cold]
fn await_readers<T: ?Sized>(mut held: Held<'_, T>) -> Writer<'_, T> {
    let mut looks = 0;
    loop {
        looks += 1;
        if looks < READER_SPINS {
            core::hint::spin_loop()
        } else {
            super::sleep_until(Deadline::after(NAP))
        }
        match held.try_write() {
            Ok(writer) => {
                if looks >= READER_SPINS {
                    // As in `wait`.
                    super::current().unpark();
                }
                return writer;
            }
            Err(still) => held = still,
        }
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

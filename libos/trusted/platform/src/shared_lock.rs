//! A lock whose value several virtual CPUs can read at once, without writing to any memory that they share.
//!
//! A virtual CPU that holds the lock can *admit* itself as a reader. From then on it reads by naming the lock in a slot
//! of its own. Whoever wants to change the value holds the lock, ends all admissions, and waits until no slot names it.
//! So a value that often changes costs what a plain lock does, and no reader keeps a writer waiting twice.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use occlum_abi::layout::MAX_CPUS;

use crate::cpu::{self, load, store};
use crate::lock::{self, BareLock, BareLockGuard};

#[repr(align(128))]
struct Slot(AtomicUsize);

/// For each virtual CPU, the address of the lock under which it reads, or zero.
static READING: [Slot; MAX_CPUS as usize] = [const { Slot(AtomicUsize::new(0)) }; _];

#[derive(Default)]
pub struct SharedLock<T: ?Sized> {
    /// It holds a bit for each virtual CPU whose admission has ended, but which may still be reading.
    leaving: BareLock<u64>,
    /// A bit for each that is admitted. Only the lock's holder writes this.
    admitted: AtomicU64,
    value: UnsafeCell<T>,
}

// SAFETY: it gives the value to one at a time, except through `Reader`, which needs `T: Sync`.
unsafe impl<T: ?Sized + Send> Sync for SharedLock<T> {}

/// The lock, with no access yet: there may be readers.
pub struct Held<'a, T: ?Sized> {
    lock: &'a SharedLock<T>,
    leaving: BareLockGuard<'a, u64>,
}

pub struct Writer<'a, T: ?Sized>(Held<'a, T>, PhantomData<&'a mut T>);

/// It counts as a spin lock, so its holder must not sleep. A virtual CPU has one at a time.
pub struct Reader<'a, T: ?Sized> {
    lock: &'a SharedLock<T>,
    slot: &'static AtomicUsize,
}

impl<T> SharedLock<T> {
    pub const fn new(value: T) -> Self {
        Self { leaving: BareLock::new(0), admitted: AtomicU64::new(0), value: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> SharedLock<T> {
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    pub fn is_held(&self) -> bool {
        self.leaving.is_locked()
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn try_hold(&self) -> Option<Held<'_, T>> {
        Some(Held { lock: self, leaving: self.leaving.try_lock()? })
    }

    /// No other lock has this one's address, not even one inside its value.
    fn name(&self) -> usize {
        ptr::from_ref(&self.admitted) as usize
    }

    /// Names this lock in the caller's slot.
    #[inline]
    fn enter(&self) -> Reader<'_, T> {
        let slot = &READING[cpu::index() as usize].0;
        assert!(slot.load(Relaxed) == 0, "this virtual CPU is reading already");
        slot.store(self.name(), Relaxed);
        store!(spin_locks, load!(spin_locks).wrapping_add(1));
        Reader { lock: self, slot }
    }

    /// Succeeds if this virtual CPU is admitted.
    #[inline]
    pub fn try_read(&self) -> Option<Reader<'_, T>>
    where
        T: Sync,
    {
        let is_admitted = || self.admitted.load(SeqCst) >> cpu::index() & 1 != 0;
        let reader = is_admitted().then(|| self.enter())?;
        // Either a writer sees the slot, or this sees that the admission has ended.
        lock::fence();
        is_admitted().then_some(reader)
    }
}

impl<'a, T: ?Sized> Held<'a, T> {
    /// Ends all admissions, and succeeds if nobody is reading any more.
    #[inline]
    pub fn try_write(mut self) -> Result<Writer<'a, T>, Self> {
        if self.lock.admitted.load(Relaxed) | *self.leaving == 0 || self.dismiss_readers() {
            Ok(Writer(self, PhantomData))
        } else {
            Err(self)
        }
    }

    #[inline(never)]
    fn dismiss_readers(&mut self) -> bool {
        let admitted = self.lock.admitted.load(Relaxed);
        self.lock.admitted.store(0, Relaxed);
        if admitted & !(1 << cpu::index()) != 0 {
            lock::fence();
        }
        let mut unchecked = core::mem::take(&mut *self.leaving) | admitted;
        while unchecked != 0 {
            let index = unchecked.trailing_zeros();
            if READING[index as usize].0.load(SeqCst) == self.lock.name() {
                *self.leaving |= 1 << index;
            }
            unchecked &= unchecked - 1;
        }
        *self.leaving == 0
    }

    /// Admits this virtual CPU, and releases the lock. The next holder sees the slot.
    pub fn admit(self) -> Reader<'a, T>
    where
        T: Sync,
    {
        self.lock.admitted.store(self.lock.admitted.load(Relaxed) | 1 << cpu::index(), Release);
        self.lock.enter()
    }
}

impl<T: ?Sized> Deref for Writer<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held, nobody reads, and nobody can be admitted.
        unsafe { &*self.0.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for Writer<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.lock.value.get() }
    }
}

impl<T: ?Sized + Sync> Deref for Reader<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the slot named the lock while its virtual CPU was admitted, so there is no writer until it is cleared.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> Drop for Reader<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.slot.store(0, Release);
        store!(spin_locks, load!(spin_locks).wrapping_sub(1));
    }
}

/// A [`SharedLock`] for which everyone spins, under the rules of a [`SpinLock`](lock::SpinLock).
#[derive(Default)]
pub struct SharedSpinLock<T>(SharedLock<T>);

pub struct SpinWriter<'a, T>(Writer<'a, T>);

impl<T> SharedSpinLock<T> {
    pub const fn new(value: T) -> Self {
        Self(SharedLock::new(value))
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    fn hold(&self) -> Held<'_, T> {
        Held { lock: &self.0, leaving: self.0.leaving.lock() }
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn lock(&self) -> SpinWriter<'_, T> {
        let mut held = self.hold();
        store!(spin_locks, load!(spin_locks).wrapping_add(1));
        loop {
            match held.try_write() {
                Ok(writer) => return SpinWriter(writer),
                Err(still) => held = still,
            }
            core::hint::spin_loop();
        }
    }

    #[inline]
    #[cfg_attr(feature = "contention", track_caller)]
    pub fn read(&self) -> Reader<'_, T>
    where
        T: Sync,
    {
        match self.0.try_read() {
            Some(reader) => reader,
            None => self.hold().admit(),
        }
    }
}

impl<T> Deref for SpinWriter<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for SpinWriter<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for SpinWriter<'_, T> {
    #[inline]
    fn drop(&mut self) {
        store!(spin_locks, load!(spin_locks).wrapping_sub(1));
    }
}

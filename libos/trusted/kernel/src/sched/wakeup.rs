//! The two handshakes by which no wake-up is lost: that of a strand which parks, and that of a virtual CPU which goes
//! to sleep. They take their atomics from the parent module, so that a model checker can run this very file.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};

use super::atomic::{AtomicU8, AtomicU64};

/// Running, or in a queue.
const AWAKE: u8 = 0;
/// The same, and its next `park` returns at once.
const NOTIFIED: u8 = 1;
const PARKED: u8 = 2;

/// Whether a strand is parked. Exactly one caller is told to queue it for each time that it suspends itself.
pub struct Parking(AtomicU8);

impl Parking {
    pub fn new() -> Self {
        Self(AtomicU8::new(AWAKE))
    }

    /// Ends the strand's `park`, or its next one. Returns whether the caller must queue it.
    #[inline]
    #[must_use]
    pub fn notify(&self) -> bool {
        self.0.swap(NOTIFIED, SeqCst) == PARKED
    }

    /// For the strand itself.
    #[inline]
    pub fn park(&self, suspend: impl FnOnce()) {
        // If it is notified after this look, `commit` finds that.
        if self.0.load(Relaxed) != NOTIFIED {
            suspend();
        }
        self.0.swap(AWAKE, SeqCst);
    }

    /// For the scheduler, once the strand's stack is free. Returns false if the caller must queue it again.
    #[inline]
    #[must_use]
    pub fn commit(&self) -> bool {
        self.0.compare_exchange(AWAKE, PARKED, AcqRel, Acquire).is_ok()
    }

    pub fn is_parked(&self) -> bool {
        self.0.load(Relaxed) == PARKED
    }
}

/// What a virtual CPU without work can do.
pub trait Idler {
    type Work;

    /// Looks for work for a while.
    fn search(&self) -> Option<Self::Work>;

    /// Called after it has found work, since whoever queued more may have counted on this virtual CPU.
    fn pass_on(&self);

    fn look_once(&self) -> Option<Self::Work>;

    /// Returns once this virtual CPU is woken, or has been since it last slept. It may return for no reason.
    fn sleep(&self);
}

/// One bit for each virtual CPU that is looking for work, and for each that sleeps.
pub struct IdleCpus {
    searching: AtomicU64,
    sleeping: AtomicU64,
}

impl IdleCpus {
    pub const fn new() -> Self {
        Self { searching: AtomicU64::new(0), sleeping: AtomicU64::new(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.searching.load(Relaxed) | self.sleeping.load(Relaxed) == 0
    }

    pub fn is_first_searcher(&self, index: u32) -> bool {
        self.searching.load(Relaxed).trailing_zeros() == index
    }

    /// For a caller that has just queued work: which of `cpus` it must wake, if any.
    #[inline]
    pub fn choose(&self, cpus: u64) -> Option<u32> {
        let sleeping = self.sleeping.load(SeqCst) & cpus;
        if sleeping == 0 || self.searching.load(SeqCst) & cpus != 0 {
            return None;
        }
        let index = sleeping.trailing_zeros();
        (self.sleeping.fetch_and(!(1 << index), SeqCst) & 1 << index != 0).then_some(index)
    }

    pub fn wait_for_work<I: Idler>(&self, index: u32, idler: &I) -> I::Work {
        let this = 1 << index;
        loop {
            self.searching.fetch_or(this, SeqCst);
            let found = idler.search();
            self.searching.fetch_and(!this, SeqCst);
            if let Some(work) = found {
                idler.pass_on();
                return work;
            }

            // Whoever queues work from here on sees this bit, and anything earlier is found by the last look.
            self.sleeping.fetch_or(this, SeqCst);
            let found = idler.look_once();
            if found.is_none() {
                idler.sleep();
            }
            self.sleeping.fetch_and(!this, SeqCst);
            if let Some(work) = found {
                // Until its bit was clear, this virtual CPU may have been the one to be woken for more.
                idler.pass_on();
                return work;
            }
        }
    }
}

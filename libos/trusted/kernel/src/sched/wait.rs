//! Wait queues, and the one way to block.

use core::sync::atomic::{AtomicBool, Ordering};

use occlum_platform::lock::{fence, might_sleep};

use super::observers::Observers;
use super::{Strand, Timer};
use crate::base::*;
use crate::time::Deadline;

/// Something that wants to hear of a change. It is called with spin locks held, perhaps by the scheduler itself, so it
/// must not sleep, drop anything that does, or use the queue that is calling it.
pub trait Observer: Send + Sync {
    fn notify(self: Arc<Self>);
}

/// A SIP's thread, whose waits a signal can end.
pub trait Interruptible {
    fn strand(&self) -> &Arc<Strand>;

    /// Fails if the wait must end.
    fn check_signals(&self) -> Result<()>;

    /// Like [`WaitQueue::wait_until`], for a caller that has itself arranged for its strand to be notified.
    #[inline]
    fn wait_until<T>(&self, deadline: Deadline, condition: impl FnMut() -> Option<T>) -> Result<T> {
        block(self.strand(), deadline, condition, || self.check_signals())
    }
}

/// Those who wait for some object to change. Whoever changes it calls [`Self::notify`] afterwards.
#[derive(Default)]
pub struct WaitQueue {
    observers: SpinLock<Observers>,
    occupied: AtomicBool,
}

/// Keeps an observer in a queue until dropped.
pub struct Subscription<'a> {
    queue: &'a WaitQueue,
    observer: *const (),
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        self.queue.remove_at(self.observer);
    }
}

impl WaitQueue {
    pub const fn new() -> Self {
        Self { observers: SpinLock::new(Observers::new()), occupied: AtomicBool::new(false) }
    }

    /// Adds an observer that stays until it is removed.
    pub fn add(&self, observer: Arc<dyn Observer>) {
        let mut observers = self.observers.lock();
        observers.push(observer);
        // With the fence in `notify`: either that sees this observer, or the observer's next look sees the change.
        self.occupied.store(true, Ordering::SeqCst);
    }

    pub fn remove<T: Observer + ?Sized>(&self, observer: &T) {
        self.remove_at(core::ptr::from_ref(observer).cast());
    }

    fn remove_at(&self, address: *const ()) {
        let mut observers = self.observers.lock();
        let removed = observers.remove(address.addr());
        self.occupied.store(!observers.is_empty(), Ordering::Relaxed);
        drop(observers);
        drop(removed);
    }

    pub fn subscribe(&self, observer: Arc<dyn Observer>) -> Subscription<'_> {
        let subscription = Subscription { queue: self, observer: Arc::as_ptr(&observer).cast() };
        self.add(observer);
        subscription
    }

    pub fn has_observers(&self) -> bool {
        self.occupied.load(Ordering::SeqCst)
    }

    #[inline]
    pub fn notify(&self) {
        fence();
        if self.occupied.load(Ordering::Relaxed) {
            self.notify_observers();
        }
    }

    #[inline(never)]
    fn notify_observers(&self) {
        super::cpu::with_wakes_deferred(|| self.observers.lock().notify());
    }

    /// Sleeps until `condition` gives a value, looking again after each notification. Fails with `ETIMEDOUT` at the
    /// deadline, and with `ERESTARTSYS` when a signal handler is due or the thread must exit.
    ///
    /// The caller must hold no lock: a SIP that is stopped by job control stays in here until it is continued.
    #[inline]
    pub fn wait_until<T>(
        &self,
        task: &impl Interruptible,
        deadline: Deadline,
        mut condition: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        if let Some(value) = condition() {
            return Ok(value);
        }
        let _subscription = self.subscribe(task.strand().clone());
        task.wait_until(deadline, condition)
    }

    /// Like [`Self::wait_until`], for the LibOS's own strands and for waits that no signal may end.
    pub fn wait_uninterruptibly<T>(&self, deadline: Deadline, condition: impl FnMut() -> Option<T>) -> Option<T> {
        let strand = super::current();
        let _subscription = self.subscribe(strand.clone());
        block(&strand, deadline, condition, || Ok(())).ok()
    }
}

/// Sleeps until `deadline`, whatever signals arrive.
pub fn sleep_until(deadline: Deadline) {
    WaitQueue::new().wait_uninterruptibly(deadline, || None::<()>);
}

#[inline]
fn block<T>(
    strand: &Arc<Strand>,
    deadline: Deadline,
    mut condition: impl FnMut() -> Option<T>,
    check_signals: impl Fn() -> Result<()>,
) -> Result<T> {
    might_sleep();
    let mut timer = None;
    loop {
        // The condition and the signals may themselves sleep and so use up a notification. `Mutex` and job control
        // give it back.
        if let Some(value) = condition() {
            return Ok(value);
        }
        if let Err(error) = check_signals() {
            // One event can both end the wait and send a signal, as a child's exit does.
            return condition().ok_or(error);
        }
        if deadline != Deadline::NEVER {
            if deadline.has_passed() {
                return Err(ETIMEDOUT.because("the time ran out"));
            }
            timer.get_or_insert_with(|| Timer::start(deadline, strand.clone()));
        }
        super::park(strand);
    }
}

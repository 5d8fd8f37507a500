//! One-shot timers. An idle virtual CPU sleeps until the next is due; if all are busy, it fires at the next tick.

use alloc::collections::BTreeMap;
use core::sync::atomic::{AtomicU64, Ordering};

use super::Observer;
use crate::base::*;
use crate::time::{self, Deadline};

/// A deadline, and a number that sets equal ones apart.
type Key = (u64, u64);

struct Timers {
    waiting: BTreeMap<Key, Arc<dyn Observer>>,
    started: u64,
}

static TIMERS: SpinLock<Timers> = SpinLock::new(Timers { waiting: BTreeMap::new(), started: 0 });
static NEXT: AtomicU64 = AtomicU64::new(u64::MAX);

fn change<T>(change: impl FnOnce(&mut Timers) -> T) -> T {
    let mut timers = TIMERS.lock();
    let result = change(&mut timers);
    NEXT.store(timers.waiting.first_key_value().map_or(u64::MAX, |(key, _)| key.0), Ordering::SeqCst);
    result
}

/// Notifies an observer at a deadline, unless it is dropped first.
pub struct Timer(Key);

impl Timer {
    pub fn start(deadline: Deadline, observer: Arc<dyn Observer>) -> Self {
        change(|timers| {
            timers.started += 1;
            let key = (deadline.time(), timers.started);
            timers.waiting.insert(key, observer);
            Self(key)
        })
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        change(|timers| timers.waiting.remove(&self.0));
    }
}

/// How many are waiting.
pub fn timer_count() -> u64 {
    TIMERS.lock().waiting.len() as u64
}

/// The monotonic time at which the next timer is due.
pub fn next_timer() -> u64 {
    NEXT.load(Ordering::SeqCst)
}

/// Fires the timers that are due at `now`, which may be a rough reading.
#[inline]
pub(super) fn fire_timers(now: u64) {
    if next_timer() > now {
        return;
    }
    let now = time::monotonic();
    let take_due = |timers: &mut Timers| {
        timers.waiting.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    };
    while let Some(observer) = change(take_due) {
        observer.notify();
    }
}

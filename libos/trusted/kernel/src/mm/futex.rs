//! The threads that wait on the words of one memory object.

use alloc::collections::{BTreeMap, VecDeque};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::MemoryObject;
use crate::base::*;
use crate::sched::{Interruptible, Mutex, Strand};
use crate::time::Deadline;

struct Waiter {
    strand: Arc<Strand>,
    bits: u32,
    /// The queue that it is in, which a requeue changes.
    offset: AtomicU64,
    woken: AtomicBool,
}

#[derive(Default)]
struct Queues(BTreeMap<u64, VecDeque<Arc<Waiter>>>);

impl Queues {
    /// Takes out the first `limit` waiters at `offset` that are `wanted`.
    fn take(&mut self, offset: u64, limit: usize, wanted: impl Fn(&Arc<Waiter>) -> bool) -> Vec<Arc<Waiter>> {
        let mut taken = Vec::new();
        let Some(queue) = self.0.get_mut(&offset) else { return taken };
        let mut index = 0;
        while index < queue.len() && taken.len() < limit {
            if wanted(&queue[index]) { taken.extend(queue.remove(index)) } else { index += 1 }
        }
        if queue.is_empty() {
            self.0.remove(&offset);
        }
        taken
    }

    fn put(&mut self, offset: u64, waiter: Arc<Waiter>) {
        waiter.offset.store(offset, SeqCst);
        self.0.entry(offset).or_default().push_back(waiter);
    }

    fn wake(&mut self, offset: u64, limit: usize, bits: u32) -> usize {
        let woken = self.take(offset, limit, |waiter| waiter.bits & bits != 0);
        for waiter in &woken {
            waiter.woken.store(true, SeqCst);
            waiter.strand.unpark();
        }
        woken.len()
    }
}

/// The lock is held while a futex's word is read, so no wake-up can slip in between that and the wait.
#[derive(Default)]
pub(super) struct Futexes(Mutex<Queues>);

/// Names a futex: a memory object, and an offset in it.
pub struct FutexKey {
    futexes: Arc<Futexes>,
    offset: u64,
}

impl FutexKey {
    pub(super) fn new(object: &MemoryObject, offset: u64) -> Self {
        Self { futexes: object.futexes().clone(), offset }
    }

    fn is_beside(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.futexes, &other.futexes)
    }

    pub fn wake(&self, limit: usize, bits: u32) -> usize {
        self.futexes.0.lock().wake(self.offset, limit, bits)
    }

    #[inline]
    fn join(&self, task: &impl Interruptible, check: impl FnOnce() -> Result<()>, bits: u32) -> Result<Arc<Waiter>> {
        let (offset, woken) = (AtomicU64::new(self.offset), AtomicBool::new(false));
        let waiter = Arc::new(Waiter { strand: task.strand().clone(), bits, offset, woken });
        let mut queues = self.futexes.0.lock();
        check()?;
        queues.put(self.offset, waiter.clone());
        Ok(waiter)
    }

    /// Returns whether the waiter had been woken.
    fn leave(&self, waiter: &Arc<Waiter>) -> bool {
        let mut queues = self.futexes.0.lock();
        queues.take(waiter.offset.load(SeqCst), 1, |other| Arc::ptr_eq(other, waiter)).is_empty()
    }

    /// Waits for a wake-up on any of `keys`, if `check` passes for each index. Returns the index of one that had it.
    pub fn wait_for_any(
        keys: &[Self],
        task: &impl Interruptible,
        check: impl Fn(usize) -> Result<()>,
        deadline: Deadline,
    ) -> Result<usize> {
        let mut waiters = Vec::new();
        let join =
            |(index, key): (usize, &Self)| key.join(task, || check(index), u32::MAX).map(|new| waiters.push(new));
        let joined = keys.iter().enumerate().try_for_each(join);
        let woken = || waiters.iter().position(|waiter| waiter.woken.load(SeqCst));
        let waited = joined.and_then(|()| task.wait_until(deadline, woken));
        keys.iter().zip(&waiters).for_each(|(key, waiter)| _ = key.leave(waiter));
        woken().map_or(waited, Ok)
    }

    /// Waits for a wake-up, if `check` passes.
    pub fn wait(
        &self,
        task: &impl Interruptible,
        check: impl FnOnce() -> Result<()>,
        bits: u32,
        deadline: Deadline,
    ) -> Result<()> {
        let waiter = self.join(task, check, bits)?;
        let Err(error) = task.wait_until(deadline, || waiter.woken.load(SeqCst).then_some(())) else { return Ok(()) };
        match self.leave(&waiter) {
            // It was woken meanwhile, and the waker has counted it.
            true => Ok(()),
            false if deadline == Deadline::NEVER => Err(error),
            false => Err(error.never_restart()),
        }
    }

    /// If `check` passes, wakes some waiters and moves some more to `to`. Returns how many in all. A
    /// waiter cannot move to another object, and is woken instead.
    pub fn requeue(&self, to: &Self, check: impl FnOnce() -> Result<()>, wake: usize, moved: usize) -> Result<usize> {
        let mut queues = self.futexes.0.lock();
        check()?;
        let woken = queues.wake(self.offset, wake, u32::MAX);
        if !self.is_beside(to) {
            return Ok(woken + queues.wake(self.offset, moved, u32::MAX));
        }
        let moved = queues.take(self.offset, moved, |_| true);
        Ok(woken + moved.into_iter().map(|waiter| queues.put(to.offset, waiter)).count())
    }

    /// Runs `change` and wakes waiters, and those of `second` too if that returns true.
    pub fn wake_after(
        &self,
        second: &Self,
        change: impl FnOnce() -> Result<bool>,
        limits: [usize; 2],
    ) -> Result<usize> {
        let mut queues = self.futexes.0.lock();
        let wakes_second = change()?;
        let woken = queues.wake(self.offset, limits[0], u32::MAX);
        drop(queues);
        Ok(woken + if wakes_second { second.wake(limits[1], u32::MAX) } else { 0 })
    }
}

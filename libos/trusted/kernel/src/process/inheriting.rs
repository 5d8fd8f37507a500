//! Priority-inheriting futexes: locks whose word holds the owner's id. Threads take turns whatever their priorities, so
//! no owner is ever kept from running, and there is nothing to inherit.

use linux_raw_sys::general::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};

use super::futex::expect;
use crate::mm::FutexKey;
use crate::prelude::*;
use crate::time::SECOND;

/// Nanoseconds between a waiter's looks at whether the owner has exited.
const PATIENCE: u64 = SECOND / 10;

/// Takes the lock. Without a deadline it does not wait.
pub(super) fn lock(task: &Task, key: &FutexKey, word: UserPtr<u32>, deadline: Option<Deadline>) -> Result<usize> {
    let (own, memory) = (task.thread.id() as u32, task.memory());
    let (mut has_waited, mut dead_owner) = (false, 0);
    loop {
        // Others may be waiting still, so a thread that has waited makes its own unlocking come here.
        let take = |old: u32| own | old & !FUTEX_TID_MASK | if has_waited { FUTEX_WAITERS } else { 0 };
        let old = memory.update(word.address, |old| match old & FUTEX_TID_MASK {
            0 => Some(take(old)),
            owner if owner == dead_owner => Some(take(old) | FUTEX_OWNER_DIED),
            owner => (owner != own && deadline.is_some()).then_some(old | FUTEX_WAITERS),
        })?;
        match old & FUTEX_TID_MASK {
            owner if owner == 0 || owner == dead_owner => return Ok(0),
            owner if owner == own => return Err(EDEADLK.because("the thread has the lock already")),
            owner if task.find_thread(owner as Pid).is_ok() => {}
            // It may have unlocked just before it exited.
            _ if word.read(task)? & FUTEX_TID_MASK != old & FUTEX_TID_MASK => continue,
            owner if has_waited => dead_owner = owner,
            _ => return Err(ESRCH.because("the lock's owner does not exist")),
        }
        let deadline = deadline.ok_or(EAGAIN.because("another thread has the lock"))?;
        if dead_owner == old & FUTEX_TID_MASK {
            continue;
        }
        has_waited = true;
        let check = || expect(task, word, old | FUTEX_WAITERS);
        match key.wait(task, check, u32::MAX, deadline.min(Deadline::after(PATIENCE))) {
            Err(error) if error.errno == EINTR => return Err(ERESTARTNOINTR.because(error.reason)),
            Err(error) if error.errno != EAGAIN && (error.errno != ETIMEDOUT || deadline.has_passed()) => {
                return Err(error);
            }
            _ => {}
        }
    }
}

pub(super) fn unlock(task: &Task, key: &FutexKey, word: UserPtr<u32>) -> Result<usize> {
    let is_own = |word: u32| word & FUTEX_TID_MASK == task.thread.id() as u32;
    if !is_own(task.memory().update(word.address, |old| is_own(old).then_some(0))?) {
        return Err(EPERM.because("the thread does not have the lock"));
    }
    key.wake(1, u32::MAX);
    Ok(0)
}

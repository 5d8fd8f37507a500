//! The strand that writes the stores to shared mappings back to their files, on a timer.

use super::give_way;
use super::mappings::Mappings;
use super::share::Share;
use crate::base::*;
use crate::sched::{self, Mutex, Strand, WaitQueue};
use crate::time::{Deadline, SECOND};

/// A store must reach its file within 5 s, and writing takes time too.
const PERIOD: u64 = 2 * SECOND;

/// The address spaces that may have dirty pages.
static DIRTY: SpinLock<Vec<Weak<Mutex<Mappings>>>> = SpinLock::new(Vec::new());
/// The same for promoted objects.
static DIRTY_SHARES: SpinLock<Vec<Weak<Share>>> = SpinLock::new(Vec::new());
static DIRTIED: WaitQueue = WaitQueue::new();

pub(super) fn list(space: Weak<Mutex<Mappings>>) {
    DIRTY.lock().push(space);
    DIRTIED.notify();
}

pub(super) fn list_share(share: &Arc<Share>) {
    DIRTY_SHARES.lock().push(Arc::downgrade(share));
    DIRTIED.notify();
}

fn is_any_dirty() -> bool {
    !DIRTY.lock().is_empty() || !DIRTY_SHARES.lock().is_empty()
}

pub(super) fn unlist(space: &Weak<Mutex<Mappings>>) {
    DIRTY.lock().retain(|other| !other.ptr_eq(space));
}

/// Starts the strand that writes back on a timer, before the first mapping that may need it.
pub(super) fn start() -> Result<()> {
    static IS_STARTED: Mutex<bool> = Mutex::new(false);
    let mut is_started = IS_STARTED.lock();
    if !*is_started {
        super::retry(|| Strand::spawn(keep_writing_back))?;
        *is_started = true;
    }
    Ok(())
}

fn keep_writing_back() {
    let mut due = None;
    loop {
        if !is_any_dirty() {
            DIRTIED.wait_uninterruptibly(Deadline::NEVER, || is_any_dirty().then_some(()));
            due = None;
        }
        sched::sleep_until(due.unwrap_or(Deadline::after(PERIOD)));
        due = Some(Deadline::after(PERIOD));
        write_back_all();
    }
}

/// Hands every store to a shared mapping so far to its file system. The caller must hold no lock.
pub fn write_back_all() {
    let spaces: Vec<_> = DIRTY.lock().iter().filter_map(Weak::upgrade).collect();
    // A SIP in a long call must not hold up the others.
    let (free, busy): (Vec<_>, Vec<_>) = spaces.into_iter().partition(|space| space.try_lock().is_some());
    for space in free.into_iter().chain(busy) {
        let mut next = 0;
        while let Some(end) = space.lock().write_back_some(next) {
            next = end;
            give_way();
        }
    }

    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _writing = ONE_AT_A_TIME.lock();
    let shares = DIRTY_SHARES.lock().clone();
    for share in shares {
        // A store meanwhile may list it a second time, so one entry goes.
        if !share.upgrade().is_some_and(|share| share.write_back_in_time()) {
            let mut listed = DIRTY_SHARES.lock();
            listed.iter().position(|other| other.ptr_eq(&share)).map(|place| listed.swap_remove(place));
        }
    }
}

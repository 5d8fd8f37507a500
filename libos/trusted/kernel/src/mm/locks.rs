//! Locking several address spaces.

use smallvec::SmallVec;

use super::mappings::Mappings;

use crate::sched::{Mutex, MutexGuard};

/// Gives the guards in the order of `spaces`, which must all differ. It never waits for one lock while it holds another,
/// so they need no order, and a thin child may wait for its parent's while it holds its own.
pub(super) fn lock_all<'a>(spaces: &[&'a Mutex<Mappings>]) -> SmallVec<[MutexGuard<'a, Mappings>; 2]> {
    let mut awaited = 0;
    loop {
        let mut first = spaces.get(awaited).map(|space| space.lock());
        let take = |(index, space): (usize, &&'a Mutex<Mappings>)| {
            if index == awaited { first.take() } else { space.try_lock() }.ok_or(index)
        };
        match spaces.iter().enumerate().map(take).collect() {
            Ok(guards) => return guards,
            Err(index) => awaited = index,
        }
    }
}

//! The locks on one file.

use core::ops::Range;

use crate::account::Charge;
use crate::prelude::*;
use crate::vfs::OpenFile;

/// Every byte that a file can have.
pub(super) const WHOLE_FILE: Range<u64> = 0..1 << 63;

/// A description is known by its address. It gives up its locks before that can be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Process(Pid),
    Description(usize),
    Flock(usize),
}

impl Owner {
    pub fn description(file: &OpenFile) -> Self {
        Self::Description(core::ptr::from_ref(file).addr())
    }

    pub fn flock(file: &OpenFile) -> Self {
        Self::Flock(core::ptr::from_ref(file).addr())
    }

    fn competes_with(self, other: Self) -> bool {
        self != other && matches!(self, Self::Flock(_)) == matches!(other, Self::Flock(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lock {
    pub owner: Owner,
    pub bytes: Range<u64>,
    pub exclusive: bool,
}

impl Lock {
    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

/// In the order of their first bytes. One owner's locks never overlap, and touch only if they are of different types.
#[derive(Default)]
pub(super) struct Records(Vec<(Lock, Charge)>);

/// What a lock takes in a list that has room to grow, or with a list of its own.
pub(super) const LOCK_SIZE: usize = 256;

impl Records {
    fn locks(&self) -> impl Iterator<Item = &Lock> {
        self.0.iter().map(|(lock, _)| lock)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, lock: &Lock) -> bool {
        self.locks().any(|held| held == lock)
    }

    pub fn conflicts<'a>(&'a self, wanted: &'a Lock) -> impl Iterator<Item = &'a Lock> {
        self.locks().filter(|held| {
            held.owner.competes_with(wanted.owner)
                && held.overlaps(&wanted.bytes)
                && (held.exclusive || wanted.exclusive)
        })
    }

    /// Replaces whatever the owner holds of these bytes.
    pub fn add(&mut self, mut new: Lock, charge: Charge) {
        self.remove(new.owner, &new.bytes);
        let Range { start, end } = new.bytes;
        self.0.retain(|(held, _)| {
            let alike = held.owner == new.owner && held.exclusive == new.exclusive;
            let joins = alike && (held.bytes.end == start || held.bytes.start == end);
            if joins {
                new.bytes = new.bytes.start.min(held.bytes.start)..new.bytes.end.max(held.bytes.end);
            }
            !joins
        });
        self.insert((new, charge));
    }

    /// Whether removing `lock`'s bytes leaves one more lock than there was.
    pub fn would_split(&self, lock: &Lock) -> bool {
        let Range { start, end } = lock.bytes;
        self.locks().any(|held| held.owner == lock.owner && held.bytes.start < start && end < held.bytes.end)
    }

    pub fn remove(&mut self, owner: Owner, bytes: &Range<u64>) {
        let mut tail = None;
        self.0.retain_mut(|(held, charge)| {
            if held.owner != owner || !held.overlaps(bytes) {
                return true;
            }
            if held.bytes.end > bytes.end {
                tail = Some((
                    Lock { bytes: bytes.end..held.bytes.end, ..held.clone() },
                    charge.account().record(LOCK_SIZE),
                ));
            }
            held.bytes.end = bytes.start;
            !held.bytes.is_empty()
        });
        if let Some(tail) = tail {
            self.insert(tail);
        }
        if self.0.capacity() > 4 * self.0.len().max(1) {
            self.0.shrink_to(2 * self.0.len());
        }
    }

    fn insert(&mut self, new: (Lock, Charge)) {
        self.0.insert(self.0.partition_point(|(held, _)| held.bytes.start <= new.0.bytes.start), new);
    }
}

//! One virtual CPU's queue of runnable strands. Its lock is the only thing that queuing a strand writes, and other
//! virtual CPUs take it only to even out the waiting.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use occlum_platform::clock;

use super::Strand;
use crate::base::*;

/// How far into a queue an urgent strand looks for one to overtake, and the most strands that move at one go.
const LOOKOUT: usize = 64;

/// Of the first strands of all queues, that with the lowest rank should run next. It is the time at which the strand
/// was queued, unless it is one of these.
pub(super) type Rank = u64;
pub(super) const URGENT: Rank = 0;
pub(super) const EMPTY: Rank = u64::MAX;

pub(super) struct Waiting {
    rank: Rank,
    pub strand: Arc<Strand>,
}

#[repr(align(128))]
pub(super) struct Line {
    strands: SpinLock<VecDeque<Waiting>>,
    /// That of the first strand, for reading without the lock.
    rank: AtomicU64,
}

impl Line {
    pub const fn new() -> Self {
        Self { strands: SpinLock::new(VecDeque::new()), rank: AtomicU64::new(EMPTY) }
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank.load(SeqCst)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.rank() == EMPTY
    }

    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut VecDeque<Waiting>) -> T) -> T {
        let mut strands = self.strands.lock();
        let result = change(&mut strands);
        // The store is also the fence before the caller looks for an idle virtual CPU.
        self.rank.store(strands.front().map_or(EMPTY, |first| first.rank), SeqCst);
        result
    }

    /// An urgent strand goes before the first that computes. Returns whether no other waits here.
    pub fn push_back(&self, strand: Arc<Strand>) -> bool {
        let (rank, lookout) = if strand.standing.is_urgent() { (URGENT, LOOKOUT) } else { (clock::rough().max(1), 0) };
        self.change(|strands| {
            match strands.iter().take(lookout).position(|other| other.strand.standing.is_computing()) {
                Some(place) => strands.insert(place, Waiting { rank, strand }),
                None => strands.push_back(Waiting { rank, strand }),
            }
            strands.len() == 1
        })
    }

    /// Puts a strand before all but the urgent ones.
    pub fn push_front(&self, waiting: Waiting) {
        self.change(|strands| {
            let place = strands.iter().take(LOOKOUT).take_while(|other| other.rank == URGENT).count();
            strands.insert(place, waiting);
        });
    }

    /// Takes the first strand that may run here. Also returns the affinity of the one that is first then.
    pub fn pop(&self) -> Option<(Arc<Strand>, Option<u64>)> {
        self.change(|strands| {
            let place = strands.iter().position(|waiting| waiting.strand.may_run_here())?;
            let strand = strands.remove(place)?.strand;
            Some((strand, strands.front().map(|next| next.strand.affinity())))
        })
    }

    pub fn first_affinity(&self) -> Option<u64> {
        self.strands.lock().front().map(|first| first.strand.affinity())
    }

    /// Takes the strands that may run here and whose rank is below `rank`, but no more than half of all.
    pub fn take_before(&self, rank: Rank) -> Vec<Waiting> {
        self.change(|strands| {
            let (most, mut place, mut taken) = (strands.len().div_ceil(2).min(LOOKOUT), 0, Vec::new());
            while taken.len() < most
                && let Some(waiting) = strands.get(place).filter(|waiting| waiting.rank < rank)
            {
                if waiting.strand.may_run_here() { taken.extend(strands.remove(place)) } else { place += 1 }
            }
            taken
        })
    }
}

impl Waiting {
    /// A strand that was taken and has not run, and so has waited longest.
    pub fn put_back(strand: Arc<Strand>) -> Self {
        Self { rank: URGENT + 1, strand }
    }
}

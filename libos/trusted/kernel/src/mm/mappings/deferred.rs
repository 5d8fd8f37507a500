//! A *thin* fork: the child starts without most of its pages, and its parent stands still until the child has no use for
//! them or has copied them all. Most children soon call `exec` or exit, and so copy next to nothing.
//!
//! A page that is absent faults whatever the host does, and a parent that does not run needs no protection. So this rests
//! on no page table.

use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use occlum_platform::clock;
use rangemap::RangeSet;

use super::{Cause, Mappings, ahead};
use crate::base::*;
use crate::mm::{EVERYWHERE, give_way, intersect};
use crate::sched::{Mutex, WaitQueue};
use crate::time::Deadline;

/// Nanoseconds within which a child counts as brief.
const BRIEF: u64 = 2_000_000;
/// A parent waits one more nanosecond for so many bytes. That is a small part of what adding their pages would take.
const BYTES_PER_NANOSECOND: u64 = 4;

/// How a process's children have behaved. A thin fork whose child goes on to need its pages costs more than a plain one,
/// so after each such miss the next waits for a longer series of brief children.
#[derive(Default)]
pub(super) struct Habit {
    brief_in_a_row: AtomicU32,
    needed: AtomicU32,
}

impl Habit {
    pub fn favours_thin(&self) -> bool {
        self.brief_in_a_row.load(Relaxed) >= self.needed.load(Relaxed)
    }

    fn note_miss(&self) {
        self.brief_in_a_row.store(0, Relaxed);
        self.needed.store(self.needed.load(Relaxed).max(1).saturating_mul(8), Relaxed);
    }
}

/// Tells a parent's habit how long a child has kept its memory.
pub(super) struct Observed(Arc<Habit>, u64);

impl Observed {
    pub fn from_now(habit: Arc<Habit>) -> Self {
        Self(habit, clock::rough())
    }
}

impl Drop for Observed {
    fn drop(&mut self) {
        let is_brief = clock::rough().saturating_sub(self.1) < BRIEF;
        let count = &self.0.brief_in_a_row;
        count.store(if is_brief { count.load(Relaxed).saturating_add(1) } else { 0 }, Relaxed);
    }
}

/// What a parent and its thin child share.
#[derive(Default)]
pub struct Loan {
    size: u64,
    copied: AtomicU64,
    is_over: AtomicBool,
    ended: WaitQueue,
    /// The parent's pages are no longer what they were at the fork.
    is_broken: AtomicBool,
    habit: Arc<Habit>,
}

impl Loan {
    /// For the parent. Returns false if the child is taking too long.
    pub fn wait(&self) -> bool {
        let deadline = Deadline::after(BRIEF + self.size / BYTES_PER_NANOSECOND);
        let is_over = self.ended.wait_uninterruptibly(deadline, || self.is_over.load(SeqCst).then_some(())).is_some();
        if !is_over || self.copied.load(Relaxed) > self.size / 4 {
            self.habit.note_miss();
        }
        is_over
    }

    /// The caller holds the parent's lock.
    pub fn break_off(&self) {
        self.is_broken.store(true, Relaxed);
    }
}

/// The child's side. None of these pages is in its page map.
pub(super) struct Deferred {
    pages: RangeSet<u64>,
    parent: Arc<Mutex<Mappings>>,
    loan: Arc<Loan>,
}

impl Drop for Deferred {
    fn drop(&mut self) {
        self.loan.is_over.store(true, SeqCst);
        self.loan.ended.notify();
    }
}

impl Mappings {
    /// Leaves `pages` of `child` to be copied later. This address space must not change until the loan is over.
    pub(super) fn lend(&mut self, child: &mut Self, pages: RangeSet<u64>) -> Arc<Loan> {
        let size = pages.iter().map(|run| run.end - run.start).sum();
        let loan = Arc::new(Loan { size, habit: self.habit(), ..Loan::default() });
        self.loan = Arc::downgrade(&loan);
        let parent = self.this.upgrade().expect("the caller has locked it");
        child.deferred = Some(Box::new(Deferred { pages, parent, loan: loan.clone() }));
        // The parent may have to add the pages itself.
        child.threads.expect_pauses();
        loan
    }

    pub(super) fn habit(&mut self) -> Arc<Habit> {
        self.habit.get_or_insert_default().clone()
    }

    /// The part of `range` around `address` that is all deferred, or all not.
    pub(super) fn alike_in_deferral(&self, range: Range<u64>, address: u64) -> Range<u64> {
        let Some(Deferred { pages, .. }) = self.deferred.as_deref() else { return range };
        let gap = || pages.gaps(&range).find(|gap| gap.contains(&address)).expect("the address is in the range");
        pages.get(&address).map_or_else(gap, |run| intersect(run, &range))
    }

    pub fn is_deferred(&self, address: u64) -> bool {
        self.deferred.as_ref().is_some_and(|deferred| deferred.pages.contains(&address))
    }

    /// For a range whose contents no longer matter.
    #[inline]
    pub(super) fn forget_deferred(&mut self, range: &Range<u64>) {
        if let Some(deferred) = self.deferred.as_mut().filter(|_| !range.is_empty()) {
            deferred.pages.remove(range.clone());
            self.deferred.take_if(|deferred| deferred.pages.is_empty());
        }
    }

    /// Must come before anything but a fault looks at the pages of `range`.
    #[inline]
    pub fn copy_deferred(&mut self, range: &Range<u64>) -> core::result::Result<(), Cause> {
        while self.deferred.is_some() && self.copy_first_deferred(range)? {
            give_way();
        }
        Ok(())
    }

    /// Copies some. Returns whether there were any.
    pub fn copy_some_deferred(&mut self) -> core::result::Result<bool, Cause> {
        self.copy_first_deferred(&EVERYWHERE)
    }

    fn copy_first_deferred(&mut self, range: &Range<u64>) -> core::result::Result<bool, Cause> {
        let Some(deferred) = self.deferred.as_deref().filter(|_| !range.is_empty()) else { return Ok(false) };
        let Some(run) = deferred.pages.overlapping(range).next().map(|run| intersect(run, range)) else {
            return Ok(false);
        };
        let (parent, loan) = (deferred.parent.clone(), deferred.loan.clone());
        let parent = parent.lock();
        if loan.is_broken.load(Relaxed) {
            return Err(Cause::NoData);
        }
        // The parent has given back only pages that hold what a fault would put there.
        let step = run.start..run.end.min(run.start + ahead::MOST);
        let _pause = self.threads.pause();
        for (part, _) in parent.window.pages_in(step.clone()) {
            ahead::start(&mut self.window, part.clone(), false);
            // That fails only if the host refuses a page that is promised.
            if self.window.add_zeroed(part.clone()).is_err() || self.window.copy_from(&parent.window, part).is_err() {
                self.window.remove(step);
                return Err(Cause::OutOfMemory);
            }
        }
        loan.copied.fetch_add(step.end - step.start, Relaxed);
        self.checked.remove(step.clone());
        self.forget_deferred(&step);
        Ok(true)
    }
}

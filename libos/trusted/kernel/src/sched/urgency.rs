//! A strand that I/O wakes runs ahead of those that compute, as long as that leaves them half of the time.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use super::cpu::{has_free_cpu, this_cpu};
use super::{Strand, queue};

/// Nanoseconds. A strand that a tick finds so far into its turn is computing.
const LONG_TURN: u64 = 1_000_000;
/// Nanoseconds by which urgent strands may have had more of a virtual CPU than the others.
const MAX_LEAD: u64 = 4_000_000;

const PLAIN: u8 = 0;
const URGENT: u8 = 1;
const COMPUTING: u8 = 2;

/// How a strand has behaved since it last slept.
#[derive(Default)]
pub(super) struct Standing(AtomicU8);

impl Standing {
    pub fn is_urgent(&self) -> bool {
        self.0.load(Relaxed) == URGENT
    }

    pub fn is_computing(&self) -> bool {
        self.0.load(Relaxed) == COMPUTING
    }

    /// Returns whether the strand may finish the little that I/O woke it for.
    pub fn note_tick(&self, turn_so_far: u64) -> bool {
        if turn_so_far >= LONG_TURN {
            self.0.store(COMPUTING, Relaxed);
        }
        self.is_urgent() && this_cpu().urgency.lead.load(Relaxed) < MAX_LEAD
    }
}

/// One virtual CPU's books. Only it writes them.
pub(super) struct Urgency {
    is_waking_for_io: AtomicBool,
    /// It has woken an urgent strand during the running one's system call.
    has_woken_urgent: AtomicBool,
    /// An urgent strand has run since the host was last told to watch for I/O.
    has_served_io: AtomicBool,
    lead: AtomicU64,
}

impl Urgency {
    pub const fn new() -> Self {
        Self {
            is_waking_for_io: AtomicBool::new(false),
            has_woken_urgent: AtomicBool::new(false),
            has_served_io: AtomicBool::new(false),
            lead: AtomicU64::new(0),
        }
    }

    #[inline]
    pub fn note_woken(&self, standing: &Standing) {
        let is_urgent = self.is_waking_for_io.load(Relaxed) && self.lead.load(Relaxed) < MAX_LEAD;
        if is_urgent {
            self.has_woken_urgent.store(true, Relaxed);
        }
        standing.0.store(if is_urgent { URGENT } else { PLAIN }, Relaxed);
    }

    /// A strand that was urgent when its turn began is so no more.
    #[inline]
    pub fn note_turn(&self, standing: &Standing, was_urgent: bool, turn: u64) {
        let lead = self.lead.load(Relaxed);
        if was_urgent {
            self.has_served_io.store(true, Relaxed);
            self.lead.store(lead.saturating_add(turn).min(2 * MAX_LEAD), Relaxed);
            if standing.is_urgent() {
                standing.0.store(PLAIN, Relaxed);
            }
        } else {
            self.lead.store(lead.saturating_sub(turn), Relaxed);
        }
    }

    /// No strand is waiting, so none is owed any time.
    pub fn note_idle(&self) {
        self.lead.store(0, Relaxed);
        self.has_served_io.store(false, Relaxed);
    }

    #[inline]
    pub fn turns_to_computing(&self, next: &Standing) -> bool {
        next.is_computing() && self.has_served_io.load(Relaxed) && self.has_served_io.swap(false, Relaxed)
    }
}

/// The strands that `wake` wakes are urgent. It must not sleep.
#[inline]
pub fn waking_for_io<T>(wake: impl FnOnce() -> T) -> T {
    let flag = &this_cpu().urgency.is_waking_for_io;
    let before = flag.load(Relaxed);
    flag.store(true, Relaxed);
    let result = wake();
    flag.store(before, Relaxed);
    result
}

/// For a strand that leaves an operation to a later exit: that comes before a strand that computes has its turn.
pub fn exit_before_computing() {
    this_cpu().urgency.has_served_io.store(true, Relaxed);
}

/// For a strand on its way back to its SIP: if it computes, it lets one go first that it has just woken for I/O, unless an idle
/// virtual CPU can run that. Returns whether it has.
#[inline]
pub fn make_way_for_io(strand: &Strand) -> bool {
    let flag = &this_cpu().urgency.has_woken_urgent;
    let is_due =
        flag.load(Relaxed) && flag.swap(false, Relaxed) && strand.standing.is_computing() && queue::has_woken_for_io();
    let gives_way = is_due && !(has_free_cpu() && queue::share_with_idle());
    if gives_way {
        super::yield_now(strand);
    }
    gives_way
}

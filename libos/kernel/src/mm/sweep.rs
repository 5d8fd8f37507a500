//! Giving back the pages that are kept only for speed, once they have gone unused for a whole [`PERIOD`]: those that
//! SIPs have unmapped, and the free part of the LibOS's heap.
//!
//! A sweep is due only while there are such pages, so an idle instance has two more sweeps and then none.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use occlum_platform::{heap, pool};

use super::Memory;
use super::space::Space;
use crate::prelude::*;
use crate::process;
use crate::sched::{self, Observer, Strand};
use crate::time::{SECOND, Timer};

/// Removing a page and adding it again takes three traps. A program that frees and allocates again sooner pays none.
const PERIOD: u64 = 5 * SECOND;
/// The most bytes that a SIP's faults and system calls must wait for at a time.
const STEP: u64 = 512 << 10;
/// A heap that has shrunk by less than this is not worth a sweep.
const HEAP_MARGIN: u64 = 256 << 10;

/// Whether the timer runs, or a sweep does.
static IS_DUE: AtomicBool = AtomicBool::new(false);
/// Whether pages have been set aside since the last sweep began.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static TIMER: SpinLock<Option<Timer>> = SpinLock::new(None);

/// Makes sure that a sweep begins after this call. It does not sleep.
#[inline]
pub(super) fn schedule() {
    if !IS_WANTED.load(SeqCst) && !pool::is_used() {
        IS_WANTED.store(true, SeqCst);
        start_timer();
    }
}

/// The allocator cannot start a timer, so the scheduler calls this at each tick and before it sleeps.
#[inline]
pub fn watch_heap() {
    if heap::fall_from_peak() >= HEAP_MARGIN {
        schedule();
    }
}

fn start_timer() {
    if !IS_DUE.swap(true, SeqCst) {
        *TIMER.lock() = Some(Timer::start(Deadline::after(PERIOD), Arc::new(Alarm)));
    }
}

struct Alarm;

impl Observer for Alarm {
    /// Most runs end before their first sweep, and so never pay for a strand.
    fn notify(self: Arc<Self>) {
        if Strand::spawn(sweep).is_err() {
            end_sweep();
        }
    }
}

fn sweep() {
    IS_WANTED.store(false, SeqCst);
    let strand = sched::current();
    let repeat = |step: &dyn Fn() -> bool| {
        while step() {
            sched::yield_now(&strand);
        }
    };

    // A process that exits meanwhile must find that nothing else holds its memory.
    let mut memories: Vec<Weak<Memory>> =
        process::all().iter().filter_map(|process| process.memory().as_ref().map(Arc::downgrade)).collect();
    // A `vfork` child shares its parent's, whose pages must not age twice.
    memories.sort_unstable_by_key(Weak::as_ptr);
    memories.dedup_by_key(|memory| memory.as_ptr());
    for memory in memories {
        repeat(&|| memory.upgrade().is_some_and(|memory| memory.space.lock().sweep_some()));
    }

    watch_heap();
    // Blocks take more room than their sizes add up to, so the same peak may need a little more.
    let overhead = heap::fall_from_peak() / 4 + HEAP_MARGIN;
    let needed = heap::take_peak() + overhead;
    repeat(&|| heap::shrink_towards(needed));
    end_sweep();
}

fn end_sweep() {
    IS_DUE.store(false, SeqCst);
    if IS_WANTED.load(SeqCst) {
        start_timer();
    }
}

impl Space {
    /// Removes some of the stale pages. Once none is left, it marks those for the next sweep and returns false.
    fn sweep_some(&mut self) -> bool {
        let Some(run) = self.stale.first() else {
            self.stale = self.set_aside().collect();
            if !self.stale.is_empty() {
                schedule();
            }
            return false;
        };
        let step = run.start..run.end.min(run.start + STEP);
        self.stale.remove(step.clone());
        for (part, _) in self.window.pages_in(step).into_iter().filter(|(_, page)| page.is_set_aside()) {
            self.window.remove(part);
        }
        true
    }
}

//! Giving back the pages that are kept only for speed, once they have gone unused for a whole period: those that SIPs
//! have unmapped, surplus warm windows, and the free part of the LibOS's heap.
//!
//! Linux's driver keeps 1/512 of each page that it adds in protected memory for good. So the period doubles whenever
//! the sweeps have given back more than the instance has ever had, which shows that the pages were needed again.
//!
//! A sweep is due only while there are such pages, so an idle instance has two more sweeps and then none.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use occlum_platform::{backend, heap, pages};

use super::domain;
use super::mappings::Mappings;
use crate::base::*;
use crate::sched::{self, Mutex, Observer, Strand, Timer};
use crate::time::{Deadline, SECOND};

/// Removing a page and adding it again takes three traps. A program that frees and allocates again sooner pays none.
const FIRST_PERIOD: u64 = 5 * SECOND;
/// A heap that has shrunk by less than this is not worth a sweep.
const HEAP_MARGIN: u64 = 256 << 10;
/// Nanoseconds in which each busy virtual CPU has a tick, and so empties its cache of the heap's blocks.
const RECALL_TIME: u64 = 10_000_000;

static PERIOD: AtomicU64 = AtomicU64::new(FIRST_PERIOD);
/// Bytes that sweeps have given back since the period last changed.
static GIVEN_BACK: AtomicU64 = AtomicU64::new(0);
/// Whether the timer runs, or a sweep does.
static IS_DUE: AtomicBool = AtomicBool::new(false);
/// Whether pages have been set aside since the last sweep began.
static IS_WANTED: AtomicBool = AtomicBool::new(false);
static TIMER: SpinLock<Option<Timer>> = SpinLock::new(None);

/// Every address space, by its own address.
static SPACES: SpinLock<BTreeMap<usize, Arc<Mutex<Mappings>>>> = SpinLock::new(BTreeMap::new());

pub(super) fn register(space: &Arc<Mutex<Mappings>>) {
    SPACES.lock().insert(Arc::as_ptr(space) as usize, space.clone());
}

pub(super) fn unregister(space: &Arc<Mutex<Mappings>>) {
    SPACES.lock().remove(&(Arc::as_ptr(space) as usize));
}

/// Any of them may have ended by the time that it is locked.
fn spaces() -> impl Iterator<Item = Arc<Mutex<Mappings>>> {
    let from = |address: usize| SPACES.lock().range(address..).next().map(|(_, space)| space.clone());
    core::iter::successors(from(0), move |last| from(Arc::as_ptr(last) as usize + 1))
}

/// Gives some back at once, for want of memory. It passes over the SIPs that are busy.
/// Returns whether it found anything.
pub fn give_back_some() -> bool {
    domain::give_back_some() || spaces().any(|space| space.try_lock().is_some_and(|mut space| space.give_back_some()))
}

/// Makes sure that a sweep begins after this call. It does not sleep.
#[inline]
pub(super) fn schedule() {
    if !IS_WANTED.load(SeqCst) && backend::pages().can_give_back() {
        IS_WANTED.store(true, SeqCst);
        start_timer();
    }
}

/// The allocator cannot start a timer, so the scheduler calls this at each tick and before it sleeps.
#[inline]
pub fn watch_heap() {
    heap::tidy();
    if heap::fall_from_peak() >= HEAP_MARGIN {
        schedule();
    }
}

fn start_timer() {
    if !IS_DUE.swap(true, SeqCst) {
        *TIMER.lock() = Some(Timer::start(Deadline::after(PERIOD.load(SeqCst)), Arc::new(Alarm)));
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

    let removed_before = pages::removed();
    for space in spaces() {
        repeat(&|| space.lock().sweep_some());
    }
    domain::sweep();

    watch_heap();
    // Blocks take more room than their sizes add up to, so the same peak may need a little more.
    let overhead = heap::fall_from_peak() / 4 + HEAP_MARGIN;
    let needed = heap::take_peak() + overhead;
    if heap::size() > needed {
        // A virtual CPU that the host holds up is not waited for: its blocks only keep their pages.
        heap::recall_caches();
        sched::wake_all_cpus();
        heap::tidy();
        sched::sleep_until(Deadline::after(RECALL_TIME));
    }
    repeat(&|| heap::shrink_towards(needed));

    let removed = pages::removed() - removed_before;
    if GIVEN_BACK.fetch_add(removed, SeqCst) + removed > pages::peak() {
        GIVEN_BACK.store(0, SeqCst);
        PERIOD.fetch_add(PERIOD.load(SeqCst), SeqCst);
    }
    end_sweep();
}

fn end_sweep() {
    IS_DUE.store(false, SeqCst);
    if IS_WANTED.load(SeqCst) {
        start_timer();
    }
}

//! Where runnable strands wait: one queue for all virtual CPUs, and a hand-off slot in each.
//!
//! A strand that wakes another often sleeps right after, as a pipe's writer or a spawning parent does. So the woken one
//! goes into the waker's slot and runs next on the same virtual CPU, with warm caches and without the exit that waking
//! another virtual CPU costs. When that guess is wrong, an idle virtual CPU takes it from there.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use occlum_platform::{clock, lock};

use super::Strand;
use super::cpu::{self, Cpu, this_cpu};
use crate::base::*;

/// Nanoseconds in a slot after which an idle virtual CPU takes a strand.
const STEAL_AFTER: u64 = 8_000;
/// Nanoseconds in a slot after which it is worth an exit to find a strand another virtual CPU.
const RELEASE_AFTER: u64 = 40_000;
/// How far into the queue an urgent strand looks for one to overtake.
const LOOKOUT: usize = 64;

static QUEUE: SpinLock<VecDeque<Arc<Strand>>> = SpinLock::new(VecDeque::new());
/// The queue's length, for reading without the lock.
static LENGTH: AtomicUsize = AtomicUsize::new(0);

/// An urgent strand goes before the first that computes.
pub(super) fn push_back(strand: Arc<Strand>) {
    let mut queue = QUEUE.lock();
    let lookout = if strand.standing.is_urgent() { LOOKOUT } else { 0 };
    match queue.iter().take(lookout).position(|other| other.standing.is_computing()) {
        Some(place) => queue.insert(place, strand.clone()),
        None => queue.push_back(strand.clone()),
    }
    LENGTH.store(queue.len(), SeqCst);
    drop(queue);
    // Between two strands, this virtual CPU is about to take one from the queue itself.
    let will_take_it = LENGTH.load(Relaxed) == 1 && strand.may_run_here() && this_cpu().is_free();
    if !will_take_it {
        wake_cpus_for(&strand);
    }
}

/// Puts back a strand that was taken and has not run.
pub(super) fn push_front(strand: Arc<Strand>) {
    let mut queue = QUEUE.lock();
    let place = queue.iter().take(LOOKOUT).take_while(|other| other.standing.is_urgent()).count();
    queue.insert(place, strand.clone());
    LENGTH.store(queue.len(), SeqCst);
    drop(queue);
    wake_cpus_for(&strand);
}

pub(super) fn wake_cpus_for(strand: &Strand) {
    cpu::wake_one_of(strand.affinity());
}

pub(super) fn push_woken(strand: Arc<Strand>) {
    let cpu = this_cpu();
    cpu.urgency.note_woken(&strand.standing);
    if !strand.may_run_here() {
        return push_back(strand);
    }
    let mut slot = cpu.slot.lock();
    let displaced = slot.replace(strand);
    let now = match cpu.brief_turn_since.load(Relaxed) {
        0 => clock::rough().max(1),
        since => since,
    };
    cpu.brief_turn_since.store(0, Relaxed);
    cpu.slot_filled_at.store(now, Relaxed);
    cpu.has_just_woken.store(true, Relaxed);
    drop(slot);
    match displaced {
        Some(displaced) => push_back(displaced),
        None if !cpu.hands_off.load(Relaxed) && !cpu.is_between_strands() => {
            // Either a virtual CPU that is going to sleep sees the slot, or this one sees that it sleeps.
            lock::fence();
            cpu::wake_one_cpu();
        }
        None => {}
    }
}

/// A new strand overtakes none that waits. Shell scripts count on a background command starting before later ones.
pub(super) fn push_new(strand: Arc<Strand>) {
    if !has_waiting() {
        return push_woken(strand);
    }
    share_work();
    push_back(strand);
}

fn take_slot(cpu: &Cpu) -> Option<Arc<Strand>> {
    let mut slot = cpu.slot.lock();
    let strand = slot.take_if(|strand| strand.may_run_here())?;
    cpu.slot_filled_at.store(0, Relaxed);
    Some(strand)
}

/// How long the strand in `cpu`'s slot has waited, if there is one.
#[inline]
fn slot_age(cpu: &Cpu, now: impl FnOnce() -> u64) -> Option<u64> {
    let since = cpu.slot_filled_at.load(Relaxed);
    (since != 0).then(|| now().saturating_sub(since))
}

/// Moves the strand in this virtual CPU's slot, if any, to the back of the queue.
pub fn share_work() {
    let cpu = this_cpu();
    let mut slot = cpu.slot.lock();
    let strand = slot.take();
    cpu.slot_filled_at.store(0, Relaxed);
    drop(slot);
    if let Some(strand) = strand {
        push_back(strand);
    }
}

/// Called by a strand that goes on running: finds another virtual CPU for one that it woke a while ago.
#[inline]
pub fn release_waiting() {
    let cpu = this_cpu();
    if cpu.has_just_woken.load(Relaxed) {
        cpu.has_just_woken.store(false, Relaxed);
    } else if slot_age(cpu, clock::rough).is_some_and(|age| age > RELEASE_AFTER) {
        cpu.hands_off.store(false, Relaxed);
        share_work();
    }
}

pub fn has_waiting() -> bool {
    LENGTH.load(SeqCst) != 0 || this_cpu().slot_filled_at.load(Relaxed) != 0
}

pub(super) fn has_urgent() -> bool {
    !is_empty() && QUEUE.lock().front().is_some_and(|first| first.standing.is_urgent())
}

pub(super) fn has_woken_for_io() -> bool {
    this_cpu().slot.lock().as_ref().is_some_and(|strand| strand.standing.is_urgent())
}

pub(super) fn is_empty() -> bool {
    LENGTH.load(SeqCst) == 0
}

/// The next strand for this virtual CPU.
pub(super) fn pop(now: u64) -> Option<Arc<Strand>> {
    let cpu = this_cpu();
    if let Some(age) = slot_age(cpu, || now) {
        match take_slot(cpu) {
            Some(strand) => {
                cpu.hands_off.store(age <= RELEASE_AFTER, Relaxed);
                return Some(strand);
            }
            None => share_work(),
        }
    }
    if is_empty() {
        return None;
    }
    let mut queue = QUEUE.lock();
    let position = queue.iter().position(|strand| strand.may_run_here())?;
    let strand = queue.remove(position);
    LENGTH.store(queue.len(), SeqCst);
    let next = queue.front().cloned();
    drop(queue);
    // Whoever queued the next one may have counted on this virtual CPU to run it.
    if let Some(next) = next {
        wake_cpus_for(&next);
    }
    strand
}

/// Takes a strand that has waited too long in another virtual CPU's slot.
pub(super) fn steal(now: u64) -> Option<Arc<Strand>> {
    cpu::all().iter().filter(|cpu| slot_age(cpu, || now).is_some_and(|age| age > STEAL_AFTER)).find_map(|cpu| {
        let strand = take_slot(cpu)?;
        cpu.hands_off.store(false, Relaxed);
        Some(strand)
    })
}

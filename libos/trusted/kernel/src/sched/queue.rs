//! Where runnable strands wait: each virtual CPU has a queue and a hand-off slot.
//!
//! A strand that wakes another often sleeps right after, as a pipe's writer or a spawning parent does. So the woken one
//! goes into the waker's slot and runs next on the same virtual CPU, with warm caches and without the exit that waking
//! another virtual CPU costs. When that guess is wrong, an idle virtual CPU takes it from there.
//!
//! A virtual CPU whose queue is empty takes the strand that has waited longest in another's. A busy one [`balance`]s,
//! so strands that run for long take their turns as if there were one queue, and those that run briefly stay put.

use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::{clock, lock};

use super::Strand;
use super::cpu::{self, Cpu, this_cpu};
use super::line::{EMPTY, Line, Rank, URGENT, Waiting};
use crate::base::*;

/// Nanoseconds in a slot after which an idle virtual CPU takes a strand.
const STEAL_AFTER: u64 = 8_000;
/// Nanoseconds in a slot after which it is worth an exit to find a strand another virtual CPU.
const RELEASE_AFTER: u64 = 40_000;
/// Nanoseconds after which a busy virtual CPU looks at the others' queues again, for a strand that has waited as long.
const BALANCE_AFTER: u64 = 500_000;

fn lines() -> impl Iterator<Item = &'static Line> {
    cpu::all().iter().map(|cpu| &cpu.line)
}

/// Tries `take` on the other virtual CPUs' queues whose rank is below `rank`, the lowest first.
fn find_elsewhere<T>(rank: Rank, mut take: impl FnMut(&'static Line) -> Option<T>) -> Option<T> {
    let mut tried = 1u64 << occlum_platform::cpu::index();
    loop {
        let untried = lines().enumerate().filter(|(index, _)| tried >> index & 1 == 0);
        let (_, index) = untried.map(|(index, line)| (line.rank(), index)).min().filter(|(low, _)| *low < rank)?;
        if let Some(found) = take(&cpu::all()[index].line) {
            return Some(found);
        }
        tried |= 1 << index;
    }
}

pub(super) fn push_back(strand: Arc<Strand>) {
    let (cpu, affinity) = (this_cpu(), strand.affinity());
    if affinity >> occlum_platform::cpu::index() & 1 == 0 {
        cpu::all().get(affinity.trailing_zeros() as usize).unwrap_or(cpu).line.push_back(strand);
    } else if cpu.line.push_back(strand) && cpu.is_free() {
        // Between two strands, this virtual CPU is about to take it itself.
        return;
    }
    cpu::wake_one_of(affinity);
}

/// Puts back a strand that was taken and has not run.
pub(super) fn push_front(strand: Arc<Strand>) {
    put_first(Waiting::put_back(strand));
}

/// A virtual CPU may have gone to sleep while the strand was in no queue.
fn put_first(waiting: Waiting) {
    let strand = waiting.strand.clone();
    this_cpu().line.push_front(waiting);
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
    match this_cpu().line.is_empty().then(|| find_elsewhere(EMPTY, Some)).flatten() {
        Some(line) if strand.affinity() == cpu::all_cpus() => {
            line.push_back(strand.clone());
            wake_cpus_for(&strand);
        }
        _ => push_back(strand),
    }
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

/// The same, and returns whether an idle virtual CPU will take the first strand that waits here. The caller then does
/// better to keep its own, and its warm caches.
pub(super) fn share_with_idle() -> bool {
    share_work();
    let cpus = this_cpu().line.first_affinity().unwrap_or(u64::MAX);
    cpus & cpu::all_cpus() == cpu::all_cpus() && cpu::has_free_cpu()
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
    has_waiting_here() || !is_empty()
}

pub fn has_waiting_here() -> bool {
    let cpu = this_cpu();
    cpu.slot_filled_at.load(Relaxed) != 0 || !cpu.line.is_empty()
}

pub(super) fn has_urgent() -> bool {
    lines().any(|line| line.rank() == URGENT)
}

pub(super) fn has_woken_for_io() -> bool {
    this_cpu().slot.lock().as_ref().is_some_and(|strand| strand.standing.is_urgent())
}

pub(super) fn is_empty() -> bool {
    lines().all(Line::is_empty)
}

/// Makes this virtual CPU [`balance`] before it next takes a strand from its queue, however short the others' wait.
pub(super) fn balance_soon() {
    this_cpu().balanced_at.store(0, Relaxed);
}

/// Puts strands of another virtual CPU's queue first in this one's, if they have waited longer or are urgent.
#[inline(never)]
fn balance(cpu: &Cpu, now: u64) {
    let is_asked = cpu.balanced_at.load(Relaxed) == 0;
    cpu.balanced_at.store(now, Relaxed);
    let rank = cpu.line.rank().min(if is_asked { EMPTY } else { now.saturating_sub(BALANCE_AFTER).max(URGENT + 1) });
    let taken = find_elsewhere(rank, |line| Some(line.take_before(rank)).filter(|taken| !taken.is_empty()));
    taken.into_iter().flatten().rev().for_each(put_first);
}

/// Finds virtual CPUs for the strands that still wait, since whoever queued them may have counted on this one.
pub(super) fn pass_on() {
    let mut affinities = lines().filter(|line| !line.is_empty()).filter_map(Line::first_affinity).peekable();
    if affinities.peek().is_some() {
        affinities.for_each(cpu::wake_one_of);
        cpu::wake_one_cpu();
    }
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
    let mut found = None;
    if !cpu.line.is_empty() {
        if now.abs_diff(cpu.balanced_at.load(Relaxed)) > BALANCE_AFTER {
            balance(cpu, now);
        }
        found = cpu.line.pop();
    }
    let (strand, next) = found.or_else(|| find_elsewhere(EMPTY, Line::pop))?;
    // Whoever queued the next one may have counted on this virtual CPU to run it.
    next.inspect(|&affinity| cpu::wake_one_of(affinity));
    Some(strand)
}

/// Takes a strand that has waited too long in another virtual CPU's slot.
pub(super) fn steal(now: u64) -> Option<Arc<Strand>> {
    cpu::all().iter().filter(|cpu| slot_age(cpu, || now).is_some_and(|age| age > STEAL_AFTER)).find_map(|cpu| {
        let strand = take_slot(cpu)?;
        cpu.hands_off.store(false, Relaxed);
        Some(strand)
    })
}

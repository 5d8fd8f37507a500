//! Runs the [wake-up protocol](super::wakeup) under a model checker, which tries the interleavings of its atomics. A
//! lost wake-up shows as a deadlock. The checker takes every access to be sequentially consistent.

extern crate std;

#[allow(clippy::duplicate_mod, dead_code)]
#[path = "wakeup.rs"]
mod wakeup;

use core::sync::atomic::Ordering::SeqCst;

use shuttle::scheduler::RandomScheduler;
use shuttle::sync::atomic::{self, AtomicBool, AtomicUsize};
use shuttle::{Config, FailurePersistence, Runner, thread};
use wakeup::{IdleCpus, Idler, Parking};

use crate::base::*;

/// A strand waits for `count` events, each from its own waker. The main thread is that strand and its scheduler.
fn park_and_notify(count: usize) {
    let shared = Arc::new((Parking::new(), AtomicUsize::new(0), AtomicBool::new(false)));
    let wakers = (0..count).map(|_| {
        let (shared, scheduler) = (shared.clone(), thread::current());
        thread::spawn(move || {
            let (parking, events, is_queued) = &*shared;
            events.fetch_add(1, SeqCst);
            if parking.notify() {
                assert!(!is_queued.swap(true, SeqCst), "the strand is queued twice");
                scheduler.unpark();
            }
        })
    });
    let wakers: Vec<_> = wakers.collect();
    let (parking, events, is_queued) = &*shared;
    while events.load(SeqCst) < count {
        parking.park(|| {
            if parking.commit() {
                while !is_queued.swap(false, SeqCst) {
                    thread::park();
                }
            }
        });
    }
    wakers.into_iter().for_each(|waker| waker.join().unwrap());
    assert!(!is_queued.load(SeqCst), "a strand that runs is queued");
}

struct Machine {
    idle: IdleCpus,
    queued: AtomicUsize,
    cpus: std::sync::OnceLock<Vec<thread::Thread>>,
    skips_last_look: bool,
}

impl Machine {
    fn take(&self) -> Option<()> {
        self.queued.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).ok().map(drop)
    }

    fn wake_one(&self) {
        // Work is queued only after all have been listed.
        self.idle.choose(u64::MAX).inspect(|&index| self.cpus.get().unwrap()[index as usize].unpark());
    }
}

impl Idler for Machine {
    type Work = ();

    fn search(&self) -> Option<()> {
        self.take()
    }

    fn pass_on(&self) {
        if self.queued.load(SeqCst) > 0 {
            self.wake_one();
        }
    }

    /// As the run queue does, this finds another virtual CPU for what is left.
    fn look_once(&self) -> Option<()> {
        if self.skips_last_look { None } else { self.take().inspect(|()| self.pass_on()) }
    }

    fn sleep(&self) {
        thread::park();
    }
}

/// Queues one job for each of `count` virtual CPUs. No job ends, so each CPU must get one.
fn queue_for_idle_cpus(count: u32, skips_last_look: bool) {
    let (queued, cpus) = Default::default();
    let machine = Arc::new(Machine { idle: IdleCpus::new(), queued, cpus, skips_last_look });
    let start = |index| {
        let machine = machine.clone();
        thread::spawn(move || machine.idle.wait_for_work(index, &*machine))
    };
    let cpus: Vec<_> = (0..count).map(start).collect();
    machine.cpus.set(cpus.iter().map(|cpu| cpu.thread().clone()).collect()).unwrap();
    for _ in 0..count {
        machine.queued.fetch_add(1, SeqCst);
        machine.wake_one();
    }
    cpus.into_iter().for_each(|cpu| cpu.join().unwrap());
}

fn check_seeded(model: impl Fn() + Send + Sync + 'static) {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    Runner::new(RandomScheduler::new_from_seed(1, 20_000), config).run(model);
}

#[test]
fn a_parked_strand_is_queued_exactly_once() {
    check_seeded(|| park_and_notify(1));
    check_seeded(|| park_and_notify(3));
}

#[test]
fn no_virtual_cpu_sleeps_while_work_waits_for_it() {
    for count in 1..=3 {
        check_seeded(move || queue_for_idle_cpus(count, false));
    }
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_finds_a_missing_last_look() {
    check_seeded(|| queue_for_idle_cpus(1, true));
}

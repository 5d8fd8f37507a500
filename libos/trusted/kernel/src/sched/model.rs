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

/// A step that the model can leave out, to show that it is needed.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    LastLook,
    WakeAfterMove,
}

struct Machine {
    idle: IdleCpus,
    /// The length of each virtual CPU's queue. The last is that of a busy one.
    queued: Vec<AtomicUsize>,
    cpus: std::sync::OnceLock<Vec<thread::Thread>>,
    skipped: Option<Step>,
}

impl Machine {
    fn take_from(&self, queue: usize) -> Option<()> {
        self.queued[queue].fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).ok().map(drop)
    }

    /// As the run queues do, this looks at one after another.
    fn take(&self) -> Option<()> {
        (0..self.queued.len()).find_map(|queue| self.take_from(queue))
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
        if self.queued.iter().any(|count| count.load(SeqCst) > 0) {
            self.wake_one();
        }
    }

    fn look_once(&self) -> Option<()> {
        if self.skipped == Some(Step::LastLook) { None } else { self.take() }
    }

    fn sleep(&self) {
        thread::park();
    }
}

/// A busy virtual CPU queues one job for each of `count` idle ones. If it `balances`, it then moves a job from one queue
/// to its own. No job ends, so each idle CPU must get one.
fn queue_for_idle_cpus(count: usize, balances: bool, skipped: Option<Step>) {
    let queued = (0..=count).map(|_| AtomicUsize::new(0)).collect();
    let machine = Arc::new(Machine { idle: IdleCpus::new(), queued, cpus: Default::default(), skipped });
    let start = |index| {
        let machine = machine.clone();
        thread::spawn(move || machine.idle.wait_for_work(index as u32, &*machine))
    };
    let cpus: Vec<_> = (0..count).map(start).collect();
    machine.cpus.set(cpus.iter().map(|cpu| cpu.thread().clone()).collect()).unwrap();
    for queue in (0..count).rev() {
        machine.queued[queue].fetch_add(1, SeqCst);
        machine.wake_one();
    }
    if balances && machine.take_from(count - 1).is_some() {
        machine.queued[count].fetch_add(1, SeqCst);
        if skipped != Some(Step::WakeAfterMove) {
            machine.wake_one();
        }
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
        check_seeded(move || queue_for_idle_cpus(count, false, None));
        check_seeded(move || queue_for_idle_cpus(count, true, None));
    }
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_finds_a_missing_last_look() {
    check_seeded(|| queue_for_idle_cpus(1, false, Some(Step::LastLook)));
}

#[test]
#[should_panic(expected = "deadlock")]
fn the_model_finds_a_job_that_moves_unseen() {
    check_seeded(|| queue_for_idle_cpus(1, true, Some(Step::WakeAfterMove)));
}

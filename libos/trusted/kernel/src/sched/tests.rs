use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use occlum_platform::shared_lock::SharedSpinLock;

use super::*;
use crate::base::*;
use crate::testing::on_strand;
use crate::time::Deadline;

const MILLISECOND: u64 = 1_000_000;

/// Runs `job` on `count` strands, each with its number, and waits for them all.
fn in_parallel(count: usize, job: impl Fn(usize) + Send + Sync + 'static) {
    let shared = Arc::new((job, AtomicUsize::new(0), WaitQueue::new()));
    for number in 0..count {
        let shared = shared.clone();
        let body = move || {
            let (job, done, changed) = &*shared;
            job(number);
            done.fetch_add(1, SeqCst);
            changed.notify();
        };
        Strand::spawn(body).unwrap();
    }
    shared.2.wait_uninterruptibly(Deadline::NEVER, || (shared.1.load(SeqCst) == count).then_some(()));
}

#[test]
fn a_mutex_excludes_others_while_its_holder_sleeps() {
    static COUNT: Mutex<usize> = Mutex::new(0);
    on_strand(|| {
        in_parallel(8, |_| {
            for _ in 0..200 {
                let mut count = COUNT.lock();
                let seen = *count;
                yield_now(&current());
                *count = seen + 1;
            }
        });
        assert_eq!(*COUNT.lock(), 8 * 200);
    });
}

#[test]
fn readers_of_a_mutex_never_see_a_change_under_way() {
    static PAIR: Mutex<[AtomicUsize; 2]> = Mutex::new([const { AtomicUsize::new(0) }; 2]);
    on_strand(|| {
        in_parallel(4, |number| {
            pin_to(number % 2);
            let mut random = fastrand::Rng::with_seed(number as u64);
            for _ in 0..100_000 {
                let choice = random.u8(..40);
                if let Some(pair) =
                    if choice == 0 { Some(PAIR.lock()) } else { (choice == 1).then(|| PAIR.try_lock()).flatten() }
                {
                    pair[0].fetch_add(1, SeqCst);
                    if random.u8(..50) == 0 {
                        yield_now(&current());
                    }
                    pair[1].fetch_add(1, SeqCst);
                } else if let Some(pair) = if choice < 30 { Some(PAIR.read()) } else { PAIR.try_read() } {
                    let second = pair[1].load(SeqCst);
                    (0..random.u8(..8)).for_each(|_| core::hint::spin_loop());
                    assert_eq!(pair[0].load(SeqCst), second);
                }
            }
        });
    });
}

#[test]
fn readers_of_a_mutex_are_inside_together_and_a_writer_waits_for_them() {
    static VALUE: Mutex<usize> = Mutex::new(0);
    static STEP: AtomicUsize = AtomicUsize::new(0);
    fn spin_until(step: usize) {
        while STEP.load(SeqCst) < step {
            core::hint::spin_loop();
        }
    }
    on_strand(|| {
        in_parallel(2, |number| {
            pin_to(number);
            STEP.fetch_add(1, SeqCst);
            while STEP.load(SeqCst) < 2 {
                yield_now(&current());
            }
            let reader = VALUE.read();
            STEP.fetch_add(1, SeqCst);
            spin_until(4);
            if number == 0 {
                spin_until(5);
                let end = Deadline::after(5 * MILLISECOND);
                while !end.has_passed() {}
                assert_eq!(*core::hint::black_box(&*reader), 0);
            } else {
                drop(reader);
                // The second try finds the admissions ended already.
                assert!(VALUE.try_lock().is_none() && VALUE.try_lock().is_none());
                STEP.fetch_add(1, SeqCst);
                *VALUE.lock() = 1;
            }
        });
        assert_eq!(*VALUE.read(), 1);
    });
}

#[test]
fn readers_of_a_spin_lock_never_see_a_change_under_way() {
    static PAIR: SharedSpinLock<[AtomicUsize; 2]> = SharedSpinLock::new([const { AtomicUsize::new(0) }; 2]);
    on_strand(|| {
        in_parallel(2, |number| {
            pin_to(number);
            for step in 0..300_000 {
                if step % 16 == 0 {
                    PAIR.lock().iter().for_each(|half| _ = half.fetch_add(1, SeqCst));
                } else {
                    let pair = PAIR.read();
                    assert_eq!(pair[1].load(SeqCst), pair[0].load(SeqCst));
                }
            }
            // That fails if the lock has miscounted itself.
            yield_now(&current());
        });
    });
}

#[test]
fn strands_that_take_turns_miss_no_notification() {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    static CHANGED: WaitQueue = WaitQueue::new();
    on_strand(|| {
        in_parallel(3, |number| {
            for _ in 0..1000 {
                CHANGED.wait_uninterruptibly(Deadline::NEVER, || (TURN.load(SeqCst) % 3 == number).then_some(()));
                TURN.fetch_add(1, SeqCst);
                CHANGED.notify();
            }
        });
        assert_eq!(TURN.load(SeqCst), 3000);
    });
}

#[test]
fn a_wait_ends_at_its_deadline_and_not_before() {
    on_strand(|| {
        let deadline = Deadline::after(20 * MILLISECOND);
        // A notification that changes nothing must not end it.
        current().unpark();
        assert_eq!(WaitQueue::new().wait_uninterruptibly(deadline, || None::<()>), None);
        assert!(deadline.has_passed());
    });
}

#[test]
fn timers_fire_in_order_unless_they_are_dropped() {
    static FIRED: SpinLock<Vec<u64>> = SpinLock::new(Vec::new());
    struct Note(u64);
    impl Observer for Note {
        fn notify(self: Arc<Self>) {
            FIRED.lock().push(self.0);
        }
    }
    on_strand(|| {
        let deadlines = [1, 2, 3, 4].map(|number| Deadline::after((200 + number) * MILLISECOND));
        let start = |number: u64| Timer::start(deadlines[number as usize], Arc::new(Note(number)));
        drop(start(1));
        let _timers = [3, 0, 2].map(start);
        while FIRED.lock().len() < 3 {
            sleep_until(Deadline::after(MILLISECOND));
        }
        assert_eq!(*FIRED.lock(), [0, 2, 3]);
    });
}

#[test]
fn a_strand_keeps_to_its_virtual_cpus() {
    on_strand(|| {
        for index in [1, 0, 1] {
            current().set_affinity(1 << index);
            yield_now(&current());
            sleep_until(Deadline::after(MILLISECOND));
            assert_eq!(occlum_platform::cpu::index(), index);
        }
    });
}

/// Moves the caller to that virtual CPU, and keeps it there.
fn pin_to(index: usize) {
    current().set_affinity(1 << index);
    yield_now(&current());
}

#[test]
fn a_busy_virtual_cpu_runs_the_strands_that_wait_for_one_that_is_stuck() {
    static ARRIVED: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicUsize = AtomicUsize::new(0);
    const STRANDS: usize = 200;
    on_strand(|| {
        // Two strands keep the second virtual CPU's own queue from ever being empty.
        in_parallel(3, |number| {
            pin_to(number.min(1));
            ARRIVED.fetch_add(1, SeqCst);
            while ARRIVED.load(SeqCst) < 3 {
                yield_now(&current());
            }
            if number == 0 {
                (0..STRANDS).for_each(|_| Strand::spawn(|| _ = DONE.fetch_add(1, SeqCst)).unwrap());
                share_work();
            }
            while DONE.load(SeqCst) < STRANDS {
                if number == 0 { core::hint::spin_loop() } else { yield_now(&current()) }
            }
        });
    });
}

#[test]
fn an_idle_virtual_cpu_is_no_reason_to_keep_a_strand_waiting_that_may_not_use_it() {
    static STEP: AtomicUsize = AtomicUsize::new(0);
    static CHANGED: WaitQueue = WaitQueue::new();
    on_strand(|| {
        in_parallel(2, |number| {
            pin_to(0);
            if STEP.fetch_add(1, SeqCst) == 0 {
                CHANGED.wait_uninterruptibly(Deadline::NEVER, || (STEP.load(SeqCst) == 2).then_some(()));
                STEP.store(3, SeqCst);
            } else {
                CHANGED.notify();
                tick(&current(), 2);
                assert_eq!(STEP.load(SeqCst), 3, "strand {number} has kept its virtual CPU");
            }
        });
    });
}

#[test]
fn no_strand_is_lost_while_they_yield_sleep_and_move() {
    on_strand(|| {
        in_parallel(24, |number| {
            let mut random = fastrand::Rng::with_seed(number as u64);
            for _ in 0..300 {
                match random.u8(..8) {
                    0 => pin_to(random.usize(..cpu_count() as usize)),
                    1 | 2 => current().set_affinity(all_cpus()),
                    3 => sleep_until(Deadline::after(random.u64(..MILLISECOND / 5))),
                    4 => in_parallel(2, |_| yield_now(&current())),
                    _ => yield_now(&current()),
                }
                assert!(current().may_run_here());
            }
        });
    });
}

#[test]
#[should_panic(expected = "could sleep")]
fn a_mutex_under_a_spin_lock_fails_even_if_it_is_free() {
    on_strand(|| {
        let spin_lock = SpinLock::new(());
        let _held = spin_lock.lock();
        drop(Mutex::new(()).lock());
    });
}

#[test]
#[should_panic(expected = "could sleep")]
fn giving_way_under_a_spin_lock_fails_even_without_a_tick() {
    on_strand(|| {
        let spin_lock = SpinLock::new(());
        let _held = spin_lock.lock();
        give_way().unwrap();
    });
}

//! Threads, panics and backtraces.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::hint::black_box;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

static DROPS: AtomicUsize = AtomicUsize::new(0);

struct Counted(Cell<usize>);

impl Drop for Counted {
    fn drop(&mut self) {
        DROPS.fetch_add(self.0.get(), SeqCst);
    }
}

thread_local!(static LOCAL: Counted = const { Counted(Cell::new(0)) });

pub fn threads() {
    static ALL_HAVE_WRITTEN: Barrier = Barrier::new(8);
    let (sender, receiver) = mpsc::channel();
    let spawn = |number| {
        let sender = sender.clone();
        thread::spawn(move || {
            LOCAL.with(|local| local.0.set(number));
            ALL_HAVE_WRITTEN.wait();
            sender.send(LOCAL.with(|local| local.0.get())).unwrap();
        })
    };
    let threads: Vec<_> = (1..=8).map(spawn).collect();
    assert_eq!(receiver.iter().take(8).sum::<usize>(), 36);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert_eq!(DROPS.load(SeqCst), 36);
}

#[inline(never)]
fn panic_at_depth(depth: usize) {
    let _counted = Counted(Cell::new(1));
    if depth == 1 {
        std::panic::panic_any(42u8);
    }
    panic_at_depth(black_box(depth - 1));
}

pub fn unwinding() {
    let payload = catch_unwind(|| panic_at_depth(10)).unwrap_err();
    assert_eq!((payload.downcast_ref::<u8>(), DROPS.load(SeqCst)), (Some(&42), 10));

    static LOCK: Mutex<()> = Mutex::new(());
    let thread = thread::spawn(|| {
        let _guard = LOCK.lock();
        panic_at_depth(3);
    });
    assert!(thread.join().is_err() && LOCK.is_poisoned());

    extern "C-unwind" fn step(_: i64, _: i64) -> i64 {
        panic!("through C")
    }
    assert!(catch_unwind(|| native::fold(&[1], step)).is_err());
}

pub fn foreign_code() {
    extern "C-unwind" fn step(total: i64, value: i64) -> i64 {
        total * 10 + value
    }
    assert_eq!(native::fold(&[1, 2, 3], step), 123);
    assert_eq!((native::count_folds(), thread::spawn(|| native::count_folds()).join().unwrap()), (1, 0));
    assert_eq!((native::parse_or(c"17", -1), native::parse_or(c"none", -1)), (17, -1));
}

#[inline(never)]
fn capture() -> (String, u32) {
    (Backtrace::force_capture().to_string(), line!())
}

pub fn backtrace() {
    let (trace, line) = capture();
    for expected in ["capture", &format!("src/runtime.rs:{line}:"), "src/main.rs:", "lang_start"] {
        assert!(trace.contains(expected), "no {expected} in:\n{trace}");
    }
}

fn recurse(depth: u64) -> u64 {
    if black_box(false) { 0 } else { black_box(recurse(depth + 1)) + depth }
}

pub fn overflow_a_stack() {
    thread::Builder::new().name("deep".into()).spawn(|| recurse(0)).unwrap().join().unwrap();
}

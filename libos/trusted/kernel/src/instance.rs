//! What holds for the instance as a whole: whether the host may learn about it, and how it ends.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use occlum_abi::layout::MAX_CPUS;
use occlum_abi::{Outcome, Report};
use occlum_platform::{cpu, host, lock, pages};

#[repr(align(128))]
struct Counter(AtomicU64);

static SYSTEM_CALLS: [Counter; MAX_CPUS as usize] = [const { Counter(AtomicU64::new(0)) }; _];
static IS_DEBUGGABLE: AtomicBool = AtomicBool::new(false);

/// A debug enclave also checks the rules for locks.
pub fn make_debuggable() {
    IS_DEBUGGABLE.store(true, Relaxed);
    lock::check_sleeping();
}

/// Whether the host may learn what programs run, and what they do.
pub fn is_debuggable() -> bool {
    IS_DEBUGGABLE.load(Relaxed)
}

#[inline]
pub fn count_system_call() {
    let calls = &SYSTEM_CALLS[cpu::index() as usize].0;
    calls.store(calls.load(Relaxed) + 1, Relaxed);
}

/// Ends the run.
pub fn finish(outcome: Outcome) -> ! {
    #[cfg(feature = "contention")]
    if is_debuggable() {
        for (site, takes, held) in occlum_platform::contention::totals() {
            host::log(alloc::format!("contention: {}:{} {takes} {held}\n", site.file(), site.line()).as_bytes());
        }
    }
    let (system_calls, peak_memory) = match is_debuggable() {
        true => (SYSTEM_CALLS.iter().map(|calls| calls.0.load(Relaxed)).sum(), pages::peak()),
        false => (0, 0),
    };
    host::finish(&occlum_abi::encode(&Report { outcome, system_calls, peak_memory }))
}

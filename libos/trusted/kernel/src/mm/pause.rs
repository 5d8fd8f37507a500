//! Keeping a SIP's other threads out of its code, while the LibOS copies or replaces pages that they could change.
//!
//! Whoever pauses them holds the address space's lock, which keeps the LibOS's own copies out. That is a thread of the SIP
//! itself, unless it has been told to expect another. So most SIPs with one thread need neither a pause nor a fence.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use occlum_abi::call::Call;
use occlum_abi::layout::MAX_CPUS;
use occlum_platform::{Context, Domain, Trap, cpu, host, lock};

use crate::base::*;
use crate::sched::{self, WaitQueue};
use crate::time::Deadline;

/// Looks at another virtual CPU before sleeping. It leaves within microseconds, unless the host is not running it.
const SPINS: usize = 1000;
/// Nanoseconds between the later looks.
const NAP: u64 = 50_000;

#[repr(align(128))]
struct Running(AtomicUsize);

/// For each virtual CPU, the address of the [`Threads`] of which it runs one, or zero.
static RUNNING: [Running; MAX_CPUS as usize] = [const { Running(AtomicUsize::new(0)) }; _];

/// The threads that run in one address space.
#[derive(Default)]
pub(super) struct Threads {
    are_many: AtomicBool,
    may_be_paused: AtomicBool,
    are_paused: AtomicBool,
    resumed: WaitQueue,
}

/// The other threads go on when this is dropped. It is empty if there are none, or they were paused already.
#[must_use]
pub(super) struct Pause(Option<Arc<Threads>>);

impl Threads {
    /// Returns once no thread is in the SIP's code. That rests on the enclave's own record: a host that withholds the
    /// interruptions only makes it take longer.
    pub fn pause(self: &Arc<Self>) -> Pause {
        if !self.may_be_paused.load(Relaxed) || self.are_paused.swap(true, SeqCst) {
            return Pause(None);
        }
        let is_inside = |index: &u32| RUNNING[*index as usize].0.load(SeqCst) == Arc::as_ptr(self) as usize;
        for index in (0..sched::cpu_count()).filter(is_inside) {
            let _ = host::call(Call::Interrupt, [index.into(), 0, 0, 0], 0);
        }
        let mut looks = 0;
        while (0..sched::cpu_count()).any(|index| is_inside(&index)) {
            looks += 1;
            if looks < SPINS { core::hint::spin_loop() } else { sched::sleep_until(Deadline::after(NAP)) }
        }
        Pause(Some(self.clone()))
    }

    #[cold]
    fn wait(&self) {
        self.resumed.wait_uninterruptibly(Deadline::NEVER, || (!self.are_paused.load(SeqCst)).then_some(()));
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        if let Some(threads) = &self.0 {
            threads.are_paused.store(false, SeqCst);
            threads.resumed.notify();
        }
    }
}

impl Threads {
    /// Must come before a thread starts that runs alongside the caller.
    pub fn expect_many(&self) {
        self.are_many.store(true, Relaxed);
        self.expect_pauses();
    }

    /// Must come while no thread is in the SIP's code.
    pub fn expect_pauses(&self) {
        self.may_be_paused.store(true, Relaxed);
    }

    #[inline]
    pub fn are_many(&self) -> bool {
        self.are_many.load(Relaxed)
    }

    /// Runs a thread in the SIP until it stops, or else waits for the end of a pause.
    #[inline(always)]
    pub fn run(self: &Arc<Self>, domain: &Domain, context: &mut Context) -> Trap {
        let mut running = None;
        if self.may_be_paused.load(Relaxed) {
            let this = &RUNNING[cpu::index() as usize].0;
            this.store(Arc::as_ptr(self) as usize, Relaxed);
            // Either the thread that pauses sees that store, or this one sees the pause.
            lock::fence();
            if self.are_paused.load(Acquire) {
                this.store(0, Release);
                self.wait();
                return Trap::Interrupted;
            }
            running = Some(this);
        }
        let trap = context.run(domain);
        running.inspect(|this| this.store(0, Release));
        trap
    }
}

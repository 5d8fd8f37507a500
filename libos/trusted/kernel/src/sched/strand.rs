//! A strand is what the scheduler runs: a SIP's thread, or a job of the LibOS's own.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use occlum_abi::call::Call;
use occlum_platform::fiber::{self, Fiber};
use occlum_platform::lock::{self, BareLock};
use occlum_platform::{clock, cpu, host};

use super::cpu::this_cpu;
use super::urgency::Standing;
use super::wakeup::Parking;
use super::{Observer, queue};
use crate::account::{Account, Charge};
use crate::base::*;

const NO_CPU: u32 = u32::MAX;
/// Nanoseconds. Reading the clock is a noticeable part of so short a turn.
const BRIEF_TURN: u64 = 1_000;

pub struct Strand {
    /// Its process's, if it is a SIP's thread.
    pub account: spin::Once<Arc<Account>>,
    /// Locked by the virtual CPU that runs it.
    fiber: BareLock<Option<Fiber>>,
    is_started: AtomicBool,
    parking: Parking,
    pub(super) standing: Standing,
    on_cpu: AtomicU32,
    /// One bit for each virtual CPU on which it may run.
    affinity: AtomicU64,
    /// Nanoseconds that it had run by `counted_until`.
    cpu_time: AtomicU64,
    counted_until: AtomicU64,
    last_turn_was_brief: AtomicBool,
    is_doomed: AtomicBool,
    /// It is doing work that must be finished even so.
    is_doom_postponed: AtomicBool,
    /// [`give_way`] has taken a tick that the thread's own loop would otherwise have seen.
    has_missed_tick: AtomicBool,
}

impl Strand {
    /// A strand that does nothing until it is given a body and started.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            account: spin::Once::new(),
            fiber: BareLock::new(None),
            is_started: AtomicBool::new(false),
            parking: Parking::new(),
            standing: Standing::default(),
            on_cpu: AtomicU32::new(NO_CPU),
            affinity: AtomicU64::new(super::all_cpus()),
            cpu_time: AtomicU64::new(0),
            counted_until: AtomicU64::new(0),
            last_turn_was_brief: AtomicBool::new(false),
            is_doomed: AtomicBool::new(false),
            is_doom_postponed: AtomicBool::new(false),
            has_missed_tick: AtomicBool::new(false),
        })
    }

    pub fn start(self: &Arc<Self>, mut fiber: Fiber, body: impl FnOnce() + Send + 'static) {
        fiber.set_body(Box::new(body));
        *self.fiber.lock() = Some(fiber);
        self.is_started.store(true, Relaxed);
        queue::push_new(self.clone());
    }

    /// Runs `job` on a new strand.
    pub fn spawn(job: impl FnOnce() + Send + 'static) -> Result<()> {
        Self::new().start(Fiber::new()?, job);
        Ok(())
    }

    /// Ends the strand's `park`, or its next one.
    pub fn unpark(self: &Arc<Self>) {
        if self.parking.notify() {
            queue::push_woken(self.clone());
        }
    }

    /// Gets the strand's attention, even if it is running SIP code on another virtual CPU.
    pub fn interrupt(self: &Arc<Self>) {
        self.unpark();
        let running_on = self.on_cpu.load(SeqCst);
        if running_on != NO_CPU && running_on != cpu::index() {
            // If the host ignores this, the strand only notices later.
            let _ = host::call(Call::Interrupt, [running_on.into(), 0, 0, 0], 0);
        }
    }

    /// Tells the strand to give up what it is doing, and end.
    pub fn doom(self: &Arc<Self>) {
        self.is_doomed.store(true, SeqCst);
        self.interrupt();
    }

    #[inline]
    pub fn is_doomed(&self) -> bool {
        self.is_doomed.load(SeqCst)
    }

    /// For the strand itself. Meanwhile [`give_way`] does not fail.
    #[inline]
    pub fn postpone_doom(&self, is_postponed: bool) {
        self.is_doom_postponed.store(is_postponed, Relaxed);
    }

    #[inline]
    pub fn take_missed_tick(&self) -> bool {
        self.has_missed_tick.load(Relaxed) && self.has_missed_tick.swap(false, Relaxed)
    }

    /// A strand that was never started counts too.
    pub fn is_parked(&self) -> bool {
        self.parking.is_parked() || !self.is_started.load(Relaxed)
    }

    pub fn affinity(&self) -> u64 {
        self.affinity.load(Relaxed)
    }

    pub fn inherit_affinity(&self, parent: &Self) {
        self.affinity.store(parent.affinity(), Relaxed);
    }

    pub fn set_affinity(self: &Arc<Self>, cpus: u64) {
        self.affinity.store(cpus, Relaxed);
        self.interrupt();
        queue::wake_cpus_for(self);
    }

    pub(super) fn may_run_here(&self) -> bool {
        self.affinity() >> cpu::index() & 1 != 0
    }

    /// Nanoseconds that the strand has run, in its SIP and in the LibOS.
    pub fn cpu_time(&self) -> u64 {
        let counted = self.cpu_time.load(SeqCst);
        let running = self.on_cpu.load(SeqCst) != NO_CPU;
        counted + if running { clock::rough().saturating_sub(self.counted_until.load(SeqCst)) } else { 0 }
    }

    /// For the running strand: nanoseconds since it was resumed.
    pub(super) fn turn_so_far(&self) -> u64 {
        clock::rough().saturating_sub(self.counted_until.load(Relaxed))
    }

    /// Runs the strand on this virtual CPU from `now` until it gives that up, and returns the time then.
    pub(super) fn run(self: Arc<Self>, now: u64) -> u64 {
        let cpu = this_cpu();
        *cpu.current.lock() = Some(self.clone());
        self.counted_until.store(now, Relaxed);
        cpu.brief_turn_since.store(if self.last_turn_was_brief.load(Relaxed) { now } else { 0 }, Relaxed);
        self.on_cpu.store(cpu::index(), SeqCst);

        let was_urgent = self.standing.is_urgent();
        let mut fiber = self.fiber.lock();
        let finished = fiber.as_mut().is_none_or(|fiber| {
            fiber.resume();
            fiber.is_finished()
        });
        if finished {
            *fiber = None;
        }
        drop(fiber);

        let end = clock::rough();
        let turn = end.saturating_sub(now);
        self.on_cpu.store(NO_CPU, Relaxed);
        self.cpu_time.store((self.cpu_time.load(Relaxed) + turn).min(clock::MAX), Relaxed);
        cpu.busy.store((cpu.busy.load(Relaxed) + turn).min(clock::MAX), Relaxed);
        cpu.urgency.note_turn(&self.standing, was_urgent, turn);
        self.last_turn_was_brief.store(turn < BRIEF_TURN, Relaxed);
        cpu.brief_turn_since.store(0, Relaxed);
        *cpu.current.lock() = None;
        // Only now that its stack is free may another virtual CPU find it parked.
        let yielded = cpu.yielding.load(Relaxed);
        cpu.yielding.store(false, Relaxed);
        if !finished && (yielded || !self.parking.commit()) {
            queue::push_back(self);
        }
        end
    }
}

impl Observer for Strand {
    fn notify(self: Arc<Self>) {
        // As `unpark`, without counting another reference.
        if self.parking.notify() {
            queue::push_woken(self);
        }
    }
}

/// The strand that is running the caller.
pub fn current() -> Arc<Strand> {
    this_cpu().current.lock().clone().expect("the scheduler cannot sleep")
}

/// That of the calling thread's process, for code that has no task. The LibOS's own strands have none, and an observer
/// must not ask.
pub fn current_account() -> Option<Arc<Account>> {
    current().account.get().cloned()
}

/// Charges `bytes` to the [current account](current_account), if there is one.
pub fn charge_caller(bytes: usize) -> Result<Option<Charge>> {
    current_account().map(|account| account.charge(bytes)).transpose()
}

/// Sleeps until `strand`, the caller's own, is unparked. That may happen for no reason, so callers check in a loop.
pub fn park(strand: &Strand) {
    strand.parking.park(fiber::suspend);
}

/// Lets other strands run first, if any are waiting, and leaves a virtual CPU that the caller may no longer use.
#[track_caller]
pub fn yield_now(strand: &Strand) {
    lock::might_sleep();
    if queue::has_waiting() || !strand.may_run_here() {
        if !queue::has_waiting_here() {
            queue::balance_soon();
        }
        this_cpu().yielding.store(true, Relaxed);
        fiber::suspend();
    }
}

/// For each step of a long loop. After a tick it lets timers, I/O and other strands run, and fails with `EINTR` if the
/// thread is being killed; otherwise it costs next to nothing. The caller may hold a [`Mutex`], but no [`SpinLock`].
#[inline]
#[track_caller]
pub fn give_way() -> Result<()> {
    #[cold]
    fn after_tick() -> Result<()> {
        let strand = current();
        strand.has_missed_tick.store(true, Relaxed);
        super::tick(&strand, 1);
        let must_stop = strand.is_doomed() && !strand.is_doom_postponed.load(Relaxed);
        if must_stop { Err(EINTR.because("the thread is being killed")) } else { Ok(()) }
    }
    lock::might_sleep();
    if cpu::take_interruption() { after_tick() } else { Ok(()) }
}

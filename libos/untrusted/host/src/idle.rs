//! How a virtual CPU without work sleeps. One of them, the listener, sleeps in the I/O rings, and wakes for a
//! completion. The others sleep until they are woken, so that a completion wakes only one thread.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};
use occlum_abi::shared;

use crate::clock;
use crate::machine::Machine;
use crate::ring::{self, Batch, Engine};
use crate::tick::{self, Ticker};

const NO_ONE: u32 = u32::MAX;
/// The longest sleep, so that no sum of times overflows in the kernel.
const MAX_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Listener {
    index: AtomicU32,
    /// When the last one left.
    left_at: AtomicU64,
}

impl Default for Listener {
    fn default() -> Self {
        Self { index: AtomicU32::new(NO_ONE), left_at: AtomicU64::new(0) }
    }
}

impl Listener {
    /// Whether that virtual CPU is the listener, which it becomes if there is none.
    fn claim(&self, index: u32) -> bool {
        self.index.compare_exchange(NO_ONE, index, SeqCst, SeqCst).map_or_else(|other| other == index, |_| true)
    }

    fn leave(&self, index: u32) {
        if self.index.compare_exchange(index, NO_ONE, SeqCst, SeqCst).is_ok() {
            self.left_at.store(clock::monotonic(), SeqCst);
        }
    }

    fn is_missed(&self) -> bool {
        self.index.load(SeqCst) == NO_ONE && clock::monotonic() > self.left_at.load(SeqCst) + tick::PERIOD
    }
}

/// What others know of a virtual CPU's sleep.
#[derive(Default)]
pub struct Sleeper {
    pub is_idle: AtomicBool,
    pub is_woken: AtomicBool,
    /// Only a signal can end its sleep.
    pub is_in_rings: AtomicBool,
}

/// Starts what the enclave has submitted, and returns the batch of requests that is worth waiting for.
pub fn submit(machine: &Machine) -> Option<Batch> {
    let engine = machine.rings.engine()?;
    machine.io.note_submissions(engine.memory().submissions());
    let batch = machine.rings.pace.plan(engine.memory().submissions(), clock::monotonic());
    engine.submit();
    batch
}

/// Sleeps until `deadline`, a wake-up, an event or a completion. After a while it stops the ticks, so that idling uses
/// no CPU.
pub fn sleep(machine: &Machine, index: u32, ticker: &Ticker, deadline: u64) {
    let (sleeper, listener) = (&machine.cpus[index as usize].sleeper, &machine.listener);
    // The kernel finishes an operation on the thread that submitted it, which is therefore the one to listen.
    if machine.rings.engine().is_some_and(|engine| engine.memory().untaken() > 0) {
        listener.index.store(index, SeqCst);
    }
    let mut batch = submit(machine);

    let is_called = || sleeper.is_woken.load(SeqCst) || machine.shared.word(shared::EVENTS).load(SeqCst) != 0;
    let start = clock::monotonic();
    let mut stop_ticks_at = Some(start + tick::PERIOD);
    sleeper.is_idle.store(true, SeqCst);
    while !is_called() {
        let now = clock::monotonic();
        if now >= deadline {
            break;
        }
        if stop_ticks_at.take_if(|time| *time <= now).is_some() {
            ticker.set_running(false);
        }
        let time_until = |time: u64| Duration::from_nanos(time.min(deadline) - now).min(MAX_SLEEP);
        let timeout = time_until(stop_ticks_at.unwrap_or(u64::MAX));
        // Without io_uring any thread may have posted a completion, and that does not wake the listener.
        let memory = machine.rings.engine().map(Engine::memory);
        if memory.is_some_and(|memory| memory.layout.exit_per_call && memory.unreaped() > 0) {
            break;
        }
        let Some(engine) = machine.rings.engine().filter(|_| listener.claim(index)) else {
            thread::park_timeout(timeout);
            continue;
        };
        let unreaped = engine.memory().unreaped();
        match batch.map(|batch| (batch, ring::arrived(engine.memory()))) {
            Some((Batch { requests, time }, arrived)) if arrived < requests && now < start + time => {
                listen(engine, sleeper, unreaped + requests - arrived, time_until(start + time));
            }
            Some((ended, arrived)) => {
                machine.rings.pace.learn(ended, arrived);
                batch = None;
            }
            None if unreaped > 0 => break,
            None => listen(engine, sleeper, 1, timeout),
        }
    }
    sleeper.is_idle.store(false, SeqCst);
    sleeper.is_woken.store(false, SeqCst);
    listener.leave(index);
    if stop_ticks_at.is_none() {
        ticker.set_running(true);
    }
    machine.clock.publish(&machine.shared);
}

/// The signal is blocked from the last look at `is_woken` until the wait begins, so it cannot be lost in between.
fn listen(engine: &dyn Engine, sleeper: &Sleeper, count: u32, timeout: Duration) {
    let usual = SigSet::from(tick::SIGNAL).thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the set is valid");
    sleeper.is_in_rings.store(true, SeqCst);
    if !sleeper.is_woken.load(SeqCst) {
        engine.wait(count, timeout, &usual);
    }
    sleeper.is_in_rings.store(false, SeqCst);
    usual.thread_set_mask().expect("the set is valid");
}

/// For a virtual CPU that has left the enclave for a tick: keeps I/O going while it is busy.
pub fn attend(machine: &Machine) {
    submit(machine);
    if machine.listener.is_missed()
        && let Some(idle) = machine.cpus.iter().find(|cpu| cpu.is_idle())
    {
        idle.nudge();
    }
}

//! How a virtual CPU without work sleeps. One of them, the listener, sleeps in the I/O rings, and wakes for a
//! completion. The others sleep until they are woken, so that a completion wakes only one thread.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{mem, ptr, thread};

use occlum_abi::shared;

use crate::clock;
use crate::machine::Machine;
use crate::ring::Engine;
use crate::tick::{self, Ticker};

const NO_ONE: u32 = u32::MAX;
/// The longest sleep, so that no sum of times overflows in the kernel.
const MAX_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// The index of the listener.
pub struct Listener(AtomicU32);

impl Default for Listener {
    fn default() -> Self {
        Self(AtomicU32::new(NO_ONE))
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

/// Sleeps until `deadline`, a wake-up, an event or a completion. After a while it stops the ticks, so that idling uses
/// no CPU.
pub fn sleep(machine: &Machine, index: u32, ticker: &Ticker, deadline: u64) {
    let (sleeper, Listener(listener)) = (&machine.cpus[index as usize].sleeper, &machine.listener);
    if let Some(engine) = machine.rings.engine() {
        // The kernel finishes an operation on the thread that submitted it, which is therefore the one to listen.
        if engine.memory().untaken() > 0 {
            listener.store(index, SeqCst);
        }
        engine.submit();
    }

    let is_called = || sleeper.is_woken.load(SeqCst) || machine.shared.word(shared::EVENTS).load(SeqCst) != 0;
    let mut stop_ticks_at = Some(clock::monotonic() + tick::PERIOD);
    sleeper.is_idle.store(true, SeqCst);
    while !is_called() {
        let listens = listener.compare_exchange(NO_ONE, index, SeqCst, SeqCst).map_or_else(|it| it == index, |_| true);
        let engine = machine.rings.engine().filter(|_| listens);
        let now = clock::monotonic();
        if now >= deadline || engine.is_some_and(|engine| engine.memory().unreaped() > 0) {
            break;
        }
        if stop_ticks_at.take_if(|time| *time <= now).is_some() {
            ticker.set_running(false);
        }
        let timeout = Duration::from_nanos(deadline.min(stop_ticks_at.unwrap_or(u64::MAX)) - now).min(MAX_SLEEP);
        match engine {
            Some(engine) => listen(engine, sleeper, timeout),
            None => thread::park_timeout(timeout),
        }
    }
    sleeper.is_idle.store(false, SeqCst);
    sleeper.is_woken.store(false, SeqCst);
    let _ = listener.compare_exchange(index, NO_ONE, SeqCst, SeqCst);
    if stop_ticks_at.is_none() {
        ticker.set_running(true);
    }
    machine.clock.publish(&machine.shared);
}

/// The signal is blocked from the last look at `is_woken` until the wait begins, so it cannot be lost in between.
fn listen(engine: &dyn Engine, sleeper: &Sleeper, timeout: Duration) {
    // SAFETY: zeros are an empty set, and the calls write only what they are given.
    let usual = unsafe {
        let (mut interrupt, mut usual) = (mem::zeroed(), mem::zeroed());
        libc::sigaddset(&raw mut interrupt, tick::INTERRUPT);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const interrupt, &raw mut usual);
        usual
    };
    sleeper.is_in_rings.store(true, SeqCst);
    if !sleeper.is_woken.load(SeqCst) {
        engine.wait(timeout, &usual);
    }
    sleeper.is_in_rings.store(false, SeqCst);
    // SAFETY: the set outlives the call.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &raw const usual, ptr::null_mut()) };
}

/// For a virtual CPU that has left the enclave for a tick: keeps I/O going while it is busy.
pub fn attend(machine: &Machine) {
    let Some(engine) = machine.rings.engine() else { return };
    engine.submit();
    if machine.listener.0.load(SeqCst) == NO_ONE
        && let Some(idle) = machine.cpus.iter().find(|cpu| cpu.is_idle())
    {
        idle.nudge();
    }
}

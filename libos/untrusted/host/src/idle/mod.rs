//! How a virtual CPU without work sleeps. One of them, the listener, waits for I/O. The others sleep until they are
//! woken, so that an arrival wakes only one thread.

mod bell;
mod interrupts;
mod lazy_thread;
mod pace;
pub mod poller;
mod spin;
mod syncer;
mod watch;

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use std::{io, thread};

use bell::Bell;
use interrupts::DiskInterrupts;
use occlum_abi::{Outcome, shared};
use pace::{Batch, Pace};
use spin::Spin;
use syncer::Syncer;
use watch::Watch;

use crate::clock::monotonic;
use crate::machine::Machine;
use crate::tick::{self, Ticker};
use crate::xdp::Xdp;

const NO_ONE: u32 = u32::MAX;
/// The longest sleep, so that no sum of times overflows in the kernel.
const MAX_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);
/// For frames that a busy device has not taken.
const KICK_AGAIN_AFTER: Duration = Duration::from_micros(100);

pub struct Idling {
    listener: AtomicU32,
    /// Some virtual CPU has listened since the last tick.
    has_listened: AtomicBool,
    interrupts: DiskInterrupts,
    pace: Pace,
    spin: Spin,
    syncer: Syncer,
    watch: Watch,
    /// Wakes the I/O thread, if there is one. No virtual CPU then listens.
    poller: Option<Bell>,
}

impl Idling {
    pub fn new(has_thread: bool, volume: &File) -> io::Result<Self> {
        let (has_listened, pace, spin, syncer, watch) = Default::default();
        let poller = has_thread.then(Bell::new).transpose()?;
        let interrupts = DiskInterrupts::of(volume);
        Ok(Self { listener: AtomicU32::new(NO_ONE), has_listened, interrupts, pace, spin, syncer, watch, poller })
    }

    /// Whether that virtual CPU is the listener, which it becomes if there is none.
    fn claim(&self, index: u32) -> bool {
        let claimed = || self.listener.compare_exchange(NO_ONE, index, SeqCst, SeqCst);
        self.poller.is_none() && claimed().map_or_else(|other| other == index, |_| true)
    }
}

/// What others know of a virtual CPU's sleep.
pub struct Sleeper {
    pub is_idle: AtomicBool,
    is_woken: AtomicBool,
    /// Only its bell ends its sleep.
    is_listening: AtomicBool,
    bell: Bell,
}

impl Sleeper {
    pub fn new() -> io::Result<Self> {
        let (is_idle, is_woken, is_listening) = Default::default();
        Ok(Self { is_idle, is_woken, is_listening, bell: Bell::new()? })
    }

    /// Returns whether the caller must also unpark its thread.
    pub fn wake(&self) -> bool {
        self.is_woken.store(true, SeqCst);
        !self.ring_if_listening()
    }

    fn ring_if_listening(&self) -> bool {
        let is_listening = self.is_listening.load(SeqCst);
        if is_listening {
            self.bell.ring();
        }
        is_listening
    }
}

/// Starts what the enclave has submitted.
fn hand_over(machine: &'static Machine) {
    let first = || {
        // Without the broker's lock, a write that another thread has just done would pass for a new one.
        machine.io.note_submissions(machine.broker.memory.submissions());
        // A socket's frames are older than its operations in the ring.
        machine.xdp.iter().for_each(Xdp::kick);
    };
    match machine.broker.submit(first) {
        Ok(true) => machine.idling.syncer.call(machine),
        Ok(false) => {}
        Err(rule) => {
            machine.abandon(Outcome::Failed(rule.to_string()));
            loop {
                thread::park();
            }
        }
    }
}

/// The same on a virtual CPU's thread. Returns the batch of requests that is worth waiting for.
fn take_submissions(machine: &'static Machine) -> Option<Batch> {
    let had_submissions = machine.has_submissions();
    let batch = machine.idling.pace.plan(machine.broker.memory.submissions(), monotonic());
    let batch = batch.or(machine.has_unsent_frames().then_some(Batch::ONE));
    hand_over(machine);
    machine.idling.poller.iter().filter(|_| had_submissions).for_each(Bell::ring);
    batch
}

/// Serves `Submit`.
pub fn submit(machine: &'static Machine, index: u32, is_busy: bool) {
    take_submissions(machine);
    if is_busy {
        find_a_listener(machine, index);
    }
}

/// For a virtual CPU that has left the enclave for a tick: keeps I/O going while it is busy.
pub fn attend(machine: &'static Machine, index: u32) {
    take_submissions(machine);
    machine.idling.interrupts.avoid(|| machine.cpus.iter().any(|cpu| cpu.is_idle()));
    if !machine.idling.watch.take_firing() && !machine.idling.has_listened.swap(false, SeqCst) {
        find_a_listener(machine, index);
    }
}

fn find_a_listener(machine: &'static Machine, busy: u32) {
    let idling = &machine.idling;
    if idling.poller.is_none() && idling.listener.load(SeqCst) == NO_ONE {
        match machine.cpus.iter().find(|cpu| cpu.is_idle()) {
            Some(idle) => idle.nudge(),
            None if machine.broker.is_waiting() => idling.watch.arm(machine, busy),
            None => {}
        }
    }
}

/// From Linux 6.12 on, a thread with short slices takes the CPU as soon as it wakes.
fn ask_for_short_slices() {
    // SAFETY: zeros are a valid `sched_attr`, which each call reads or fills within the size that it is given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0) == 0 {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// Sleeps until `deadline`, a wake-up, an event or a completion. After a while it stops the ticks, so that idling uses
/// no CPU.
pub fn sleep(machine: &'static Machine, index: u32, ticker: &Ticker, deadline: u64, lets_frames_gather: bool) {
    let (sleeper, idling, memory) = (&machine.cpus[index as usize].sleeper, &machine.idling, &machine.broker.memory);
    // The answer is best served where the question was asked, and the kernel finishes a file's operation there anyway.
    if idling.poller.is_none() && machine.has_submissions() {
        let earlier = machine.cpus.get(idling.listener.swap(index, SeqCst) as usize);
        earlier.into_iter().for_each(|cpu| _ = cpu.sleeper.ring_if_listening());
    }
    let mut batch = take_submissions(machine);

    let is_called = || sleeper.is_woken.load(SeqCst) || machine.shared.word(shared::EVENTS).load(SeqCst) != 0;
    let start = monotonic();
    let mut stop_ticks_at = Some(start + tick::PERIOD);
    let mut spin_until = batch.map(|_| start + idling.spin.time()).filter(|&time| time > start);
    let mut may_listen = true;
    machine.clock.publish(&machine.shared);
    sleeper.is_idle.store(true, SeqCst);
    while !is_called() {
        let now = monotonic();
        if stop_ticks_at.take_if(|time| *time <= now).is_some() {
            ticker.set_running(false);
        }
        let arrived = batch.map_or(0, |_| pace::arrived(memory) + machine.frames());
        if spin_until.take_if(|time| now >= *time || arrived > 0).is_some() {
            idling.spin.learn(arrived > 0);
        }
        if let Some(ended) = batch.take_if(|batch| arrived >= batch.requests || now >= start + batch.time) {
            idling.pace.learn(ended, arrived);
        }
        let is_patient = batch.is_some() || spin_until.is_some();
        let has_news = || if lets_frames_gather { memory.unreaped() > 0 } else { machine.has_news() };
        if now >= deadline || !is_patient && has_news() {
            break;
        }
        let until = batch.map_or(stop_ticks_at.unwrap_or(u64::MAX), |batch| start + batch.time);
        let longest = if machine.has_unsent_frames() { KICK_AGAIN_AFTER } else { MAX_SLEEP };
        let timeout = Duration::from_nanos(until.min(deadline) - now).min(longest);
        if !(may_listen && idling.claim(index)) {
            thread::park_timeout(timeout);
            may_listen = true;
            continue;
        }
        idling.watch.disarm();
        if spin_until.is_none() {
            sleeper.is_listening.store(true, SeqCst);
            if !sleeper.is_woken.load(SeqCst) && idling.listener.load(SeqCst) == index {
                let frames = machine.frame_fds().filter(|_| !lets_frames_gather && (arrived == 0 || batch.is_none()));
                sleeper.bell.wait(machine.broker.fds().chain(frames), Some(timeout));
            }
            sleeper.is_listening.store(false, SeqCst);
        }
        // One that has been relieved stays out of the way, or each arrival would wake it in vain.
        may_listen = idling.listener.load(SeqCst) == index;
        if may_listen {
            machine.xdp.iter().filter(|xdp| xdp.needs_kick()).for_each(Xdp::kick);
            machine.broker.look();
        }
    }
    sleeper.is_idle.store(false, SeqCst);
    sleeper.is_woken.store(false, SeqCst);
    if idling.listener.compare_exchange(index, NO_ONE, SeqCst, SeqCst).is_ok() {
        idling.has_listened.store(true, SeqCst);
    }
    if stop_ticks_at.is_none() {
        ticker.set_running(true);
        machine.clock.publish(&machine.shared);
    }
}

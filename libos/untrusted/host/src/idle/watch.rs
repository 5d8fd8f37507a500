//! While every virtual CPU computes, none listens. A thread then waits in their place, and interrupts one of them for
//! the first arrival. The enclave asks again if that has woken a thread, and otherwise the next tick does.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread::{self, Thread};

use super::NO_ONE;
use super::bell::Bell;
use crate::machine::Machine;

pub struct Watch {
    /// The virtual CPU to interrupt.
    target: AtomicU32,
    /// The next interruption is this thread's, and not a tick.
    has_fired: AtomicBool,
    thread: OnceLock<Option<Thread>>,
    /// Made at the start, since no descriptor may be left by the time that the thread is needed.
    bell: Bell,
}

impl Watch {
    pub fn new() -> io::Result<Self> {
        let (has_fired, thread) = Default::default();
        Ok(Self { target: AtomicU32::new(NO_ONE), has_fired, thread, bell: Bell::new()? })
    }

    pub fn arm(&self, machine: &'static Machine, index: u32) {
        if self.target.swap(index, SeqCst) == NO_ONE {
            // Without the thread, arrivals only wait for the ticks.
            let start = || thread::Builder::new().name("watch".into()).spawn(|| run(machine)).ok();
            self.thread.get_or_init(|| start().map(|it| it.thread().clone())).iter().for_each(Thread::unpark);
        }
    }

    pub fn disarm(&self) {
        if self.target.load(SeqCst) != NO_ONE {
            self.target.store(NO_ONE, SeqCst);
        }
    }

    pub fn take_firing(&self) -> bool {
        self.has_fired.swap(false, SeqCst)
    }
}

fn run(machine: &Machine) {
    let watch = &machine.idling.watch;
    super::ask_for_short_slices();
    loop {
        if watch.target.load(SeqCst) == NO_ONE {
            thread::park();
        } else if watch.bell.wait(machine.broker.fds().take(1).chain(machine.frame_fds()), None)
            && let Some(cpu) = machine.cpus.get(watch.target.swap(NO_ONE, SeqCst) as usize)
        {
            watch.has_fired.store(true, SeqCst);
            cpu.interrupt();
        }
    }
}

//! While every virtual CPU computes, none listens. A thread then waits in their place, and interrupts one of them for
//! the first arrival. The enclave asks again if that has woken a thread, and otherwise the next tick does.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};

use super::NO_ONE;
use super::lazy_thread::LazyThread;
use crate::machine::Machine;

pub struct Watch {
    /// The virtual CPU to interrupt.
    target: AtomicU32,
    /// The next interruption is this thread's, and not a tick.
    has_fired: AtomicBool,
    thread: LazyThread,
}

impl Default for Watch {
    fn default() -> Self {
        let (has_fired, thread) = Default::default();
        Self { target: AtomicU32::new(NO_ONE), has_fired, thread }
    }
}

impl Watch {
    pub fn arm(&self, machine: &'static Machine, index: u32) {
        if self.target.swap(index, SeqCst) == NO_ONE {
            // Without the thread, arrivals only wait for the ticks.
            self.thread.wake("watch", || run(machine));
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
    let fds = machine.broker.fds().take(1).chain(machine.frame_fds());
    let mut entries: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    loop {
        if watch.target.load(SeqCst) == NO_ONE {
            thread::park();
        } else if poll(&mut entries, None).is_ok()
            && let Some(cpu) = machine.cpus.get(watch.target.swap(NO_ONE, SeqCst) as usize)
        {
            watch.has_fired.store(true, SeqCst);
            cpu.interrupt();
        }
    }
}

//! The thread that waits for the disk's syncs, so that no virtual CPU has to. It posts each completion itself, and a
//! busy virtual CPU takes that without an exit.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};

use crate::machine::Machine;

/// It starts at the first sync.
#[derive(Default)]
pub struct Syncer(OnceLock<Option<Thread>>);

impl Syncer {
    pub fn call(&self, machine: &'static Machine) {
        let run = || {
            super::ask_for_short_slices();
            loop {
                make_syncs(machine);
                thread::park();
            }
        };
        let start = || thread::Builder::new().name("sync".into()).spawn(run).ok().map(|it| it.thread().clone());
        self.0.get_or_init(start).as_ref().map_or_else(|| make_syncs(machine), Thread::unpark);
    }
}

fn make_syncs(machine: &Machine) {
    while machine.broker.make_next_sync() {
        machine.idling.interrupts.note_sync();
        // One that is about to sleep looks for completions after it has said so.
        let listener = machine.cpus.get(machine.idling.listener.load(SeqCst) as usize);
        listener.into_iter().chain(&machine.cpus).filter(|cpu| cpu.is_idle()).take(1).for_each(|cpu| cpu.wake());
    }
}

//! The thread that waits for the disk's syncs, so that no virtual CPU has to. It posts each completion itself, and a
//! busy virtual CPU takes that without an exit.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use super::lazy_thread::LazyThread;
use crate::machine::Machine;

#[derive(Default)]
pub struct Syncer(LazyThread);

impl Syncer {
    pub fn call(&self, machine: &'static Machine) {
        let run = || {
            loop {
                make_syncs(machine);
                thread::park();
            }
        };
        if !self.0.wake("sync", run) {
            make_syncs(machine);
        }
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

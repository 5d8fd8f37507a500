//! The thread of `OCCLUM_IO=thread`. While it is awake it runs the broker without a pause, and the enclave makes no
//! exit for I/O.

use std::{io, thread};

use occlum_abi::ring::POLLED;

use super::bell::Bell;
use crate::clock::monotonic;
use crate::machine::Machine;

/// Nanoseconds without work after which it sleeps.
const AWAKE_TIME: u64 = 1_000_000;
/// Nanoseconds for which it leaves news to a virtual CPU that may be looking for it, before it calls one.
const GRACE: u64 = 50_000;

pub fn start(machine: &'static Machine) -> io::Result<()> {
    let Some(bell) = &machine.idling.poller else { return Ok(()) };
    thread::Builder::new().name("io".into()).spawn(move || run(machine, bell)).map(drop)
}

fn run(machine: &'static Machine, bell: &Bell) -> ! {
    let memory = &machine.broker.memory;
    loop {
        memory.set_flag(POLLED, true);
        poll(machine);
        memory.set_flag(POLLED, false);
        // The enclave may have seen the flag after the last look.
        if !machine.has_submissions() {
            bell.wait(machine.broker.fds().chain(machine.frame_fds()), None);
        }
    }
}

fn poll(machine: &'static Machine) {
    let (mut busy_at, mut seen) = (monotonic(), machine.progress());
    // When a virtual CPU is to be called, unless the enclave has taken the news by then.
    let mut call_at = None;
    loop {
        let had_submissions = machine.has_submissions();
        super::hand_over(machine);
        let (now, progress) = (monotonic(), machine.progress());
        let has_moved = std::mem::replace(&mut seen, progress) != progress;
        if had_submissions || has_moved {
            busy_at = now;
        }
        let grace = if machine.cpus.iter().all(|cpu| cpu.is_idle()) { 0 } else { GRACE };
        call_at = call_at.filter(|_| !has_moved).or(Some(now + grace)).filter(|_| machine.has_news());
        if call_at.is_some_and(|time| now >= time) {
            machine.call_a_cpu();
            call_at = Some(now + AWAKE_TIME);
            thread::yield_now();
        } else if now > busy_at + AWAKE_TIME && call_at.is_none() {
            return;
        } else if !had_submissions {
            thread::yield_now();
        }
    }
}

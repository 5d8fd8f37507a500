//! System calls: from the registers at the gate to a handler, and back.
//!
//! A handler is a plain function of the calling [`Task`] and of typed [arguments](Arg). It only decodes and delegates.

mod args;
mod cpu;
#[cfg(test)]
mod docs;
mod table;
pub mod trace;

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use args::flags;
pub use args::{Arg, Hex, InBytes, OutBytes};
use occlum_abi::layout::MAX_CPUS;

use crate::prelude::*;

#[repr(align(128))]
struct Counter(AtomicU64);

static CALLS: [Counter; MAX_CPUS as usize] = [const { Counter(AtomicU64::new(0)) }; MAX_CPUS as usize];

/// How many system calls have been made.
pub fn count() -> u64 {
    CALLS.iter().map(|calls| calls.0.load(Relaxed)).sum()
}

/// Makes the call that the thread's registers describe, and puts its result there. Returns the call's number if a
/// signal interrupted it, so that it can be restarted.
#[inline]
pub fn handle(task: &Task) -> Option<u64> {
    let (number, arguments) = {
        let registers = &task.context.borrow().registers;
        (registers.rax, [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9])
    };
    if cpu::CALLS.contains(&number) {
        cpu::emulate(number, &mut task.context.borrow_mut().registers);
        return None;
    }
    let calls = &CALLS[occlum_platform::cpu::index() as usize].0;
    calls.store(calls.load(Relaxed) + 1, Relaxed);

    let result =
        if trace::is_on() { trace::call(task, number, &arguments) } else { table::call(task, number, &arguments) };
    task.context.borrow_mut().registers.rax = match result {
        Ok(value) => value as u64,
        Err(Error { errno: ERESTARTNOINTR, .. }) => {
            task.repeats_call.set(true);
            number
        }
        Err(error) => u64::from(error.never_restart().errno.0).wrapping_neg(),
    };
    result.is_err_and(|error| error.errno == ERESTARTSYS).then_some(number)
}

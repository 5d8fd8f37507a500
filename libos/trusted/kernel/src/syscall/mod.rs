//! System calls: from the registers at the gate to a handler, and back.
//!
//! A handler is a plain function of the calling [`Task`] and of typed [arguments](crate::arg::Arg). It only decodes and
//! delegates.

mod cpu;
#[cfg(test)]
mod docs;
mod handler;
mod locking;
mod memory;
mod table;
mod time;
mod trace;

use occlum_platform::Trap;

use crate::prelude::*;
use crate::signal::{self, Info, Signal};
use crate::{hostio, instance, process, sched};

/// Runs a thread to its end: runs the SIP, deals with what stopped it, delivers signals, and runs it again.
pub fn run(task: Task) {
    signal::tracer().inspect(|tracer| tracer.announce(&task));
    let mut interrupted_call = None;
    loop {
        if task.signal_is_due() {
            task.deliver_signals(interrupted_call.take());
            if task.thread.must_exit() {
                return task.exit();
            }
        }
        if occlum_platform::cpu::take_interruption() || task.strand().take_missed_tick() {
            task.check_cpu_limit();
            sched::tick(task.strand(), task.ticks_per_turn());
            continue;
        }
        hostio::keep_moving();
        if sched::make_way_for_io(task.strand()) {
            continue;
        }
        sched::release_waiting();

        let mut trap = match task.repeats_call.replace(false) {
            true => Trap::Gate,
            false => task.memory().run(&mut task.context.borrow_mut()),
        };
        interrupted_call = None;
        loop {
            trap = match trap {
                Trap::Gate => break interrupted_call = handle(&task),
                Trap::Interrupted => break,
                Trap::GateWithoutLabel | Trap::UnexplainedFault => break task.die_of(Info::from_kernel(Signal::SEGV)),
                Trap::Exception(exception) => task.handle_exception(exception),
                Trap::Unsettled(stop, missing) => task.settle(stop, missing),
                Trap::String(instruction) => task.run_string(&instruction),
            };
        }
    }
}

/// Makes the call that the thread's registers describe, and puts its result there. Returns the call's number if a
/// signal interrupted it, so that it can be restarted.
#[inline]
fn handle(task: &Task) -> Option<u64> {
    let (number, arguments) = {
        let registers = &task.context.borrow().registers;
        (registers.rax, [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9])
    };
    if cpu::CALLS.contains(&number) {
        cpu::emulate(number, &mut task.context.borrow_mut().registers);
        return None;
    }
    instance::count_system_call();

    let result = if process::trace::is_on() {
        trace::call(task, number, &arguments)
    } else {
        table::call(task, number, &arguments)
    };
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

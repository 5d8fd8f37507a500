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
use crate::shield::{self, Caller, Loops, Stopped};
use crate::signal::{self, Info, Signal};
use crate::{hostio, instance, process, sched};

pub const SHIELD_LOOPS: Loops = Loops { main: run_in_shield, serve };

/// Runs a thread to its end.
pub fn run(task: Task) {
    signal::tracer().inspect(|tracer| tracer.announce(&task));
    run_until_stopped::<false>(&task, None);
    task.exit();
}

fn run_in_shield(mut task: Task) {
    while serve(&task) == Stopped::InServe {
        let Some(refused) = shield::take_seat(task) else { return };
        task = refused;
        task.context.get_mut().registers.rax = encode(EBUSY);
    }
    task.exit();
}

fn serve(task: &Task) -> Stopped {
    run_until_stopped::<true>(task, None)
}

/// The same, for a call that is likely to be brief. The caller's own loop attends to the scheduler and the host.
#[inline(always)]
fn serve_briefly(task: &Task) -> Stopped {
    let trap = (!task.signal_is_due()).then(|| task.memory().run(&mut task.context.borrow_mut()));
    match trap {
        Some(Trap::Gate) if is_serve(task) => Stopped::InServe,
        _ => run_until_stopped::<true>(task, trap),
    }
}

#[inline(always)]
fn is_serve(task: &Task) -> bool {
    task.context.borrow().registers.rax == table::SHIELD_SERVE
}

/// Runs the SIP, deals with what stopped it, delivers signals, and runs it again. It starts with `trap`, if the SIP has
/// run already.
#[inline(never)]
fn run_until_stopped<const IN_SHIELD: bool>(task: &Task, mut trap: Option<Trap>) -> Stopped {
    let (mut interrupted_call, mut caller) = (None, Caller::default());
    loop {
        while let Some(cause) = trap.take() {
            interrupted_call = None;
            match cause {
                Trap::Gate if IN_SHIELD && is_serve(task) => return Stopped::InServe,
                Trap::Gate => interrupted_call = handle::<IN_SHIELD>(task, &mut caller),
                Trap::Interrupted => {}
                Trap::GateWithoutLabel | Trap::UnexplainedFault => task.die_of(Info::from_kernel(Signal::SEGV)),
                Trap::Exception(exception) => trap = Some(task.handle_exception(exception)),
                Trap::Unsettled(stop, missing) => trap = Some(task.settle(stop, missing)),
                Trap::String(instruction) => trap = Some(task.run_string(&instruction)),
            }
        }
        if task.signal_is_due() {
            task.deliver_signals(interrupted_call.take());
            if task.thread.must_exit() {
                return Stopped::MustExit;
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

        trap = Some(match task.repeats_call.replace(false) {
            true => Trap::Gate,
            false => task.memory().run(&mut task.context.borrow_mut()),
        });
    }
}

/// Makes the call that the thread's registers describe, and puts its result there. Returns the call's number if a
/// signal interrupted it, so that it can be restarted.
#[inline]
fn handle<const IN_SHIELD: bool>(task: &Task, caller: &mut Caller) -> Option<u64> {
    let number = task.context.borrow().registers.rax;
    if cpu::CALLS.contains(&number) {
        cpu::emulate(number, &mut task.context.borrow_mut().registers);
        return None;
    }
    instance::count_system_call();
    if !IN_SHIELD && number == table::SHIELD_CALL {
        call_shield(task, caller);
        return None;
    }

    let arguments = arguments(task);
    let make = || {
        if IN_SHIELD {
            table::check_allowed(task.process.shield.unwrap_or_default(), number)?;
        }
        table::call(task, number, &arguments)
    };
    let result = if process::trace::is_on() { trace::call(task, number, &arguments, make) } else { make() };
    task.context.borrow_mut().registers.rax = match result {
        Ok(value) => value as u64,
        Err(Error { errno: ERESTARTNOINTR, .. }) => {
            task.repeats_call.set(true);
            number
        }
        Err(error) => encode(error.never_restart().errno),
    };
    result.is_err_and(|error| error.errno == ERESTARTSYS).then_some(number)
}

/// It has a second result, and is never made again, whichever error the shield chooses.
#[inline(never)]
fn call_shield(task: &Task, caller: &mut Caller) {
    let result = caller.call(task, &arguments(task), serve_briefly);
    if process::trace::is_on() {
        let _ = trace::call(task, table::SHIELD_CALL, &arguments(task), || result.map(|word| word as usize));
    }
    let registers = &mut task.context.borrow_mut().registers;
    (registers.rax, registers.rdx) = result.map_or_else(|error| (encode(error.errno), 0), |word| (0, word));
}

#[inline(always)]
fn arguments(task: &Task) -> [u64; 6] {
    let registers = &task.context.borrow().registers;
    [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9]
}

fn encode(errno: Errno) -> u64 {
    u64::from(errno.0).wrapping_neg()
}

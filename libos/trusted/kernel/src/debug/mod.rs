//! Holding threads for a [debugger](occlum_abi::debug), which only a debug enclave accepts.
//!
//! A debugger sees a SIP through the same checks as a system call does. It can change neither code nor where a thread
//! goes on.

mod agent;

use alloc::collections::BTreeMap;

use occlum_abi::debug::{Debugger, Held, Message, Registers, SignalInfo};
use occlum_abi::{Config, StartError};

use crate::loader::ObjectFile;
use crate::prelude::*;
use crate::process::{Loaded, Thread};
use crate::sched::Strand;
use crate::signal::{self, Info, Signal, SignalSet, Tracer};

/// The `si_code` of the `SIGSTOP` that asks a thread to pause. A SIP can forge it only for itself.
const PAUSE: i32 = i32::MAX;

struct Verdict {
    registers: Option<Registers>,
    deliver: bool,
}

struct Hold {
    loaded: Loaded,
    verdict: SpinLock<Option<Verdict>>,
}

/// The threads that wait for their verdicts.
static HOLDS: SpinLock<BTreeMap<Pid, Arc<Hold>>> = SpinLock::new(BTreeMap::new());
/// Notified when a thread is held or released.
static CHANGED: WaitQueue = WaitQueue::new();
static DEBUGGER: spin::Once<Debugger> = spin::Once::new();
/// Set when the debugger has gone away.
static GONE: spin::Once = spin::Once::new();

pub fn attach(config: &Config, debugger: Option<Debugger>) -> core::result::Result<(), StartError> {
    let Some(debugger) = debugger else { return Ok(()) };
    let refusal = match debugger {
        Debugger::CrashReporter if !config.debuggable => {
            "a production enclave gives no crash report; drop --crash-report"
        }
        Debugger::Interactive if !config.debuggable => {
            "a production enclave admits no debugger; set metadata.debuggable to true and run `occlum build`"
        }
        Debugger::Interactive if config.pool.is_some() => {
            "gdb cannot follow programs with MPX guards; compile them with window guards, or use --crash-report"
        }
        _ => {
            DEBUGGER.call_once(|| debugger);
            if debugger == Debugger::Interactive {
                crate::mm::keep_code_private();
            }
            signal::register_tracer(&HostTracer);
            let started = Strand::spawn(move || agent::serve(debugger));
            return started.map_err(|error| StartError::CannotExecute(error.reason.into()));
        }
    };
    Err(StartError::Refused(refusal.into()))
}

fn attached() -> Option<Debugger> {
    DEBUGGER.get().copied().filter(|_| !GONE.is_completed())
}

/// gdb finds threads by their ids, which name none of a shield's.
fn is_followed(task: &Task) -> bool {
    attached() == Some(Debugger::Interactive) && task.process.shield.is_none()
}

fn pause(thread: &Thread) {
    thread.queue_signal(Info { code: PAUSE, ..Info::from_kernel(Signal::STOP) });
}

struct HostTracer;

impl Tracer for HostTracer {
    fn wants(&self, signal: Signal) -> bool {
        attached().is_some() && SignalSet::DUMP_CORE.contains(signal)
    }

    fn announce(&self, task: &Task) {
        if is_followed(task) {
            pause(&task.thread);
        }
    }

    fn pause_if_asked(&self, task: &Task, info: &Info) -> bool {
        let is_asked =
            info.signal == Signal::STOP && info.code == PAUSE && DEBUGGER.get() == Some(&Debugger::Interactive);
        if is_asked {
            hold(task, None);
        }
        is_asked
    }

    fn withholds(&self, task: &Task, info: &Info) -> bool {
        is_followed(task) && self.wants(info.signal) && !hold(task, Some(info))
    }

    fn report_crash(&self, task: &Task, info: &Info) {
        if attached() == Some(Debugger::CrashReporter) && self.wants(info.signal) {
            hold(task, Some(info));
        }
    }
}

/// Sleeps until the debugger resumes the thread, and returns whether the signal stands. Not even `SIGKILL` ends the
/// wait: while a debugger plants breakpoints in a held thread's code space, that must not pass to another program.
#[cold]
fn hold(task: &Task, info: Option<&Info>) -> bool {
    let Some(loaded) = task.process.loaded() else { return true };
    let message = Message::Held(Box::new(describe(task, &loaded, info)));
    let hold = Arc::new(Hold { loaded, verdict: SpinLock::new(None) });
    HOLDS.lock().insert(task.thread.id(), hold.clone());
    agent::send(&message);
    CHANGED.notify();

    let verdict = CHANGED.wait_uninterruptibly(Deadline::NEVER, || match GONE.get() {
        Some(()) => Some(Verdict { registers: None, deliver: true }),
        None => hold.verdict.lock().take(),
    });
    let Verdict { registers, deliver } = verdict.expect("there is no deadline");
    let own_entry = HOLDS.lock().remove(&task.thread.id());
    drop(own_entry);
    if let Some(registers) = registers {
        set_registers(task, &registers);
    }
    // The caller may be in the middle of a wait, whose notification this has taken.
    task.strand().unpark();
    deliver
}

fn describe(task: &Task, loaded: &Loaded, info: Option<&Info>) -> Held {
    let context = task.context.borrow();
    let mut general = [context.stack_pointer; 16];
    general[..15].copy_from_slice(&context.registers.to_array());
    let [vector, error_code, _] = task.signals.last_exception.get();
    let is_interactive = attached() == Some(Debugger::Interactive);
    Held {
        process: task.process.id,
        thread: task.thread.id(),
        program: loaded.executable.version(),
        path: loaded.executable.path(),
        code_base: is_interactive.then(|| loaded.memory.load_all_code().ok()).flatten().unwrap_or(0),
        pc: context.resume_point.offset(),
        registers: Registers { general, flags: context.flags, extended: context.extended_state().to_vec() },
        signal: info.map(|info| SignalInfo {
            number: info.signal.number(),
            code: info.code,
            detail: info.fields[0],
            vector: vector as u8,
            error_code: error_code as u32,
        }),
    }
}

/// This is no more than a signal handler can do through its frame, and resuming makes the same checks.
fn set_registers(task: &Task, registers: &Registers) {
    let mut context = task.context.borrow_mut();
    let [general @ .., stack_pointer] = registers.general;
    context.registers = occlum_platform::Registers::from_array(general);
    context.stack_pointer = task.memory().domain().pointer(stack_pointer);
    context.flags = registers.flags;
    if let Ok(state) = registers.extended[..].try_into() {
        context.set_extended_state(state);
    }
}

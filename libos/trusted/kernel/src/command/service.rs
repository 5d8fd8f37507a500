//! An enclave that takes [orders](Order) from its host, until one says to stop or its first program ends.
//!
//! One strand carries out the orders, in turn, and each command has another that waits for its end. The host learns of
//! a command only what `occlum run` would tell it.

use alloc::collections::BTreeMap;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use occlum_abi::call::Call;
use occlum_abi::service::{FIRST_COMMAND, LAST_COMMAND, Notice, Order, ProcessSummary, Step};
use occlum_abi::{Config, Outcome, StartError, shared};
use occlum_platform::host;

use super::{Command, EXIT_TIME, PROCESS_ENDED, Program, no_room};
use crate::prelude::*;
use crate::process::{self, Process};
use crate::sched::Strand;
use crate::signal::Signal;
use crate::time::SECOND;

const KILLED: Outcome = Outcome::Killed(linux_raw_sys::general::SIGKILL as u8);

/// Those of whose end the host has not been told.
static COMMANDS: SpinLock<BTreeMap<u64, Arc<Command>>> = SpinLock::new(BTreeMap::new());

static MAY_HAVE_ORDERS: AtomicBool = AtomicBool::new(true);
static ORDERED: WaitQueue = WaitQueue::new();

/// When the programs are to be killed, once the service is stopping.
static KILL_AT: SpinLock<Option<Deadline>> = SpinLock::new(None);
static STOPPING: WaitQueue = WaitQueue::new();
static IS_HOST_BROKEN: AtomicBool = AtomicBool::new(false);

/// Serves until it is told to stop or `program` ends, and returns when no process is left.
pub fn serve(config: &'static Config, program: Option<Program>) -> core::result::Result<Outcome, StartError> {
    let main = program.map(|program| Command::start(FIRST_COMMAND, config, program)).transpose()?;
    if let Some(main) = main.clone() {
        Strand::spawn(move || {
            main.wait();
            stop(0);
        })
        .map_err(no_room)?;
    }
    Strand::spawn(move || take_orders(config)).map_err(no_room)?;
    let kill_at = || *KILL_AT.lock();
    STOPPING.wait_uninterruptibly(Deadline::NEVER, kill_at);

    match &main {
        // As in a container, it ends the others in its own order. The host gains no way to signal them.
        Some(main) if !main.outcome.is_completed() => {
            main.forward(1 << Signal::TERM.number());
            main.forward(1 << Signal::CONT.number());
        }
        Some(_) => {}
        None => [Signal::TERM, Signal::CONT].into_iter().for_each(super::signal_everyone),
    }
    let is_empty = || process::thread_count() == 0 && COMMANDS.lock().is_empty();
    while let Some(deadline) = kill_at().filter(|deadline| !deadline.has_passed() && !is_empty()) {
        // Another order can bring the deadline forward.
        PROCESS_ENDED.wait_uninterruptibly(deadline, || (is_empty() || kill_at() != Some(deadline)).then_some(()));
    }

    let left: Vec<_> = COMMANDS.lock().values().cloned().collect();
    left.iter().for_each(|command| command.abandon());
    super::end_all_processes();
    PROCESS_ENDED.wait_uninterruptibly(Deadline::after(EXIT_TIME), || COMMANDS.lock().is_empty().then_some(()));
    if main.is_none() {
        crate::net::hurry();
    }
    Ok(match (IS_HOST_BROKEN.load(SeqCst), main) {
        (true, _) => Outcome::Failed("the host gave a malformed order".into()),
        (false, Some(main)) => main.wait_until(Deadline::after(EXIT_TIME)).unwrap_or(KILLED),
        (false, None) => Outcome::Exited(0),
    })
}

pub fn check_allowed(config: &Config) -> core::result::Result<(), StartError> {
    const REASON: &str = "this enclave does not let the host start programs side by side; use `occlum run`, or set \
                          \"allow_exec\" to true in Occlum.json and run `occlum build`";
    if config.allow_exec { Ok(()) } else { Err(StartError::Refused(REASON.into())) }
}

/// It does not sleep.
pub(super) fn look_for_orders() {
    MAY_HAVE_ORDERS.store(true, SeqCst);
    ORDERED.notify();
}

pub(super) fn notify(notice: &Notice) {
    let encoded = occlum_abi::encode(notice);
    host::put(0, &encoded);
    // A host that does not listen only keeps its own client waiting.
    let _ = host::call(Call::Service, [Step::Notify as u64, encoded.len() as u64, 0, 0], 0);
}

/// Passes `text` to the client of the command whose session `process` is in, if there is one.
pub fn warn_client(process: &Process, text: &str) {
    let session = process.session().map(|session| session.id);
    let is_its = |command: &&Arc<Command>| Some(command.group) == session || command.first.get() == Some(&process.id);
    let number = COMMANDS.lock().values().find(is_its).map(|command| command.number);
    if let Some(command) = number {
        notify(&Notice::Warning { command, text: text.into() });
    }
}

fn take_orders(config: &'static Config) {
    notify(&Notice::Ready);
    let mut last_command = FIRST_COMMAND;
    loop {
        ORDERED.wait_uninterruptibly(Deadline::NEVER, || MAY_HAVE_ORDERS.swap(false, SeqCst).then_some(()));
        if obey_all(config, &mut last_command).is_none() {
            IS_HOST_BROKEN.store(true, SeqCst);
            return stop(0);
        }
    }
}

/// Carries out the orders that the host has. Gives nothing at one that no honest host would give.
fn obey_all(config: &'static Config, last_command: &mut u64) -> Option<()> {
    let find = |number| COMMANDS.lock().get(&number).cloned();
    loop {
        let length = host::call(Call::Service, [Step::TakeOrder as u64, 0, 0, 0], shared::BUFFER_SIZE as u64).ok()?;
        if length == 0 {
            return Some(());
        }
        let mut bytes = vec![0; length as usize];
        host::get(0, &mut bytes);
        match occlum_abi::decode(&bytes)? {
            Order::Start { command, .. } if command <= *last_command || command > LAST_COMMAND => return None,
            Order::Start { command, args, env, overrides } => {
                *last_command = command;
                let program = check_allowed(config).and_then(|()| Program::check(config, args, &env, overrides));
                if let Err(error) = program.and_then(|program| start(config, command, program)) {
                    notify(&Notice::Ended { command, outcome: Outcome::NotStarted(error) });
                }
            }
            // The command may have ended while these two were on their way.
            Order::Signal { command, events } => find(command).iter().for_each(|command| command.forward(events)),
            Order::Abandon { command } => find(command).iter().for_each(|command| command.abandon()),
            Order::List => notify(&Notice::Processes(config.debuggable.then(list_processes))),
            Order::Stop { grace } => stop(grace),
        }
    }
}

fn start(config: &Config, number: u64, program: Program) -> core::result::Result<(), StartError> {
    if KILL_AT.lock().is_some() {
        return Err(StartError::Refused("the enclave is stopping; run `occlum start` once it has".into()));
    }
    // A command whose output is stuck has no thread left that would count.
    if COMMANDS.lock().len() >= config.max_threads as usize {
        return Err(no_room(EAGAIN.because("it has as many commands as Occlum.json allows threads")));
    }
    let fiber = crate::process::oom::new_fiber(None).map_err(no_room)?;
    let command = Command::start(number, config, program)?;
    COMMANDS.lock().insert(number, command.clone());
    Strand::new().start(fiber, move || {
        let outcome = command.wait();
        notify(&Notice::Ended { command: number, outcome });
        // Processes that were waiting for the terminal now find that it is not coming back.
        command.note_continued();
        command.release();
        COMMANDS.lock().remove(&number);
        PROCESS_ENDED.notify();
    });
    Ok(())
}

fn stop(grace: u32) {
    let deadline = Deadline::after(u64::from(grace) * SECOND);
    let mut kill_at = KILL_AT.lock();
    *kill_at = Some(kill_at.map_or(deadline, |earlier| earlier.min(deadline)));
    drop(kill_at);
    STOPPING.notify();
    PROCESS_ENDED.notify();
}

fn list_processes() -> Vec<ProcessSummary> {
    let summary = |process: &Arc<Process>| {
        let name = *process.threads().first()?.name.lock();
        Some(ProcessSummary { id: process.id, parent: process.parent_id(), name })
    };
    process::all().iter().filter(|process| process.id != process::INIT).filter_map(summary).collect()
}

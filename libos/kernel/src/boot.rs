//! A run from start to end: mount, start the first program, wait for it, end the others, and commit.

use alloc::string::ToString;
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};

use linux_raw_sys::general::AT_FDCWD;
use occlum_abi::call::Call;
use occlum_abi::{Config, Launch, Outcome, Report, StartError, shared};
use occlum_platform::{host, pages};
use spin::Once;

use crate::loader::stack::Strings;
use crate::prelude::*;
use crate::process::{self, ExitStatus, Process, Recipients};
use crate::signal::{Info, Signal};
use crate::vfs::Executable;
use crate::{identity, loader, sched, syscall, time, tty, vfs};

/// How long killed processes get to exit. Only one that is stuck in the host takes more than a moment.
const EXIT_TIME: u64 = 5 * time::SECOND;

static FIRST: AtomicI32 = AtomicI32::new(0);
static OUTCOME: Once<Outcome> = Once::new();
static PROCESS_ENDED: WaitQueue = WaitQueue::new();

/// What every virtual CPU runs.
pub fn main() -> ! {
    static CONFIG: Once<Config> = Once::new();
    let config =
        CONFIG.call_once(|| occlum_abi::decode(occlum_platform::config()).expect("the configuration is malformed"));
    let cpus = host::read_word(shared::CPUS).check(|count| (1..=config.cpus.into()).contains(count));
    sched::run(cpus.expect("the host gave an impossible number of virtual CPUs") as u32, || {
        let outcome = run(config).unwrap_or_else(Outcome::NotStarted);
        let (system_calls, peak_memory) = if config.debuggable { (syscall::count(), pages::peak()) } else { (0, 0) };
        host::finish(&occlum_abi::encode(&Report { outcome, system_calls, peak_memory }))
    })
}

fn read_launch() -> Option<Launch> {
    let mut bytes = vec![0; host::call(Call::Launch, [0; 4], shared::BUFFER_SIZE as u64).ok()? as usize];
    host::get(0, &mut bytes);
    occlum_abi::decode(&bytes)
}

fn run(config: &'static Config) -> core::result::Result<Outcome, StartError> {
    let mut launch =
        read_launch().ok_or_else(|| StartError::CannotExecute("the host's request is malformed".into()))?;
    pages::set_limit(memory_limit(config));
    process::set_max_threads(config.max_threads);
    loader::set_verifier_key(config.verifier_key);
    if !identity::matches(config) {
        return Err(StartError::Refused("the enclave's signature does not match its configuration".into()));
    }
    if config.pool.is_some() && !occlum_platform::mpx::is_enforced() {
        return Err(StartError::Refused(
            "this CPU does not trap on a failed bound check, so MPX guards would confine nothing; use a CPU or a QEMU \
             that has MPX, or compile the programs with window guards"
                .into(),
        ));
    }
    if launch.trace && !config.debuggable {
        return Err(StartError::Refused("a production enclave gives no trace; drop --trace".into()));
    }
    if launch.trace {
        syscall::trace::turn_on();
    }
    if !launch.args.first().is_some_and(|path| is_entry_point(config, path)) {
        return Err(StartError::NotAnEntryPoint);
    }
    identity::await_owner_key(config, &mut launch).map_err(|error| StartError::Refused(error.reason.into()))?;
    vfs::mount_all(config, &launch).map_err(StartError::Storage)?;

    let prepare = move |task: &Task| {
        FIRST.store(task.process.id, Relaxed);
        let started = start_program(task, config, &launch);
        started.map_err(|error| OUTCOME.call_once(|| Outcome::NotStarted(error))).is_ok()
    };
    process::clone::start_first(config.stack_size, prepare).map_err(cannot_execute)?;
    let outcome = PROCESS_ENDED.wait_uninterruptibly(Deadline::NEVER, || OUTCOME.get()).expect("there is no deadline");

    end_other_processes();
    crate::net::finish_sending();
    Ok(match vfs::shutdown() {
        Ok(()) => tty::finish_output(outcome.clone()),
        Err(error) => Outcome::Failed(alloc::format!("the volume's last changes could not be saved: {}", error.reason)),
    })
}

fn memory_limit(config: &Config) -> u64 {
    match config.pool {
        // This heap cannot grow, so half is left for fragments and for the allocations that are too small to ask.
        Some(pool) => config.memory_limit.unwrap_or(u64::MAX).min(pool.heap_size / 2),
        // A host that lies about its memory only makes the instance run out sooner or later than it need.
        None => config.memory_limit.unwrap_or(host::read_word(shared::MEMORY).hint() / 4 * 3),
    }
}

/// The path is judged as text, so it must not be able to climb out of the directory that it starts with.
fn is_entry_point(config: &Config, path: &[u8]) -> bool {
    fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
    }
    let is_under = |entry: &alloc::string::String| {
        let mut rest = names(path);
        names(entry.as_bytes()).all(|name| rest.next() == Some(name))
    };
    path.starts_with(b"/")
        && !path.contains(&0)
        && names(path).all(|name| name != b"..")
        && config.entry_points.iter().any(is_under)
}

/// The configuration's variables, but for those that the host may set and has, and then the host's.
fn environment(config: &Config, launch: &Launch) -> Strings {
    fn name(variable: &[u8]) -> Option<&[u8]> {
        variable.iter().position(|&byte| byte == b'=').map(|end| &variable[..end])
    }
    let from_host =
        |wanted: &alloc::string::String| launch.env.iter().find(|variable| name(variable) == Some(wanted.as_bytes()));
    let from_host: Vec<&[u8]> = config.untrusted_env.iter().filter_map(from_host).map(Vec::as_slice).collect();
    let fixed = config.env.iter().map(|variable| variable.as_bytes());
    fixed
        .filter(|variable| !from_host.iter().any(|other| name(other) == name(variable)))
        .chain(from_host.iter().copied())
        .collect()
}

fn cannot_execute(error: Error) -> StartError {
    StartError::CannotExecute(error.reason.to_string())
}

fn start_program(task: &Task, config: &Config, launch: &Launch) -> core::result::Result<(), StartError> {
    tty::attach_stdio(task).map_err(cannot_execute)?;
    let path = &launch.args[0];
    let file = Executable::open(task, AT_FDCWD, path, 0).map_err(|error| match error.errno {
        ENOENT | ENOTDIR => StartError::NoSuchProgram,
        _ => cannot_execute(error),
    })?;
    let args = launch.args.iter().map(Vec::as_slice).collect();
    task.exec(file, path, args, &environment(config, launch)).map_err(|error| match error.errno {
        EACCES => StartError::Unverified(error.reason.to_string()),
        ENOENT => StartError::CannotExecute("the interpreter that its #! line names does not exist".into()),
        _ => cannot_execute(error),
    })
}

/// Their exits write back their shared mappings, which the last commit should include.
fn end_other_processes() {
    // This fails only if there are none.
    let _ =
        process::signal_all(Recipients::AllBut(process::INIT), Some(Info::from_kernel(Signal::KILL)), |_, _| Ok(()));
    PROCESS_ENDED.wait_uninterruptibly(Deadline::after(EXIT_TIME), || (process::thread_count() == 0).then_some(()));
}

/// The process that `occlum run` started, while it lives.
pub fn first_process() -> Option<Arc<Process>> {
    process::find(FIRST.load(Relaxed)).ok()
}

pub fn is_first(process: &Process) -> bool {
    process.id == FIRST.load(Relaxed)
}

pub fn process_ended(process: &Process, status: ExitStatus) {
    if is_first(process) {
        OUTCOME.call_once(|| match status {
            ExitStatus::Exited(code) => Outcome::Exited(code),
            ExitStatus::Killed(signal) => Outcome::Killed(signal.number() as u8),
        });
    }
    if OUTCOME.is_completed() {
        PROCESS_ENDED.notify();
    }
}

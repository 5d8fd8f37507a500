//! A command is a program that the host has asked for: the one of `occlum run`, or one of a [service]'s.
//!
//! Its first process is a child of init, in a group and a session of its own that stand for the host's process. Every
//! command passes the same [policy].

mod policy;
pub mod service;
mod signals;

use alloc::string::ToString;

use linux_raw_sys::general::AT_FDCWD;
use occlum_abi::service::FIRST_COMMAND;
use occlum_abi::{Config, Outcome, StartError};
pub use policy::Program;
pub use signals::host_events;
use spin::Once;

use crate::prelude::*;
use crate::process::{self, ExitStatus, PROCESS_ENDED, Process, Recipients, Supervisor};
use crate::signal::{Info, Signal};
use crate::vfs::Executable;
use crate::{syscall, time, tty};

/// How long killed processes get to exit. Only one that is stuck in the host takes more than a moment.
const EXIT_TIME: u64 = 5 * time::SECOND;

pub struct Command {
    /// The host's.
    pub number: u64,
    /// Also the session's id.
    group: Pid,
    first: Once<Pid>,
    outcome: Once<Outcome>,
    ended: WaitQueue,
    relay: signals::Relay,
    streams: tty::Streams,
}

impl Command {
    /// Makes the first process, which goes on to load the program.
    pub fn start(number: u64, config: &Config, program: Program) -> core::result::Result<Arc<Self>, StartError> {
        let group = process::hold_group().map_err(no_room)?;
        let (first, outcome, ended, relay, streams) = Default::default();
        let command = Arc::new(Self { number, group, first, outcome, ended, relay, streams });

        let own = command.clone();
        let prepare = move |task: &Task| {
            own.first.call_once(|| task.process.id);
            task.process.supervisor.call_once(|| own.clone());
            own.load(task, &program).map_err(|error| own.outcome.call_once(|| Outcome::NotStarted(error))).is_ok()
        };
        let started = process::clone::start_first(group, config.stack_size, syscall::run, prepare);
        let first = started.inspect_err(|_| process::release_group(group)).map_err(no_room)?;
        command.first.call_once(|| first.id);
        Ok(command)
    }

    fn load(self: &Arc<Self>, task: &Task, program: &Program) -> core::result::Result<(), StartError> {
        program.assume_user(task);
        program.enter_directory(task)?;
        self.streams.attach(task, self.number, self.clone()).map_err(no_room)?;
        if self.is_the_run() {
            signals::start_forwarding(self);
        }
        let path = program.path();
        let file = Executable::open(task, AT_FDCWD, path, 0).map_err(|error| match error.errno {
            ENOENT | ENOTDIR => StartError::NoSuchProgram,
            _ => cannot_execute(error),
        })?;
        // Whatever the host writes there would run, if it began with the #! line of a shell.
        if file.is_on_host() && !program.may_lie_on_host {
            return Err(StartError::Refused(
                "a production enclave starts no program from a hostfs mount; put it in image/".into(),
            ));
        }
        task.exec(file, path, program.args(), program.env()).map_err(|error| match error.errno {
            EACCES => StartError::Unverified(error.reason.to_string()),
            ENOENT => StartError::CannotExecute("the interpreter that its #! line names does not exist".into()),
            _ => cannot_execute(error),
        })
    }

    /// Whether the instance ends when this command does.
    pub fn is_the_run(&self) -> bool {
        self.number == FIRST_COMMAND
    }

    /// The first process, while it lives.
    fn first(&self) -> Option<Arc<Process>> {
        self.first.get().filter(|_| !self.outcome.is_completed()).and_then(|&id| process::find(id).ok())
    }

    pub fn wait(&self) -> Outcome {
        self.wait_until(Deadline::NEVER).expect("there is no deadline")
    }

    fn wait_until(&self, deadline: Deadline) -> Option<Outcome> {
        self.ended.wait_uninterruptibly(deadline, || self.outcome.get().cloned())
    }

    /// Lets go of what tied a command that has ended to its client. What is left of its processes runs on.
    fn release(&self) {
        let terminal = process::session_of_group(self.group).and_then(|session| session.terminal.lock().take());
        drop(terminal);
        self.streams.release();
        process::release_group(self.group);
    }
}

fn cannot_execute(error: Error) -> StartError {
    StartError::CannotExecute(error.reason.to_string())
}

pub fn no_room(error: Error) -> StartError {
    StartError::Refused(alloc::format!("the enclave cannot start the program: {}", error.reason))
}

impl Supervisor for Command {
    fn ends_instance(&self) -> bool {
        self.is_the_run()
    }

    fn process_stopped(self: Arc<Self>, signal: Signal) {
        self.first_process_stopped(signal);
    }

    fn process_ended(&self, status: ExitStatus) {
        self.outcome.call_once(|| match status {
            ExitStatus::Exited(code) => Outcome::Exited(code),
            ExitStatus::Killed(signal) => Outcome::Killed(signal.number() as u8),
        });
        self.ended.notify();
    }
}

fn signal_everyone(signal: Signal) {
    // This fails only if there are none.
    let _ = process::signal_all(Recipients::AllBut(process::INIT), Some(Info::from_kernel(signal)), |_, _| Ok(()));
}

/// Their exits write back their shared mappings, which the last commit should include.
pub fn end_all_processes() {
    signal_everyone(Signal::KILL);
    process::hidden::end_all();
    PROCESS_ENDED.wait_uninterruptibly(Deadline::after(EXIT_TIME), || (process::thread_count() == 0).then_some(()));
}

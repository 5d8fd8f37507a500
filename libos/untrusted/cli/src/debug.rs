//! `occlum gdb` and `occlum run --crash-report`. Both are a run with `occlum-debug` beside it, which does the work.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use occlum_abi::Outcome;
use occlum_abi::debug::Debugger;
use occlum_host::debug::Attached;

use crate::files::PathContext;
use crate::installation;
use crate::instance::Instance;
use crate::run::{self, Host};

const SIGKILL: u8 = 9;
/// gdb's options whose value is the next word.
const WITH_VALUE: [&str; 16] = [
    "ex",
    "eval-command",
    "iex",
    "init-eval-command",
    "x",
    "command",
    "ix",
    "init-command",
    "d",
    "directory",
    "cd",
    "i",
    "interpreter",
    "D",
    "data-directory",
    "l",
];

#[derive(clap::Args)]
#[command(
    override_usage = "occlum gdb [OPTIONS] [GDB OPTION]... <PROGRAM> [ARGUMENT]...",
    after_help = "\
gdb starts with the program stopped before its first instruction. Compile it with -g. Forked children, and all other
SIPs that run the same program, appear as threads. The exit status is the program's, or gdb's if gdb ends the program.

Examples:
  occlum gdb /bin/hello world
  occlum gdb -batch -ex 'break parse' -ex continue -ex backtrace -ex 'info locals' /bin/app input.txt
  occlum gdb --program /bin/worker /bin/sh -c 'worker < jobs'"
)]
pub struct Options {
    #[command(flatten)]
    enclave: run::EnclaveOptions,

    /// Debug this program instead of the first one, from when some SIP starts it
    #[arg(long, value_name = "PATH")]
    program: Option<OsString>,

    /// Any options for gdb, such as -ex and -batch; then the program's path in the enclave, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

/// A debugger that is yet to be started.
pub struct Wanted {
    pub kind: Debugger,
    arguments: Vec<OsString>,
}

impl Wanted {
    pub const CRASH_REPORTER: Self = Self { kind: Debugger::CrashReporter, arguments: Vec::new() };

    pub fn start(self) -> Result<Started> {
        let tool = installation::this_program()?.with_file_name("occlum-debug");
        let mut command = Command::new(&tool);
        command.args(self.arguments);
        Ok(Started { kind: self.kind, process: Attached::start(self.kind, command).cannot("run", &tool)? })
    }
}

pub struct Started {
    kind: Debugger,
    process: Attached,
}

impl Started {
    /// Waits for the debugger. Returns its status if that stands for the run, because it has ended the program.
    pub fn finish(self, outcome: &Outcome) -> Result<Option<ExitCode>> {
        let status = self.process.finish(outcome)?;
        let has_ended_it = self.kind == Debugger::Interactive && *outcome == Outcome::Killed(SIGKILL);
        Ok(has_ended_it.then(|| status.code().map_or(run::OWN_FAILURE, |code| code as u8).into()))
    }
}

pub fn gdb(instance: &Instance, options: Options, host: Host) -> Result<ExitCode> {
    let (gdb_options, command) = split(options.words);
    if command.is_empty() {
        bail!("there is no program after gdb's options; give its path in the enclave, such as /bin/hello");
    }
    let arguments = [options.program.unwrap_or_default()].into_iter().chain(gdb_options).collect();
    let debugger = Wanted { kind: Debugger::Interactive, arguments };
    run::run_with(instance, &run::Options::plain(options.enclave, command), Some(debugger), host)
}

/// gdb's options, and the command after them. `--` or gdb's own `--args` may stand between the two.
fn split(words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let (mut words, mut options) = (words.into_iter().peekable(), Vec::new());
    while let Some(option) = words.next_if(|word| word.as_encoded_bytes().starts_with(b"-")) {
        let name = option.to_string_lossy().trim_start_matches('-').to_owned();
        if matches!(&*name, "" | "args") {
            break;
        }
        options.push(option);
        if WITH_VALUE.contains(&&*name) {
            options.extend(words.next());
        }
    }
    (options, words.collect())
}

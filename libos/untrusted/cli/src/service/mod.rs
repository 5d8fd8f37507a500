//! `occlum start`, `exec`, `status` and `stop`: an enclave that stays up and takes commands.

mod start;
mod status;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use occlum_abi::{Outcome, StartError};
use occlum_host::service::{Client, DEFAULT_GRACE, Directory, Invocation, Phase, is_absent};

use crate::instance::Instance;
use crate::run::{self, Host};
use crate::{overrides, signature};

const RESTART: &str = "`occlum stop && occlum start`";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start an enclave that stays up in the background, for `occlum exec`
    #[command(after_help = "\
Returns when the enclave is ready. Its messages go to run/service.log.

Examples:
  occlum start && occlum exec /bin/hello
  occlum start --image-key ~/app.key
  occlum start --foreground          # under systemd, or in a container")]
    Start(start::Options),

    /// Run a program in the enclave of `occlum start` or `occlum run --service`, beside any others
    #[command(after_help = "\
Streams, signals and the exit status are as for `occlum run`.

Examples:
  occlum exec /bin/hello world
  occlum exec /bin/sh -c 'server > /tmp/log 2>&1 &'
  occlum exec --user postgres -e PGDATABASE=shop /usr/bin/psql")]
    Exec {
        #[command(flatten)]
        overrides: overrides::Options,

        /// The program's path in the enclave, such as /bin/hello, and its arguments
        #[arg(required = true, trailing_var_arg = true, value_names = ["PROGRAM", "ARGUMENT"], num_args = 1..)]
        command: Vec<OsString>,
    },

    /// Say whether the enclave is up, and what it runs
    #[command(after_help = "\
The exit status is 0 if it takes commands, 3 if it is not running, and 4 while it starts or stops.

Examples:
  occlum status > /dev/null || occlum start
  occlum status --json | jq .state")]
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    /// End the enclave's programs, save the volume, and wait until the enclave is gone
    #[command(after_help = "Examples:\n  occlum stop\n  occlum stop --time 60")]
    Stop {
        /// How long programs have between SIGTERM and SIGKILL
        #[arg(short, long, value_name = "SECONDS", default_value_t = DEFAULT_GRACE)]
        time: u32,
    },
}

impl Command {
    pub fn execute(&self, instance: &Instance, host: Host) -> Result<ExitCode> {
        match self {
            Self::Start(options) => start::start(instance, options, host),
            Self::Exec { overrides, command } => exec(instance, overrides, command),
            Self::Status { json } => status::status(instance, *json),
            Self::Stop { time } => stop(instance, *time).map(|()| ExitCode::SUCCESS),
        }
    }
}

fn directory(instance: &Instance) -> PathBuf {
    instance.state_directory().join("service")
}

/// The right to be the instance's server. Dropping it removes the socket.
pub struct Socket(ManuallyDrop<Directory>);

impl Socket {
    /// The lock lasts as long as the volume's, until the process exits.
    fn new(directory: Directory) -> Self {
        Self(ManuallyDrop::new(directory))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.0.remove_socket();
    }
}

/// Becomes the server, or fails if there is one.
pub fn listen_alone(instance: &Instance) -> Result<(Socket, UnixListener)> {
    let directory = Directory::create(&directory(instance)).map_err(|error| cannot_reach(instance, error))?;
    let listener = directory.listen().map_err(|error| cannot_reach(instance, error))?;
    let listener = listener.context("the enclave is already running; use `occlum exec`, or run `occlum stop` first")?;
    Ok((Socket::new(directory), listener))
}

fn cannot_reach(instance: &Instance, error: io::Error) -> anyhow::Error {
    let directory = instance.shown(&directory(instance));
    match error.kind() {
        ErrorKind::PermissionDenied => {
            anyhow!("{directory} is not this user's; use the enclave as the user who owns the instance and started it")
        }
        _ => anyhow!(error).context(format!("cannot use the enclave in {directory}")),
    }
}

/// Gives nothing if no enclave is up.
fn connect(instance: &Instance) -> Result<Option<Client>> {
    match Directory::open(&directory(instance)).and_then(|directory| Client::connect(&directory)) {
        Ok(client) => Ok(Some(client)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(cannot_reach(instance, error)),
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

/// Explains an error of a connection that was working.
fn lost(instance: &Instance, error: io::Error) -> anyhow::Error {
    let log = instance.shown(&instance.service_log_file());
    match is_hang_up(&error) {
        true => anyhow!("the enclave's process has ended; see {log}, and run `occlum start`"),
        false => cannot_reach(instance, error),
    }
}

fn runs_earlier_build(instance: &Instance, client: &Client) -> bool {
    signature::read(instance).is_ok_and(|built| built.is_some_and(|it| it.enclavehash != client.welcome.measurement))
}

fn warn_of_earlier_build(instance: &Instance, client: &Client) {
    if runs_earlier_build(instance, client) {
        eprintln!("occlum: note: the running enclave is of an earlier build; {RESTART} loads the new one");
    }
}

/// For the end of a build.
pub fn warn_if_outdated(instance: &Instance) {
    if let Ok(Some(client)) = connect(instance) {
        warn_of_earlier_build(instance, &client);
    }
}

fn exec(instance: &Instance, overrides: &overrides::Options, command: &[OsString]) -> Result<ExitCode> {
    let client = connect(instance)?.context("the enclave is not running; run `occlum start` first")?;
    if client.welcome.phase == Phase::Starting {
        bail!("the enclave is not ready yet; wait until `occlum start` returns");
    }
    warn_of_earlier_build(instance, &client);
    let outcome = client.exec(Invocation {
        args: run::to_bytes(command),
        env: run::untrusted_env(&client.welcome.untrusted_env),
        overrides: overrides.resolve(instance, client.welcome.users.as_deref())?,
    });
    run::conclude(instance, command, outcome.map_err(|error| lost(instance, error))?)
}

fn stop(instance: &Instance, grace: u32) -> Result<()> {
    let Some(client) = connect(instance)? else {
        eprintln!("The enclave is not running");
        return Ok(());
    };
    let is_slow = || eprintln!("occlum: waiting for programs to end; those left after {grace} s are killed");
    match client.stop(grace, is_slow) {
        Ok(Outcome::NotStarted(_)) => {}
        Ok(outcome) => check_end(outcome)?,
        // An earlier stop has ended it meanwhile, and was told how that went.
        Err(error) if is_hang_up(&error) && client.welcome.phase == Phase::Stopping => {}
        Err(error) => return Err(lost(instance, error)),
    }
    eprintln!("The enclave has stopped");
    Ok(())
}

/// Fails unless the enclave has ended because it was told to.
fn check_end(outcome: Outcome) -> Result<()> {
    match outcome {
        Outcome::Exited(_) | Outcome::Killed(_) => Ok(()),
        Outcome::Failed(reason) => bail!("the LibOS stopped: {reason}"),
        Outcome::NotStarted(StartError::Storage(reason) | StartError::Refused(reason)) => bail!(reason),
        other => bail!("the enclave ended unexpectedly: {other:?}"),
    }
}

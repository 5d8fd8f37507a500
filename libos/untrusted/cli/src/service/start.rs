//! `occlum start`. The command runs itself again as the server, and returns when that says that it is ready.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use occlum_host::service::{Client, Directory, Phase, Service};

use super::{RESTART, Socket, cannot_reach};
use crate::built::Built;
use crate::files::PathContext;
use crate::instance::{Instance, STATE_VARIABLE};
use crate::run::{self, EnclaveOptions, Host};
use crate::{installation, qemu};

/// How often, and for how long in silence, a start looks whether another has finished.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
const SILENT_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    enclave: EnclaveOptions,

    /// Stay in the foreground and log to standard error; SIGTERM or Ctrl-C stops the enclave
    #[arg(long)]
    foreground: bool,

    /// This is the server that another `occlum start` waits for, and that has entered the directory of -C
    #[arg(long, hide = true)]
    detach_when_ready: bool,
}

pub fn start(instance: &Instance, options: &Options, host: Host) -> Result<ExitCode> {
    match options.foreground || options.detach_when_ready {
        true => serve(instance, options, host).map(|()| ExitCode::SUCCESS),
        false => spawn_server(instance),
    }
}

/// This process's arguments from `start` on. Before that there can only be -C and --state-dir.
fn own_arguments() -> impl Iterator<Item = OsString> {
    let mut arguments = env::args_os().skip(1).peekable();
    while let Some(option) = arguments.next_if(|argument| argument != "start") {
        if option == "-C" || option == "--state-dir" {
            arguments.next();
        }
    }
    arguments
}

/// The server has this process's standard input and error until it is ready, and reports its own failures there.
fn spawn_server(instance: &Instance) -> Result<ExitCode> {
    let program = installation::this_program()?;
    let mut command = Command::new(&program);
    command.arg("start").arg("--detach-when-ready").args(own_arguments().skip(1)).stdout(Stdio::piped());
    command.env(STATE_VARIABLE, instance.state_directory());
    let mut server = command.spawn().cannot("run", &program)?;
    let mut line = String::new();
    BufReader::new(server.stdout.take().expect("it is a pipe")).read_line(&mut line)?;
    if line == "ready\n" {
        let log = instance.shown(&instance.service_log_file());
        eprintln!("The enclave is running, in process {}; its log is {log}", server.id());
        return Ok(ExitCode::SUCCESS);
    }
    let status = server.wait()?;
    let code = status.code().with_context(|| format!("the enclave's process died before it was ready ({status})"))?;
    Ok(ExitCode::from(code as u8))
}

fn serve(instance: &Instance, options: &Options, host: Host) -> Result<()> {
    let built = options.enclave.open(instance)?;
    qemu::start_if_needed(&built.config)?;
    let directory = Directory::create(&super::directory(instance)).map_err(|error| cannot_reach(instance, error))?;
    let listener = match take_turn(instance, &directory)? {
        Turn::Ours(listener) => listener,
        Turn::Taken(client) => return accept_running(instance, options, &built, &client),
    };
    let _socket = Socket::new(directory);
    run_enclave(instance, options, built, listener, host)
}

fn run_enclave(instance: &Instance, options: &Options, built: Built, listener: UnixListener, host: Host) -> Result<()> {
    let mut run = run::prepare(instance, built, &options.enclave)?;
    let path = instance.service_log_file();
    let open_log = || File::options().append(true).create(true).mode(0o600).open(&path).cannot("write", &path);
    run.service = Some(Service { listener, log: (!options.foreground).then(open_log).transpose()? });
    run.launch.is_service = true;
    super::check_end(host(run).context("cannot run the enclave")?.report.outcome)
}

enum Turn {
    Ours(UnixListener),
    /// By an enclave that is ready.
    Taken(Client),
}

/// Waits while another enclave is starting or stopping.
fn take_turn(instance: &Instance, directory: &Directory) -> Result<Turn> {
    let mut announce_at = Some(Instant::now() + SILENT_TIME);
    loop {
        if let Some(listener) = directory.listen().map_err(|error| cannot_reach(instance, error))? {
            return Ok(Turn::Ours(listener));
        }
        if let Some(client) = super::connect(instance)?.filter(|client| client.welcome.phase == Phase::Running) {
            return Ok(Turn::Taken(client));
        }
        if announce_at.take_if(|time| *time <= Instant::now()).is_some() {
            eprintln!("occlum: waiting for an enclave that is starting or stopping in this instance");
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

/// Succeeds only if the enclave that runs is all that this command has asked for.
fn accept_running(instance: &Instance, options: &Options, built: &Built, client: &Client) -> Result<()> {
    let running = format!("the enclave is already running, in process {}", client.server);
    if super::runs_earlier_build(instance, client) {
        bail!("{running}, but is of an earlier build; run {RESTART}");
    }
    if options.foreground || options.enclave.asks_for_more_than_a_key() {
        bail!("{running}, so these options would have no effect; run `occlum stop` first");
    }
    if let Some(file) = &options.enclave.image_key {
        built.key(instance, Some(file))?;
    }
    eprintln!("The enclave is already running, in process {}", client.server);
    Ok(())
}

//! `occlum run`: starts the enclave, and ends as the first program ends.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, bail};
use occlum_abi::{Config, Launch, MAX_RESOLV_CONF, MountKind, Outcome, StartError};
use occlum_host::service::Service;
use occlum_host::{Finished, Run, SimulatedCpu, xdp};

use crate::built::Built;
use crate::debug::Wanted;
use crate::files::PathContext;
use crate::instance::{IMAGE_DIRECTORY, Instance, SETTINGS_FILE};
use crate::keys::SIMULATED_CPU_KEY;
use crate::manifest::{Digest, shown_path};
use crate::text::{nearest, quoted};
use crate::{installation, overrides, package, qemu, service, untrusted};

// The statuses that `env` and shells use for the same failures.
pub const OWN_FAILURE: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What runs an enclave. Only the tests' own build of the command has any but [`occlum_host::run`].
pub type Host = fn(Run) -> io::Result<Finished>;

/// What `occlum run` and `occlum start` share.
#[derive(clap::Args)]
pub struct EnclaveOptions {
    /// The key that the instance was built with [default: keys/image.key]
    #[arg(long, value_name = "FILE")]
    pub image_key: Option<PathBuf>,

    /// Listen here until the owner sends the key with `occlum provision`, so that this machine never has it
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "image_key")]
    await_key: Option<String>,

    /// Refuse to start unless the volume has this root digest, which shows that it was not rolled back
    #[arg(long, value_name = "DIGEST", value_parser = parse_digest)]
    volume_root: Option<Digest>,

    /// Move UDP over this interface through AF_XDP, past the host's network stack and its firewall
    #[arg(long, value_name = "IFACE[:QUEUES]")]
    xdp: Option<xdp::Wish>,

    /// Print every system call to standard error; a production enclave refuses
    #[arg(long)]
    trace: bool,

    #[command(flatten)]
    grants: untrusted::Options,
}

impl EnclaveOptions {
    pub fn asks_for_more_than_a_key(&self) -> bool {
        self.await_key.is_some()
            || self.volume_root.is_some()
            || self.xdp.is_some()
            || self.trace
            || self.grants.untrusted
    }

    /// Opens the build of an instance that is about to run.
    pub fn open(&self, instance: &Instance) -> Result<Built> {
        self.grants.check_links(instance)?;
        let mut built = Built::open(instance)?;
        if self.grants.untrusted {
            // They are paths on this host, of someone else's choice.
            built.key_files.clear();
        }
        Ok(built)
    }
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    enclave: EnclaveOptions,

    #[command(flatten)]
    overrides: overrides::Options,

    /// Answer `occlum exec`, `status` and `stop` while the program runs
    #[arg(long)]
    service: bool,

    /// Print the reason and a backtrace to standard error for each SIP that crashes; a production enclave refuses
    #[arg(long)]
    crash_report: bool,

    /// At the end, print the counts of system calls and enclave exits, and the peak memory, to standard error
    #[arg(long)]
    stats: bool,

    /// The program's path in the enclave, such as /bin/hello, and its arguments [default: the command of Occlum.json]
    #[arg(trailing_var_arg = true, value_names = ["PROGRAM", "ARGUMENT"], num_args = 1..)]
    command: Vec<OsString>,
}

impl Options {
    pub fn plain(enclave: EnclaveOptions, command: Vec<OsString>) -> Self {
        Self { enclave, overrides: Default::default(), service: false, crash_report: false, stats: false, command }
    }
}

pub fn parse_digest(text: &str) -> Result<Digest, &'static str> {
    let mut digest = Digest::default();
    hex::decode_to_slice(text.trim(), &mut digest).map_err(|_| "expected 64 hexadecimal digits")?;
    Ok(digest)
}

pub fn run(instance: &Instance, options: &Options, host: Host) -> Result<ExitCode> {
    run_with(instance, options, options.crash_report.then_some(Wanted::CRASH_REPORTER), host)
}

pub fn run_with(instance: &Instance, options: &Options, debugger: Option<Wanted>, host: Host) -> Result<ExitCode> {
    let is_untrusted = options.enclave.grants.untrusted;
    if is_untrusted && debugger.is_some() {
        bail!("a debugger would work for the instance outside the sandbox; drop --untrusted, or do not debug it");
    }
    let built = options.enclave.open(instance)?;
    let command = match (&options.command[..], &built.config.command) {
        ([], Some(command)) => command.args.iter().map(Into::into).collect(),
        ([], None) => bail!("{SETTINGS_FILE} has no \"command\"; name a program, as in `occlum run /bin/hello`"),
        (given, _) => given.to_vec(),
    };
    qemu::start_if_needed(&built.config)?;
    let debuggable = built.config.debuggable;
    let overrides = options.overrides.resolve(instance, built.config.users.as_deref())?;
    let (socket, listener) = options.service.then(|| service::listen_alone(instance)).transpose()?.unzip();
    let mut run = prepare(instance, built, &options.enclave)?;
    run.service = listener.map(|listener| Service { listener, log: None });
    run.launch.is_service = options.service;
    run.launch.overrides = overrides;
    run.launch.args = to_bytes(&command);
    run.launch.env = if is_untrusted { Vec::new() } else { untrusted_env(&run.config.untrusted_env) };
    run.launch.reports_network = options.stats;
    run.launch.debugger = debugger.as_ref().map(|debugger| debugger.kind);
    let debugger = debugger.map(Wanted::start).transpose()?;
    let finished = host(run).context("cannot run the enclave")?;
    drop(socket);
    if let Some(debugger) = debugger
        && let Some(status) = debugger.finish(&finished.report.outcome)?
    {
        return Ok(status);
    }
    if options.stats {
        print_stats(&finished, debuggable);
    }
    conclude(instance, &command, finished.report.outcome)
}

/// Opens all that an enclave needs. The launch is left without a program.
pub fn prepare(instance: &Instance, built: Built, options: &EnclaveOptions) -> Result<Run> {
    let (owner_key, key_listener) = match &options.await_key {
        Some(address) => (None, Some(listen_for_key(&built.config, address)?)),
        None if !built.config.secrets.is_empty() => bail!(
            "Occlum.json names secrets, which the owner sends at each start; add --await-key HOST:PORT, and send them \
             with `occlum provision --secret NAME=FILE`"
        ),
        None => (built.key(instance, options.image_key.as_deref())?, None),
    };
    check_host_directories(instance, &built.config)?;
    let confinement = options.grants.confinement(instance, &built.config)?;
    package::data::unpack(instance)?;
    package::data::note_if_unused(instance);
    let volume = occlum_fs_tools::lock_volume(&instance.volume_file())?;
    Ok(Run {
        enclave: installation::enclave()?,
        config: built.config,
        signature: *built.signature,
        launch: Launch {
            trace: options.trace,
            owner_key,
            awaits_key: key_listener.is_some(),
            pinned_volume_root: options.volume_root,
            resolv_conf: if options.grants.may_look_up_names() { resolv_conf()? } else { Vec::new() },
            ..Launch::default()
        },
        key_listener,
        service: None,
        image: built.image,
        volume,
        volume_log: Some(instance.volume_log_file()),
        key_files: built.key_files.into_iter().chain(options.image_key.clone()).collect(),
        state_dir: instance.state_directory().to_owned(),
        instance_dir: instance.root().to_owned(),
        simulated_cpu: simulated_cpu(instance)?,
        xdp: options.xdp.clone(),
        confinement,
    })
}

pub fn to_bytes(command: &[OsString]) -> Vec<Vec<u8>> {
    command.iter().map(|argument| argument.as_bytes().to_vec()).collect()
}

/// Ends as `command` has, or says why it did not start.
pub fn conclude(instance: &Instance, command: &[OsString], outcome: Outcome) -> Result<ExitCode> {
    match outcome {
        Outcome::Exited(status) => Ok(status.into()),
        Outcome::Killed(signal) => qemu::die_of(signal),
        Outcome::Failed(reason) => bail!("the LibOS stopped: {reason}"),
        Outcome::NotStarted(error) => {
            let (status, message) = explain(instance, Path::new(&command[0]), error);
            eprintln!("occlum: {message}");
            Ok(status.into())
        }
    }
}

fn listen_for_key(config: &Config, address: &str) -> Result<TcpListener> {
    if config.key_id().is_none() {
        bail!("this public package takes no key; drop --await-key");
    }
    TcpListener::bind(address)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; give a free address, such as 0.0.0.0:7433"))
}

/// A host without a file of its own has no name servers to give.
fn resolv_conf() -> Result<Vec<u8>> {
    let read = |path: &Path| {
        let mut text = Vec::new();
        File::open(path)?.take(MAX_RESOLV_CONF as u64).read_to_end(&mut text).map(|_| text)
    };
    match env::var_os("OCCLUM_RESOLV_CONF").filter(|path| !path.is_empty()).map(PathBuf::from) {
        Some(path) => read(&path).cannot("read", &path).context("OCCLUM_RESOLV_CONF is wrong"),
        None => Ok(read(Path::new("/etc/resolv.conf")).unwrap_or_default()),
    }
}

fn simulated_cpu(instance: &Instance) -> Result<SimulatedCpu> {
    const VARIABLE: &str = "OCCLUM_SIMULATED_CPUSVN";
    let version = env::var(VARIABLE).map_or(Ok(0), |version| version.parse());
    Ok(SimulatedCpu {
        secret: *SIMULATED_CPU_KEY.read_or_generate(&instance.simulated_cpu_key_file())?,
        version: version.ok().with_context(|| format!("{VARIABLE} must be a number from 0 to 255"))?,
    })
}

/// The host's values of the variables that the configuration leaves to it.
pub fn untrusted_env(patterns: &[String]) -> Vec<Vec<u8>> {
    let named = env::vars_os().filter(|(name, _)| occlum_abi::names_variable(patterns, name.as_bytes()));
    named.map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat()).collect()
}

fn check_host_directories(instance: &Instance, config: &Config) -> Result<()> {
    for mount in &config.mounts {
        if let MountKind::Hostfs { source } = &mount.kind
            && !instance.root().join(source).is_dir()
        {
            bail!(
                "{} is not a directory, but {SETTINGS_FILE} mounts it at {}; create it",
                quoted(source),
                mount.target
            );
        }
    }
    Ok(())
}

/// A production enclave keeps its own counts to itself.
fn print_stats(finished: &Finished, debuggable: bool) {
    if debuggable {
        eprintln!("occlum: system calls: {}", finished.report.system_calls);
    }
    eprintln!("occlum: exits: {}", finished.exits.iter().map(|(_, count)| count).sum::<u64>());
    for (cause, count) in &finished.exits {
        eprintln!("occlum:   {cause}: {count}");
    }
    eprintln!("occlum: host I/O: {}", finished.io_path);
    eprintln!("occlum: confinement: {}", finished.layers);
    if let Some(xdp) = &finished.xdp {
        eprintln!("occlum: AF_XDP on {xdp}");
    }
    if debuggable {
        eprintln!("occlum: peak memory: {} KiB", finished.report.peak_memory >> 10);
    }
}

fn explain(instance: &Instance, program: &Path, error: StartError) -> (u8, String) {
    let name = quoted(program);
    match error {
        StartError::NoSuchProgram => {
            (NOT_FOUND, format!("no such program: {name}; {}", find_instead(instance, program)))
        }
        StartError::NotAnEntryPoint if program.is_relative() => {
            (NOT_FOUND, format!("{name} is not an absolute path; {}", find_instead(instance, program)))
        }
        StartError::NotAnEntryPoint => (
            CANNOT_EXECUTE,
            format!(
                "{name} is not among the entry_points of {SETTINGS_FILE}, and with these arguments it is not the \
                 command either; add it there and run `occlum build`"
            ),
        ),
        StartError::Unverified(reason) => (
            CANNOT_EXECUTE,
            format!(
                "{name} is not verified ({reason}); compile it with occlum-gcc, put it in {IMAGE_DIRECTORY}/ as an \
                 executable file and run `occlum build`"
            ),
        ),
        StartError::CannotExecute(reason) => (
            CANNOT_EXECUTE,
            format!(
                "cannot execute {name}: {reason}; it must be a program or a #! script, and executable (`chmod +x`)"
            ),
        ),
        StartError::Storage(reason) | StartError::Refused(reason) => (OWN_FAILURE, reason),
    }
}

/// What to do about a program that is not in the enclave.
fn find_instead(instance: &Instance, program: &Path) -> String {
    let wanted = program.file_name().unwrap_or_default().to_string_lossy();
    for directory in ["bin", "usr/bin", "usr/local/bin", "sbin", "usr/sbin"] {
        let entries = fs::read_dir(instance.image_directory().join(directory)).into_iter().flatten().flatten();
        let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let found =
            nearest(&wanted, names.iter().map(String::as_str)).map(|name| Path::new("/").join(directory).join(name));
        match found {
            Some(found) if found == program => return "what it links to, or its #! interpreter, is missing".into(),
            Some(found) => return format!("did you mean {}?", quoted(found)),
            None => {}
        }
    }
    let place = program.strip_prefix("/").map_or_else(|_| Path::new("bin").join(&*wanted), Path::to_owned);
    format!("copy it to {} and run `occlum build`", quoted(shown_path(&place)))
}

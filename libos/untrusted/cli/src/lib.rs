//! The `occlum` command. Every failure is one line on standard error that names the cause and the fix.

#![forbid(unsafe_code)]

#[macro_use]
extern crate occlum_output;

mod accounts;
mod backup;
mod bom;
mod build;
mod built;
mod completions;
mod debian;
mod debug;
mod dependencies;
mod digest;
mod doctor;
mod document;
mod files;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod import;
mod installation;
mod instance;
mod keys;
mod keys_shield;
mod manifest;
mod overrides;
mod package;
mod print;
mod qemu;
mod record;
mod rootfs;
mod run;
#[cfg(test)]
mod samples;
mod service;
mod settings;
mod signature;
mod storage;
mod text;
mod untrusted;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

pub use crate::files::PathContext;
use crate::instance::Instance;
use crate::keys::rekey;
pub use crate::keys::{OWNER_KEY, instance_key_file};
pub use crate::run::parse_digest;
pub use crate::text::quoted;

/// Runs Linux programs, isolated from each other, inside one SGX enclave
#[derive(Parser)]
#[command(
    name = "occlum",
    version,
    after_help = "\
Example:
  occlum-gcc -O2 hello.c -o hello
  occlum new app && cd app
  cp ../hello image/bin/
  occlum build
  occlum run /bin/hello"
)]
struct Arguments {
    /// Act as if started in this directory
    #[arg(short = 'C', value_name = "DIR")]
    directory: Option<PathBuf>,

    /// Keep the volume, the service's socket and its log here [default: $OCCLUM_STATE_DIR, or else run/]
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make an instance in a new directory
    #[command(after_help = "Example:\n  occlum new app")]
    New {
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },

    /// Make the current directory an instance, and keep the files that it has
    #[command(after_help = "Example:\n  mkdir app && cd app && occlum init")]
    Init,

    CopyBom(bom::Options),

    AddPackage(debian::Options),

    Import(import::Options),

    /// Verify and sign the programs in image/, encrypt it, and measure and sign the enclave
    #[command(after_help = "\
Examples:
  cp ../hello image/bin/ && occlum build
  occlum build --image-key ~/app.key
  occlum build --sgx-mode HW --sign-key ~/release.pem")]
    Build(build::Options),

    /// Run a program in the enclave
    #[command(after_help = "\
The exit status is the program's. Otherwise it is 127 if there is no such program, 126 if it cannot be executed,
and 125 if occlum itself fails.

Examples:
  occlum run /bin/hello world
  occlum run                           # the command of Occlum.json
  occlum run --service                 # the same, and it accepts `occlum exec`
  occlum run --trace /bin/hello 2> trace.txt
  occlum run --crash-report /bin/app
  occlum run --xdp eth0 /bin/dns-server
  occlum run --untrusted --allow-listen 8080
  occlum run /bin/bzip2 < data > data.bz2
  occlum run --image-key ~/app.key /bin/sh")]
    Run(run::Options),

    /// Debug a program in the enclave with gdb
    Gdb(debug::Options),

    Package(package::Options),

    #[command(flatten)]
    Service(service::Command),

    Print(print::Options),

    /// Check whether this machine can run enclaves, and say how to mend what it lacks
    Doctor(doctor::Options),

    /// Show and verify SGX quotes; see `occlum quote --help`
    #[command(disable_help_flag = true)]
    Quote(Forwarded),

    /// Send the owner's key to an enclave whose quote passes; see `occlum provision --help`
    #[command(disable_help_flag = true)]
    Provision(Forwarded),

    Key(keys_shield::Options),

    /// Show the enclave's files in a directory of the host, to read and change, until Ctrl-C
    Mount(storage::MountOptions),

    /// Check the image and the volume, and copy files in and out, without FUSE
    Fs(storage::FsOptions),

    #[command(flatten)]
    Backup(backup::Command),

    /// Make an owner's key: one that is kept outside the instance, and used in place of keys/image.key
    #[command(after_help = "\
Example:
  occlum gen-image-key ~/app.key
  occlum build --image-key ~/app.key
  occlum run --image-key ~/app.key /bin/hello")]
    GenImageKey {
        #[arg(value_name = "FILE")]
        file: PathBuf,
    },

    /// Put the volume's data under another key, so that the instance can be built with that key
    #[command(after_help = "\
Examples:
  occlum rekey --to app.key && occlum build --image-key app.key
  occlum rekey --from old.key --to new.key && occlum build --image-key new.key
  occlum rekey --from app.key && occlum build")]
    #[group(required = true, multiple = true)]
    Rekey {
        /// The key that opens the volume now [default: keys/image.key]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,

        /// The key that is to open it [default: keys/image.key]
        #[arg(long, value_name = "FILE")]
        to: Option<PathBuf>,
    },

    /// Free the volume from the enclave that sealed it, so that one with another identity can take over its data
    #[command(
        after_help = "Example:\n  occlum unseal --image-key app.key && occlum build --image-key app.key --sign-key new.pem"
    )]
    Unseal {
        /// The key of the volume [default: keys/image.key]
        #[arg(long, value_name = "FILE")]
        image_key: Option<PathBuf>,
    },

    Completions(completions::Options),
}

/// Arguments for `occlum-quote`.
#[derive(clap::Args)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Forwarded {
    /// Returns only on failure.
    fn execute(&self, command: &str) -> Result<()> {
        let tool = installation::quote_tool()?;
        Err(process::Command::new(&tool).arg(command).args(&self.arguments).exec()).cannot("run", &tool)
    }
}

/// Runs the command line of this process.
pub fn main(host: run::Host) -> ExitCode {
    qemu::finish_dying();
    cpufeatures::set_sha(is_x86_feature_detected!("sha"));
    let arguments = match env::args_os().next() {
        Some(name) if Path::new(&name).ends_with(bom::OWN_NAME) => {
            Arguments { directory: None, state_dir: None, command: Command::CopyBom(bom::Options::parse()) }
        }
        _ => Arguments::parse(),
    };
    let failure = match arguments.command {
        Command::Run(_) | Command::Gdb(_) | Command::Service(service::Command::Exec { .. }) => run::OWN_FAILURE,
        _ => 1,
    };
    execute(arguments, host).and_then(|status| Ok(occlum_output::finish().and(Ok(status))?)).unwrap_or_else(|error| {
        eprintln!("occlum: {error:#}");
        failure.into()
    })
}

fn execute(arguments: Arguments, host: run::Host) -> Result<ExitCode> {
    // A command that has started again under QEMU is there already.
    if let Some(directory) = arguments.directory.as_ref().filter(|_| !qemu::is_running()) {
        env::set_current_dir(directory).cannot("enter", directory)?;
    }
    if let Some(directory) = arguments.state_dir {
        instance::STATE_OPTION.get_or_init(|| directory);
    }
    match arguments.command {
        Command::New { directory } => {
            Instance::create(&directory)?;
            eprintln!(
                "Made the instance {}: copy programs to its image/bin, then run `occlum build`",
                quoted(directory)
            );
        }
        Command::Init => {
            Instance::initialise(Path::new("."))?;
            eprintln!("Made this directory an instance: copy programs to image/bin, then run `occlum build`");
        }
        Command::CopyBom(options) => bom::copy_bom(&options)?,
        Command::AddPackage(options) => debian::add_packages(&Instance::current()?, &options)?,
        Command::Import(options) => import::import(&Instance::current()?, &options)?,
        Command::Build(options) => {
            let instance = Instance::current()?;
            build::build(&instance, &options)?;
            service::warn_if_outdated(&instance);
        }
        Command::Run(options) => return run::run(&Instance::current()?, &options, host),
        Command::Service(command) => return command.execute(&Instance::current()?, host),
        Command::Package(options) => package::package(&with_data()?, &options)?,
        Command::Completions(options) => completions::print(&options, Arguments::command())?,
        Command::Gdb(options) => return debug::gdb(&Instance::current()?, options, host),
        Command::Print(options) => print::print(&options)?,
        Command::Doctor(options) => return doctor::doctor(&options, host),
        Command::Quote(forwarded) => forwarded.execute("quote")?,
        Command::Provision(forwarded) => forwarded.execute("provision")?,
        Command::Key(options) => keys_shield::execute(&Instance::current()?, &options)?,
        Command::Mount(options) => storage::mount(&with_data()?, &options)?,
        Command::Fs(options) => storage::fs(&with_data()?, &options)?,
        Command::Backup(command) => command.execute(&Instance::current()?)?,
        Command::GenImageKey { file } => {
            OWNER_KEY.generate(&file)?;
            eprintln!("Wrote {}. Keep a copy: without it the image and the volume cannot be read.", quoted(file));
        }
        Command::Rekey { from, to } => rekey::rekey(&with_data()?, from.as_deref(), to.as_deref())?,
        Command::Unseal { image_key } => rekey::unseal(&with_data()?, image_key.as_deref())?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The current instance, for a command that opens its volume from outside the enclave.
fn with_data() -> Result<Instance> {
    let instance = Instance::current()?;
    package::data::unpack(&instance).map(|()| instance)
}

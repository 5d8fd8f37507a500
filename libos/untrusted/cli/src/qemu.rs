//! Runs a simulated instance with MPX guards under QEMU, on a CPU that has no MPX.
//!
//! The process replaces itself, so its id, its streams and its terminal stay as they are. Nothing here is trusted: the
//! enclave tests the guards itself, and refuses to start if they do not trap.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail};
use occlum_abi::Config;

use crate::installation;
use crate::text::quoted;

/// Names the emulator.
const QEMU: &str = "OCCLUM_QEMU";
const DEFAULT_QEMU: &str = "qemu-x86_64";
/// These two are only for the program that this process becomes.
const UNDER_QEMU: &str = "OCCLUM_UNDER_QEMU";
const DIE_OF: &str = "OCCLUM_DIE_OF";

pub fn program() -> OsString {
    env::var_os(QEMU).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_QEMU.into())
}

pub fn is_running() -> bool {
    env::var_os(UNDER_QEMU).is_some()
}

/// Starts this command again under QEMU, if that is the only way to enforce the instance's guards.
pub fn start_if_needed(config: &Config) -> Result<()> {
    if is_running() {
        eprintln!("occlum: note: this CPU has no MPX, so the instance runs under QEMU, which is many times slower");
    } else if config.pool.is_some() && config.simulated && !occlum_host::has_mpx() {
        let qemu = program();
        let mut command = Command::new(&qemu);
        command.args(["-cpu", "max"]).arg(installation::this_program()?).args(env::args_os().skip(1));
        bail!(
            "this CPU has no MPX, and {} cannot be started to enforce the instance's guards ({}); install it \
             (`apt-get install qemu-user`) or name it in {QEMU}, or compile the programs with window guards",
            quoted(&qemu),
            command.env(UNDER_QEMU, "1").exec()
        );
    }
    Ok(())
}

/// Dies of `signal`. QEMU would announce a crash of its own and dump the enclave, so the process leaves it first.
pub fn die_of(signal: u8) -> ! {
    if is_running()
        && let Ok(program) = installation::this_program()
    {
        let _ = Command::new(program).env(DIE_OF, signal.to_string()).exec();
    }
    occlum_host::die_of(signal)
}

/// The second half of [`die_of`], if that is why this program has started.
pub fn finish_dying() {
    if let Some(signal) = env::var(DIE_OF).ok().and_then(|signal| signal.parse().ok()) {
        occlum_host::die_of(signal);
    }
}

//! The whole `occlum` command, over the host that OCCLUM_TEST_HOST names. Only tests use it: the released command
//! holds none of this code.
//!
//! Without the variable, a hardware build runs on the [`stand_in`] and a simulated one as it always does.

mod boundary;
mod launch;
mod meddler;
mod orders;
mod rings;
mod stand_in;
mod xdp;

use std::process::ExitCode;
use std::{env, io};

use occlum_host::confine::Level;
use occlum_host::{Finished, Run};

fn main() -> ExitCode {
    occlum_cli::main(host)
}

fn host(mut run: Run) -> io::Result<Finished> {
    let name = env::var("OCCLUM_TEST_HOST").unwrap_or_default();
    let (kind, detail) = name.split_once('/').unwrap_or((&name, ""));
    let hostile = match kind {
        "" if run.config.simulated => return occlum_host::run(run),
        "" | "stand-in" => return stand_in::run(run, detail),
        "signed-for-pkru" => {
            run.signature.attributemask[1] &= !(1 << 9);
            return occlum_host::run(run);
        }
        "boundary" => boundary::run,
        "launch" => launch::run,
        "orders" => orders::run,
        "rings" => rings::run,
        "xdp" => xdp::run,
        _ => return Err(unknown(&name)),
    };
    // A host that attacks the enclave has no reason to confine it.
    run.confinement.level = Level::Off;
    hostile(run, detail)
}

fn unknown(name: &str) -> io::Error {
    io::Error::other(format!("there is no test host called {name:?}"))
}

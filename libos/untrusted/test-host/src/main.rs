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

use occlum_host::{Finished, Run};

fn main() -> ExitCode {
    occlum_cli::main(host)
}

fn host(run: Run) -> io::Result<Finished> {
    let name = env::var("OCCLUM_TEST_HOST").unwrap_or_default();
    match name.split_once('/').unwrap_or((&name, "")) {
        ("", "") if run.config.simulated => occlum_host::run(run),
        ("" | "stand-in", machine) => stand_in::run(run, machine),
        ("boundary", tactic) => boundary::run(run, tactic),
        ("launch", tactic) => launch::run(run, tactic),
        ("orders", tactic) => orders::run(run, tactic),
        ("rings", lie) => rings::run(run, lie),
        ("xdp", lie) => xdp::run(run, lie),
        _ => Err(unknown(&name)),
    }
}

fn unknown(name: &str) -> io::Error {
    io::Error::other(format!("there is no test host called {name:?}"))
}

//! The debugger that `occlum run --crash-report` and `occlum gdb` start beside a debug enclave.
//!
//! It is a process of its own, so that a run does not load it, and nothing that a SIP feeds it can stop the enclave.

#![forbid(unsafe_code)]

#[macro_use]
extern crate occlum_output;

mod code;
mod enclave;
mod gdb;
mod instruction;
mod object;
mod program;
mod reason;
mod report;
mod symbols;
mod unwind;

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::enclave::Enclave;

const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("occlum: {error:#}");
        OWN_FAILURE.into()
    })
}

/// For gdb the arguments are the path of the program to follow, which is empty for the first one, and gdb's options.
fn run() -> Result<ExitCode> {
    let (channel, memory) = occlum_host::debug::inherited()
        .context("occlum-debug is not run by hand; use `occlum run --crash-report` or `occlum gdb`")?;
    let enclave = Enclave::new(channel)?;
    let mut arguments = env::args_os().skip(1);
    match memory {
        Some(memory) => gdb::debug(enclave, memory, &arguments.next().unwrap_or_default(), arguments),
        None => {
            report::report_crashes(&enclave);
            Ok(ExitCode::SUCCESS)
        }
    }
}

//! `occlum quote` and `occlum provision`: the side that relies on an enclave's quote.
//!
//! It is a program apart from `occlum`, so that no run has to load the code for certificates. It needs neither an
//! instance nor SGX, and connects only to the address that it is given.

#![forbid(unsafe_code)]

#[macro_use]
extern crate occlum_output;

mod policy;
mod provision;
mod quote;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use serde_json::Value;

use crate::policy::{Expected, Trust};
use crate::provision::Connection;
use crate::quote::{Fields, Quote};

#[derive(Parser)]
#[command(name = "occlum", bin_name = "occlum", version)]
enum Arguments {
    /// Show and verify SGX quotes
    #[command(subcommand)]
    Quote(QuoteCommand),

    /// Check the quote of an enclave that waits for the owner's key, and send the key to it
    #[command(after_help = "\
Example:
  occlum run --await-key 0.0.0.0:7433 /bin/server    # on the host
  occlum provision host:7433 --image-key app.key --mrenclave \"$(occlum print mrenclave)\" --collateral host.json")]
    Provision(provision::Options),
}

#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
#[derive(Subcommand)]
enum QuoteCommand {
    /// Print what a quote claims, without checking it
    #[command(after_help = "Example:\n  occlum run /bin/cat /dev/attestation/quote | occlum quote show -")]
    Show(Input),

    /// Check that a quote comes from an SGX CPU that is up to date, and from the enclave that is expected
    #[command(after_help = "\
The exit status is 0 only if every check passes. A simulated quote never does.

Example:
  occlum quote verify app.quote --collateral host.json --mrenclave \"$(occlum print mrenclave)\"")]
    Verify {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        expected: Expected,
        #[command(flatten)]
        trust: Trust,
    },

    /// Write out the quote of an enclave that waits for the owner's key, and leave it waiting
    #[command(after_help = "Example:\n  occlum quote fetch host:7433 > app.quote")]
    Fetch {
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
}

#[derive(clap::Args)]
struct Input {
    /// The quote, in binary or in hexadecimal; - is standard input
    file: PathBuf,

    /// Print the fields as a JSON object
    #[arg(long)]
    json: bool,
}

impl Input {
    fn print(&self, fields: Fields) -> Result<()> {
        let line = |(name, value): (&String, &Value)| match value {
            Value::String(text) => format!("{name:<13}{text}\n"),
            other => format!("{name:<13}{other}\n"),
        };
        let text = if self.json { format!("{:#}\n", Value::from(fields)) } else { fields.iter().map(line).collect() };
        write_out(text.as_bytes())
    }
}

fn write_out(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout();
    output.write_all(bytes).and_then(|()| output.flush()).context("cannot write to standard output")
}

fn main() -> ExitCode {
    match execute(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("occlum: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(arguments: Arguments) -> Result<()> {
    match arguments {
        Arguments::Quote(QuoteCommand::Show(input)) => input.print(Quote::read(&input.file)?.fields()),
        Arguments::Quote(QuoteCommand::Verify { input, expected, trust }) => {
            let quote = Quote::read(&input.file)?;
            let platform = trust.check(&quote)?;
            expected.check(&quote.report)?;
            if !expected.names_an_enclave() {
                bail!(
                    "anyone can get a quote for an enclave of their own; say which you expect, with --mrenclave or --mrsigner"
                );
            }
            input.print(quote.fields().into_iter().chain(platform).collect())
        }
        Arguments::Quote(QuoteCommand::Fetch { .. }) if io::stdout().is_terminal() => {
            bail!("a quote is binary; add `> FILE`, or `| occlum quote show -`")
        }
        Arguments::Quote(QuoteCommand::Fetch { address }) => write_out(&Connection::open(&address)?.quote.bytes),
        Arguments::Provision(options) => provision::provision(&options),
    }
}

//! `occlum quote` and `occlum provision`: the side that relies on an enclave's quote.
//!
//! It is a program apart from `occlum`, so that no run has to load the code for certificates. It needs neither an
//! instance nor SGX, and connects only to the address that it is given.

#![forbid(unsafe_code)]

#[macro_use]
extern crate occlum_output;

mod input;
mod provision;
mod server;

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use occlum_cli::PathContext;
use occlum_evidence::{Fields, Policy};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::Value;

use crate::input::{Evidence, Input, PEM_LABEL};
use crate::provision::Connection;

#[derive(Parser)]
#[command(name = "occlum", bin_name = "occlum", version)]
enum Arguments {
    /// Show and verify SGX quotes, and the certificates and TLS servers that carry them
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
    Show {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        output: Output,
    },

    /// Check that a quote comes from an SGX CPU that is up to date, and from the enclave that is expected
    #[command(after_help = "\
The exit status is 0 only if every check passes. A certificate must also be valid, and its quote must be over its key.

Examples:
  occlum quote verify app.quote --collateral host.json --mrenclave \"$(occlum print mrenclave)\"
  occlum quote verify --connect host:443 --collateral host.json --mrenclave DIGEST --save host.pem")]
    Verify {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        output: Output,
        /// Write the certificate there as PEM if it passes, for other clients to trust
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
        #[command(flatten)]
        policy: Policy,
    },

    /// Write out the quote in a certificate, with which to get its machine's collateral
    #[command(after_help = "Example:\n  occlum quote extract --connect host:443 > host.quote")]
    Extract(Input),

    /// Write out the quote of an enclave that waits for the owner's key, and leave it waiting
    #[command(after_help = "Example:\n  occlum quote fetch host:7433 > app.quote")]
    Fetch {
        #[arg(value_name = "HOST:PORT")]
        address: String,
    },
}

#[derive(clap::Args)]
struct Output {
    /// Print the fields as a JSON object
    #[arg(long)]
    json: bool,
}

impl Output {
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

fn save(evidence: &Evidence, path: &Path) -> Result<()> {
    let Evidence::Certificate(certificate) = evidence else {
        bail!("this is a quote alone, with no certificate to save; leave out --save");
    };
    let unix = EncodeConfig::new().set_line_ending(LineEnding::LF);
    fs::write(path, pem::encode_config(&Pem::new(PEM_LABEL, &*certificate.der), unix)).cannot("write", path)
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
        Arguments::Quote(QuoteCommand::Show { input, output }) => output.print(input.read()?.fields()),
        Arguments::Quote(QuoteCommand::Verify { input, output, save: path, policy }) => {
            let evidence = input.read()?;
            let verdict = evidence.check(&policy)?;
            if let Some(path) = path {
                save(&evidence, &path)?;
            }
            if evidence.quote().is_simulated {
                eprintln!("occlum: warning: the quote is simulated, so anyone could have made it");
            }
            output.print(evidence.fields().into_iter().chain(verdict).collect())
        }
        Arguments::Quote(QuoteCommand::Fetch { .. } | QuoteCommand::Extract(_)) if io::stdout().is_terminal() => {
            bail!("a quote is binary; add `> FILE`, or `| occlum quote show -`")
        }
        Arguments::Quote(QuoteCommand::Extract(input)) => write_out(&input.read()?.quote().bytes),
        Arguments::Quote(QuoteCommand::Fetch { address }) => write_out(&Connection::open(&address)?.quote.bytes),
        Arguments::Provision(options) => provision::provision(&options),
    }
}

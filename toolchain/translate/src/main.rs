//! The command that `occlum build` runs on each ordinary Linux binary.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

/// One byte more than the translator takes.
const READ_LIMIT: u64 = (1 << 30) + 1;

/// Translates an ordinary x86-64 Linux program or library into a guarded object. `occlum build` does this by itself.
///
/// The exit status is 1 if the file cannot be translated, and 2 for any other failure.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// An address in INPUT at which control may arrive, beside those that are found, such as 0x1a2b
    #[arg(long = "entry", value_name = "ADDRESS", value_parser = address)]
    entries: Vec<u64>,

    input: PathBuf,
    output: PathBuf,
}

fn address(text: &str) -> Result<u64, &'static str> {
    let number = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.ok_or("it is not a hexadecimal number such as 0x1a2b")
}

fn run(Arguments { entries, input, output }: Arguments) -> Result<ExitCode> {
    let mut file = Vec::new();
    let read = File::open(&input).and_then(|opened| opened.take(READ_LIMIT).read_to_end(&mut file));
    read.with_context(|| format!("cannot read {input:?}"))?;
    match occlum_translate::translate(&file, &entries) {
        Ok(translation) => fs::write(&output, translation).with_context(|| format!("cannot write {output:?}"))?,
        Err(reason) => {
            eprintln!("{reason}");
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("occlum-translate: {error:#}");
        ExitCode::from(2)
    })
}

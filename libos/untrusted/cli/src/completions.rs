//! `occlum completions`: scripts that teach a shell the commands and their options.

use std::io::{self, Write};

use anyhow::{Context, Result};
use clap_complete::Shell;

/// Print the script that completes occlum's commands in a shell
#[derive(clap::Args)]
#[command(after_help = "\
An installation has these already. In a checkout, use one of these.

Examples:
  source <(occlum completions bash)
  source <(occlum completions zsh)
  occlum completions fish | source")]
pub struct Options {
    shell: Shell,
}

pub fn print(options: &Options, mut command: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut command, "occlum", &mut script);
    io::stdout().write_all(&script).context("cannot print the script")
}

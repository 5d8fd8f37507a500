//! `occlum status`.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use occlum_host::service::{Phase, Status};

use crate::instance::Instance;
use crate::text::quoted;

// The statuses of an LSB init script, for a service that is not running and for one in an unknown state.
const NOT_RUNNING: u8 = 3;
const IN_BETWEEN: u8 = 4;

pub fn status(instance: &Instance) -> Result<ExitCode> {
    let (text, code) = match super::connect(instance)? {
        None => ("not running\n".to_owned(), NOT_RUNNING),
        Some(client) => {
            super::warn_of_earlier_build(instance, &client);
            let (phase, code) = match client.welcome.phase {
                Phase::Starting => ("starting", IN_BETWEEN),
                Phase::Running => ("running", 0),
                Phase::Stopping => ("stopping", IN_BETWEEN),
            };
            // One that is stopping can be gone before it answers.
            let details = client.status().ok().map_or(Ok("\n".into()), |status| details(&status))?;
            (format!("{phase}: process {}{details}", client.server), code)
        }
    };
    print!("{text}");
    Ok(code.into())
}

fn details(status: &Status) -> Result<String> {
    let word = |bytes: &[u8]| quoted(OsStr::from_bytes(bytes));
    let mut text = format!(", up for {}\n", HumanDuration(Duration::from_secs(status.seconds_up)));
    if !status.commands.is_empty() {
        writeln!(text, "\n{:>7}  COMMAND", "CLIENT")?;
    }
    for command in &status.commands {
        let words: Vec<_> = command.args.iter().map(|argument| word(argument)).collect();
        writeln!(text, "{:>7}  {}", command.client, words.join(" "))?;
    }
    let processes = status.processes.as_deref().unwrap_or_default();
    if !processes.is_empty() {
        writeln!(text, "\n{:>7}  {:>7}  NAME", "PID", "PPID")?;
    }
    for process in processes {
        let name = process.name.split(|&byte| byte == 0).next().unwrap_or_default();
        writeln!(text, "{:>7}  {:>7}  {}", process.id, process.parent, word(name))?;
    }
    Ok(text)
}

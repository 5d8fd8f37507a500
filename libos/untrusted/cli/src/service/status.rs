//! `occlum status`.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use occlum_abi::service::ProcessSummary;
use occlum_host::service::{Client, Phase, RunningCommand, Status};
use serde_json::{Value, json};

use crate::instance::Instance;
use crate::text::quoted;

// The statuses of an LSB init script, for a service that is not running and for one in an unknown state.
const NOT_RUNNING: u8 = 3;
const IN_BETWEEN: u8 = 4;

pub fn status(instance: &Instance, as_json: bool) -> Result<ExitCode> {
    let client = super::connect(instance)?;
    client.iter().for_each(|client| super::warn_of_earlier_build(instance, client));
    let (state, code) = match client.as_ref().map(|client| client.welcome.phase) {
        None => ("not running", NOT_RUNNING),
        Some(Phase::Starting) => ("starting", IN_BETWEEN),
        Some(Phase::Running) => ("running", 0),
        Some(Phase::Stopping) => ("stopping", IN_BETWEEN),
    };
    // One that is stopping can be gone before it answers.
    let status = client.as_ref().and_then(|client| client.status().ok());
    match &client {
        _ if as_json => println!("{}", to_json(instance, state, client.as_ref(), status.as_ref())),
        None => println!("{state}"),
        Some(client) => {
            print!("{state}: process {}{}", client.server, status.as_ref().map_or(Ok("\n".into()), details)?)
        }
    }
    Ok(code.into())
}

/// Every key is there in every state, with `null` for what is not known.
fn to_json(instance: &Instance, state: &str, client: Option<&Client>, status: Option<&Status>) -> Value {
    let command = |command: &RunningCommand| {
        let arguments: Vec<_> = command.args.iter().map(|argument| String::from_utf8_lossy(argument)).collect();
        json!({"client": command.client, "arguments": arguments})
    };
    let process = |process: &ProcessSummary| json!({"pid": process.id, "ppid": process.parent, "name": String::from_utf8_lossy(name(process))});
    json!({
        "state": state,
        "pid": client.map(|client| client.server),
        "mrenclave": client.map(|client| hex::encode(client.welcome.measurement)),
        "outdated": client.map(|client| super::runs_earlier_build(instance, client)),
        "seconds_up": status.map(|status| status.seconds_up),
        "commands": status.map(|status| status.commands.iter().map(command).collect::<Value>()),
        "processes": status.and_then(|status| Some(status.processes.as_ref()?.iter().map(process).collect::<Value>())),
    })
}

fn name(process: &ProcessSummary) -> &[u8] {
    process.name.split(|&byte| byte == 0).next().unwrap_or_default()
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
        writeln!(text, "{:>7}  {:>7}  {}", process.id, process.parent, word(name(process)))?;
    }
    Ok(text)
}

//! What the configuration lets the host choose about a command.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use occlum_abi::{Command, Config, StartError, names_variable};

use crate::prelude::*;
use crate::process::stack::Strings;

/// The configuration's command or an entry point, with its environment. There is no way to one but through the checks.
pub struct Program {
    /// The first is the path.
    args: Vec<Vec<u8>>,
    env: Strings,
    command: Option<&'static Command>,
    pub(super) may_lie_on_host: bool,
}

impl Program {
    /// `args` and `env` are the host's.
    pub fn check(
        config: &'static Config,
        args: Vec<Vec<u8>>,
        env: &[Vec<u8>],
    ) -> core::result::Result<Self, StartError> {
        let command = config.command.as_ref().filter(|command| is_command(command, &args));
        if command.is_none() && !args.first().is_some_and(|path| is_entry_point(config, path)) {
            return Err(StartError::NotAnEntryPoint);
        }
        let home = command.and_then(|command| command.user.as_ref()?.home.as_deref());
        Ok(Self { args, env: environment(config, home, env), command, may_lie_on_host: config.debuggable })
    }

    /// Gives the first process the command's user.
    pub(super) fn assume_user(&self, task: &Task) {
        if let Some(user) = self.command.and_then(|command| command.user.as_ref()) {
            task.process.set_credentials(user.id, user.group, user.supplementary.clone());
        }
    }

    pub(super) fn enter_directory(&self, task: &Task) -> core::result::Result<(), StartError> {
        let Some(directory) = self.command.and_then(|command| command.directory.as_ref()) else { return Ok(()) };
        task.process.directories.enter(task, directory.as_bytes()).map_err(|error| {
            StartError::Refused(format!(
                "cannot enter {directory}: {}; make it in image/, or correct command.directory in Occlum.json",
                error.reason
            ))
        })
    }

    pub(super) fn path(&self) -> &[u8] {
        &self.args[0]
    }

    pub(super) fn args(&self) -> Strings {
        self.args.iter().map(Vec::as_slice).collect()
    }

    pub(super) fn env(&self) -> &Strings {
        &self.env
    }
}

fn is_command(command: &Command, args: &[Vec<u8>]) -> bool {
    let fixed = if command.allow_arguments { command.args.len() } else { usize::MAX };
    args.iter().take(fixed).map(Vec::as_slice).eq(command.args.iter().map(String::as_bytes))
}

/// The path is judged as text, so it must not be able to climb out of the directory that it starts with.
fn is_entry_point(config: &Config, path: &[u8]) -> bool {
    fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
    }
    let is_under = |entry: &String| {
        let mut rest = names(path);
        names(entry.as_bytes()).all(|name| rest.next() == Some(name))
    };
    path.starts_with(b"/")
        && !path.contains(&0)
        && names(path).all(|name| name != b"..")
        && config.entry_points.iter().any(is_under)
}

/// The configuration's variables, but for those that the host may set and has, and then the host's.
fn environment(config: &Config, home: Option<&str>, offered: &[Vec<u8>]) -> Strings {
    fn name(variable: &[u8]) -> Option<&[u8]> {
        variable.iter().position(|&byte| byte == b'=').map(|end| &variable[..end]).filter(|name| !name.contains(&0))
    }
    let named = offered.iter().rev().filter_map(|variable| Some((name(variable)?, variable.as_slice())));
    let from_host: BTreeMap<_, _> = named.filter(|(name, _)| names_variable(&config.untrusted_env, name)).collect();
    let home = home.map(|home| format!("HOME={home}"));
    let fixed =
        config.env.iter().map(|variable| home.as_ref().filter(|_| variable.starts_with("HOME=")).unwrap_or(variable));
    fixed
        .map(String::as_bytes)
        .filter(|variable| !name(variable).is_some_and(|name| from_host.contains_key(name)))
        .chain(from_host.values().copied())
        .collect()
}

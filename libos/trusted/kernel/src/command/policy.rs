//! What the configuration lets the host choose about a command.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;

use occlum_abi::{Command, Config, Overrides, StartError, User, names_variable};

use crate::prelude::*;
use crate::process::stack::Strings;

/// A refusal must fit the buffer of a host call.
const MAX_NAME_SHOWN: usize = 80;

/// The configuration's command or an entry point, with its environment. There is no way to one but through the checks.
pub struct Program {
    /// The first is the path.
    args: Vec<Vec<u8>>,
    env: Strings,
    command: Option<&'static Command>,
    /// The host's choice, which goes only with an entry point.
    chosen_user: Option<User>,
    pub(super) may_lie_on_host: bool,
}

impl Program {
    /// `args`, `env` and `overrides` are the host's.
    pub fn check(
        config: &'static Config,
        args: Vec<Vec<u8>>,
        env: &[Vec<u8>],
        overrides: Overrides,
    ) -> core::result::Result<Self, StartError> {
        let command = config.command.as_ref().filter(|command| is_command(command, &args));
        let is_entry_point = args.first().is_some_and(|path| is_entry_point(config, path));
        if command.is_none() && !is_entry_point {
            return Err(StartError::NotAnEntryPoint);
        }
        let Overrides { user: chosen_user, env: chosen_env } = overrides;
        if let Some(user) = &chosen_user {
            check_user(config, user, is_entry_point)?;
        }
        chosen_env.iter().try_for_each(|variable| check_variable(config, variable))?;
        let user = chosen_user.as_ref().or(command.and_then(|command| command.user.as_ref()));
        let env = environment(config, user.and_then(|user| user.home.as_deref()), env, &chosen_env);
        Ok(Self { args, env, command, chosen_user, may_lie_on_host: config.debuggable })
    }

    /// Gives the first process the command's user.
    pub(super) fn assume_user(&self, task: &Task) {
        if let Some(user) = self.chosen_user.as_ref().or(self.command.and_then(|command| command.user.as_ref())) {
            task.process.set_credentials(user.id, user.group, user.supplementary.clone());
        }
    }

    pub(super) fn enter_directory(&self, task: &Task) -> core::result::Result<(), StartError> {
        let enter = |directory: &str| task.process.directories.enter(task, directory.as_bytes());
        let directory = match (self.command.and_then(|command| command.directory.as_deref()), &self.chosen_user) {
            (Some(directory), _) => directory,
            (None, Some(user)) if user.home.as_deref().is_none_or(|home| enter(home).is_err()) => "/",
            (None, _) => return Ok(()),
        };
        enter(directory).map_err(|error| {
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

/// The user of the command is measured with it, so no grant changes that.
fn check_user(config: &Config, user: &User, is_entry_point: bool) -> core::result::Result<(), StartError> {
    let reason = if !is_entry_point {
        "the command of Occlum.json runs only as its own user; drop --user"
    } else if config.users.as_ref().is_some_and(|granted| granted.iter().all(|(_, granted)| granted != user)) {
        "this enclave starts no program as that user; add it to allow_users in Occlum.json, and run `occlum build`"
    } else {
        return Ok(());
    };
    Err(StartError::Refused(reason.into()))
}

fn check_variable(config: &Config, variable: &[u8]) -> core::result::Result<(), StartError> {
    match name(variable) {
        Some(name) if config.debuggable || names_variable(&config.untrusted_env, name) => Ok(()),
        name => Err(StartError::Refused(format!(
            "this enclave does not let the host set {}; add it to env.untrusted in Occlum.json, and run `occlum build`",
            name.map_or(&[][..], |name| &name[..name.len().min(MAX_NAME_SHOWN)]).escape_ascii()
        ))),
    }
}

fn name(variable: &[u8]) -> Option<&[u8]> {
    variable.iter().position(|&byte| byte == b'=').map(|end| &variable[..end]).filter(|name| !name.contains(&0))
}

/// The configuration's variables, but for those that the host may set and has, and then the host's. The `chosen` ones
/// have been checked, and count over the `offered` ones.
fn environment(config: &Config, home: Option<&str>, offered: &[Vec<u8>], chosen: &[Vec<u8>]) -> Strings {
    fn named(variables: &[Vec<u8>]) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        variables.iter().filter_map(|variable| Some((name(variable)?, variable.as_slice())))
    }
    let allowed = named(offered).rev().filter(|(name, _)| names_variable(&config.untrusted_env, name));
    let from_host: BTreeMap<_, _> = allowed.chain(named(chosen)).collect();
    let home = home.map(|home| format!("HOME={home}"));
    let fixed =
        config.env.iter().map(|variable| home.as_ref().filter(|_| variable.starts_with("HOME=")).unwrap_or(variable));
    fixed
        .map(String::as_bytes)
        .filter(|variable| !name(variable).is_some_and(|name| from_host.contains_key(name)))
        .chain(from_host.values().copied())
        .collect()
}

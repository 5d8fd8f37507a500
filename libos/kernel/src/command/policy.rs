//! What the configuration lets the host choose about a command.

use alloc::string::String;

use occlum_abi::{Config, StartError};

use crate::loader::stack::Strings;
use crate::prelude::*;

/// An entry point with its arguments and its environment. There is no way to one but through the checks.
pub struct Program {
    /// The first is the path.
    args: Vec<Vec<u8>>,
    env: Strings,
}

impl Program {
    /// `args` and `env` are the host's.
    pub fn check(config: &Config, args: Vec<Vec<u8>>, env: &[Vec<u8>]) -> core::result::Result<Self, StartError> {
        match args.first().is_some_and(|path| is_entry_point(config, path)) {
            true => Ok(Self { args, env: environment(config, env) }),
            false => Err(StartError::NotAnEntryPoint),
        }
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
fn environment(config: &Config, offered: &[Vec<u8>]) -> Strings {
    fn name(variable: &[u8]) -> Option<&[u8]> {
        variable.iter().position(|&byte| byte == b'=').map(|end| &variable[..end])
    }
    let from_host = |wanted: &String| offered.iter().find(|variable| name(variable) == Some(wanted.as_bytes()));
    let from_host: Vec<&[u8]> = config.untrusted_env.iter().filter_map(from_host).map(Vec::as_slice).collect();
    let fixed = config.env.iter().map(|variable| variable.as_bytes());
    fixed
        .filter(|variable| !from_host.iter().any(|other| name(other) == name(variable)))
        .chain(from_host.iter().copied())
        .collect()
}

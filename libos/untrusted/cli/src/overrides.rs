//! `--user` and `-e`. Names become numbers here, and the enclave decides whether the settings grant them.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use occlum_abi::{Overrides, User};

use crate::accounts::Accounts;
use crate::instance::{Instance, SETTINGS_FILE};
use crate::text::quoted;

#[derive(clap::Args, Default)]
#[group(id = "overrides")]
pub struct Options {
    /// Run the program as this user; in production, one that allow_users names
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// Set a variable, or pass this process's on; in production, one that env.untrusted names
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
}

impl Options {
    /// `granted` is the configuration's list of users.
    pub fn resolve(&self, instance: &Instance, granted: Option<&[(String, User)]>) -> Result<Overrides> {
        Ok(Overrides {
            user: self.user.as_ref().map(|name| find_user(instance, name, granted)).transpose()?,
            env: self.env.iter().filter_map(|given| assignment(given).transpose()).collect::<Result<_>>()?,
        })
    }
}

/// A package's accounts are encrypted, so there it knows only the granted names.
fn find_user(instance: &Instance, wanted: &str, granted: Option<&[(String, User)]>) -> Result<User> {
    let Some(granted) = granted else {
        return Accounts::read(instance)?.find(wanted, "--user");
    };
    let has_numbers = |user: &User| wanted == user.id.to_string() || wanted == format!("{}:{}", user.id, user.group);
    let by_name = granted.iter().find(|(name, _)| name == wanted);
    match by_name.or_else(|| granted.iter().find(|(_, user)| has_numbers(user))) {
        Some((_, user)) => Ok(user.clone()),
        None => bail!(
            "this enclave starts no program as {}; add it to allow_users in {SETTINGS_FILE}, and run `occlum build`",
            quoted(wanted)
        ),
    }
}

/// As in `docker run`, a name alone stands for this process's variable, if it has one.
fn assignment(given: &OsString) -> Result<Option<Vec<u8>>> {
    match given.as_bytes() {
        [] | [b'=', ..] => bail!("-e {} names no variable; write -e NAME=value", quoted(given)),
        whole if whole.contains(&b'=') => Ok(Some(whole.into())),
        name => Ok(env::var_os(given).map(|value| [name, b"=", value.as_bytes()].concat())),
    }
}

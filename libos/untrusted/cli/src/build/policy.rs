//! What the enclave will run: its command, and the programs among which the host may choose.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};
use occlum_abi::{Command, MountKind, User};
use serde_json::json;

use crate::accounts::Accounts;
use crate::instance::{Instance, SETTINGS_FILE};
use crate::manifest::shown_path;
use crate::settings::{self, DEFAULT_HOME, Settings};
use crate::text::quoted;

/// `/` would let the host run `cat` on the volume, so it grants nothing in production.
pub fn entry_points(instance: &Instance, settings: &Settings, debuggable: bool) -> Result<Vec<String>> {
    if debuggable {
        return Ok(settings.entry_points.clone());
    }
    let granted: Vec<_> = settings.entry_points.iter().filter(|path| *path != "/").cloned().collect();
    if granted.is_empty() && settings.command.is_none() {
        let program = json!(first_program(instance).unwrap_or("/bin/app".into()));
        bail!(
            "a production enclave runs only what {SETTINGS_FILE} names, and \"/\" is no grant; add \"command\": \
             {{\"program\": {program}, \"arguments\": []}}, or \"entry_points\": [{program}] to let the host choose the \
             arguments, or build with --debug"
        );
    }
    let mut host_mounts = settings.mounts.iter().filter(|mount| matches!(mount.kind, MountKind::Hostfs { .. }));
    let programs = || granted.iter().chain(settings.command.as_ref().map(|command| &command.args[0]));
    let on_host = host_mounts.find_map(|mount| programs().find(|path| Path::new(path).starts_with(&mount.target)));
    if let Some(path) = on_host {
        bail!("{} lies in a hostfs mount, so the host would choose what runs; put it in image/", quoted(path));
    }
    Ok(granted)
}

fn first_program(instance: &Instance) -> Option<String> {
    let entries = fs::read_dir(instance.image_directory().join("bin")).ok()?.flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).min().map(|name| format!("/bin/{name}"))
}

pub fn command(instance: &Instance, settings: &Settings) -> Result<Option<Command>> {
    let Some(settings::Command { args, allow_arguments, user, directory }) = &settings.command else { return Ok(None) };
    if !may_be_in_image(instance, &args[0]) {
        let place = shown_path(Path::new(&args[0][1..]));
        bail!(
            "the command of {SETTINGS_FILE} is {}, and there is no {}; copy it there",
            quoted(&args[0]),
            quoted(place)
        );
    }
    let place = format!("command.user of {SETTINGS_FILE}");
    let mut user = user.as_ref().map(|user| Accounts::read(instance)?.find(user, &place)).transpose()?;
    let start = |user: &User| user.home.clone().filter(|home| may_be_in_image(instance, home)).unwrap_or("/".into());
    let directory = directory.clone().or(user.as_ref().map(start));
    if let Some(user) = &mut user
        && !settings.env.iter().any(|variable| variable == DEFAULT_HOME)
    {
        user.home = None;
    }
    Ok(Some(Command { args: args.clone(), allow_arguments: *allow_arguments, user, directory }))
}

/// As whom the host may start an entry point. `None` is anyone.
pub fn users(instance: &Instance, settings: &Settings, debuggable: bool) -> Result<Option<Vec<(String, User)>>> {
    let Some(names) = &settings.allow_users else { return Ok((!debuggable).then(Vec::new)) };
    let (accounts, place) = (Accounts::read(instance)?, format!("allow_users of {SETTINGS_FILE}"));
    names.iter().map(|name| Ok((name.clone(), accounts.find(name, &place)?))).collect::<Result<_>>().map(Some)
}

/// Where a link leads is left to the enclave.
fn may_be_in_image(instance: &Instance, path: &str) -> bool {
    let relative = Path::new(path.trim_start_matches('/'));
    let on_host = |path: &Path| instance.image_directory().join(path);
    on_host(relative).exists() || relative.ancestors().any(|path| on_host(path).is_symlink())
}

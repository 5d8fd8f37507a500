//! What the enclave will run: its command, and the programs among which the host may choose.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use occlum_abi::{Command, MountKind, User};
use serde_json::json;

use crate::instance::{Instance, SETTINGS_FILE};
use crate::manifest::shown_path;
use crate::settings::{self, DEFAULT_HOME, Settings};
use crate::text::quoted;

const MAX_ACCOUNTS_SIZE: u64 = 16 << 20;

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
    let mut user = user.as_ref().map(|user| find_user(instance, user)).transpose()?;
    let start = |user: &User| user.home.clone().filter(|home| may_be_in_image(instance, home)).unwrap_or("/".into());
    let directory = directory.clone().or(user.as_ref().map(start));
    if let Some(user) = &mut user
        && !settings.env.iter().any(|variable| variable == DEFAULT_HOME)
    {
        user.home = None;
    }
    Ok(Some(Command { args: args.clone(), allow_arguments: *allow_arguments, user, directory }))
}

/// Where a link leads is left to the enclave.
fn may_be_in_image(instance: &Instance, path: &str) -> bool {
    let relative = Path::new(path.trim_start_matches('/'));
    let on_host = |path: &Path| instance.image_directory().join(path);
    on_host(relative).exists() || relative.ancestors().any(|path| on_host(path).is_symlink())
}

/// Looks `USER` or `USER:GROUP` up in the image, as `login` would. A number needs no entry there.
fn find_user(instance: &Instance, wanted: &str) -> Result<User> {
    let (user, group) = wanted.split_once(':').map_or((wanted, None), |(user, group)| (user, Some(group)));
    let (users, groups) = (accounts(instance, "passwd")?, accounts(instance, "group")?);
    let number = |text: &str| text.parse().ok().filter(|&id| id != u32::MAX);
    let id_of = |entries: &[Vec<String>], name: &str, file: &str| {
        number(name).or_else(|| number(&entries.iter().find(|entry| entry[0] == name)?[2])).with_context(|| {
            format!(
                "command.user of {SETTINGS_FILE} names {name:?}, which image/etc/{file} lacks; add it, or give a number"
            )
        })
    };
    let id = id_of(&users, user, "passwd")?;
    let entry = users.iter().find(|entry| entry[0] == user || number(user).is_some() && number(&entry[2]) == Some(id));
    let is_member = |group: &&Vec<String>| entry.is_some_and(|entry| group[3].split(',').any(|name| name == entry[0]));
    let mut supplementary: Vec<_> = groups.iter().filter(is_member).filter_map(|group| number(&group[2])).collect();
    supplementary.sort_unstable();
    Ok(User {
        id,
        group: match group {
            Some(group) => id_of(&groups, group, "group")?,
            None => entry.and_then(|entry| number(&entry[3])).unwrap_or(id),
        },
        supplementary,
        home: Some(
            entry.and_then(|entry| entry.get(5)).filter(|home| home.starts_with('/')).map_or("/".into(), Into::into),
        ),
    })
}

/// The lines of a file in the image's `/etc` that have at least four fields.
fn accounts(instance: &Instance, name: &str) -> Result<Vec<Vec<String>>> {
    let path = instance.image_directory().join("etc").join(name);
    if !path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_ACCOUNTS_SIZE) {
        return Ok(Vec::new());
    }
    let bytes = fs::read(&path).with_context(|| format!("cannot read image/etc/{name}"))?;
    let fields = |line: &str| line.split(':').map(String::from).collect::<Vec<_>>();
    Ok(String::from_utf8_lossy(&bytes).lines().map(fields).filter(|fields| fields.len() >= 4).collect())
}

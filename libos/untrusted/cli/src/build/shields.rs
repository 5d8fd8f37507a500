//! Checks `image/shields` against the settings, and turns the names of callers and owners into what the LibOS compares.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use occlum_abi::Config;
use occlum_abi::shield::{IMAGE_DIRECTORY, PROGRAM, Secret, Shield};

use super::objects::{Objects, Role};
use crate::accounts::Accounts;
use crate::files::PathContext;
use crate::instance::{Instance, SETTINGS_FILE};
use crate::manifest::{Contents, Tree, shown_path};
use crate::settings::{self, Settings};
use crate::text::quoted;

pub fn configure(
    config: Config,
    instance: &Instance,
    settings: &Settings,
    tree: &Tree,
    objects: &Objects,
) -> Result<Config> {
    check_all_are_named(settings, objects)?;
    if settings.shields.is_empty() && settings.secrets.is_empty() {
        return Ok(config);
    }
    settings.shields.iter().try_for_each(|shield| check_files(&shield.name, tree, objects))?;
    if !settings.shields.is_empty() {
        check_hard_links(instance, tree)?;
    }
    let accounts = Accounts::read(instance)?;
    let usual_owner = config.command.as_ref().and_then(|it| it.user.as_ref()).map_or((0, 0), |it| (it.id, it.group));
    let secret = |settings::Secret { name, user }: &settings::Secret| {
        let user = user.as_ref().map(|user| accounts.find(user, &format!("secrets of {SETTINGS_FILE}"))).transpose()?;
        Ok(Secret { name: name.clone(), owner: user.map_or(usual_owner, |user| (user.id, user.group)) })
    };
    let config = Config {
        shields: settings.shields.iter().map(|shield| resolve(shield, &accounts, tree)).collect::<Result<_>>()?,
        secrets: settings.secrets.iter().map(secret).collect::<Result<_>>()?,
        ..config
    };
    super::check_size(&config).and(Ok(config))
}

fn resolve(shield: &settings::Shield, accounts: &Accounts, tree: &Tree) -> Result<Shield> {
    let place = |key| format!("shields.{}.callers.{key} of {SETTINGS_FILE}", shield.name);
    let user = |name: &String| Ok(accounts.find(name, &place("users"))?.id);
    let program = |path: &String| {
        let is_file = |found: &PathBuf| {
            tree.get(found).is_some_and(|it| matches!(it.contents, Contents::File { is_elf: true, .. }))
        };
        match tree.resolve(Path::new(path)).filter(is_file) {
            Some(found) => Ok(format!("/{}", found.to_string_lossy())),
            None => bail!(
                "{} names {}, which is no compiled program in image/; correct the path, and for a script name its \
                 interpreter",
                place("programs"),
                quoted(path)
            ),
        }
    };
    Ok(Shield {
        name: shield.name.clone(),
        scope: shield.scope,
        users: shield.users.as_ref().map(|users| users.iter().map(user).collect::<Result<_>>()).transpose()?,
        programs: shield.programs.as_ref().map(|paths| paths.iter().map(program).collect()).transpose()?,
        allowed: shield.allowed,
    })
}

/// Without its entry in the settings, every program could read a shield's files.
fn check_all_are_named(settings: &Settings, objects: &Objects) -> Result<()> {
    for path in objects.keys() {
        if let [top, name, program] = path.iter().collect::<Vec<_>>()[..]
            && (top, program) == (IMAGE_DIRECTORY.as_ref(), PROGRAM.as_ref())
            && settings.shields.iter().all(|shield| *name != *shield.name)
        {
            bail!(
                "{} is a shield that {SETTINGS_FILE} does not name; add \"shields\": {{{:?}: {{}}}}, or move its \
                 directory out of image/{IMAGE_DIRECTORY}",
                quoted(shown_path(path)),
                name.to_string_lossy()
            );
        }
    }
    Ok(())
}

fn check_files(name: &str, tree: &Tree, objects: &Objects) -> Result<()> {
    let directory = Path::new(IMAGE_DIRECTORY).join(name);
    let (program, etc) = (directory.join(PROGRAM), directory.join("etc"));
    let is_link = |path: &&Path| tree.get(path).is_some_and(|it| matches!(it.contents, Contents::Symlink { .. }));
    if let Some(link) = program.ancestors().chain([&*etc]).find(is_link) {
        bail!(
            "{} is a symbolic link, and other programs could reach what it leads to; put a copy there",
            quoted(shown_path(link))
        );
    }
    if tree.get(&etc).is_some_and(|it| it.contents != Contents::Directory) {
        bail!("{} is not a directory; put the shield's files in one of that name", quoted(shown_path(&etc)));
    }
    let problem = match objects.get(&program) {
        None if tree.get(&program).is_none() => "is missing",
        None => "is not an executable program",
        Some(object) if object.role != Role::Executable || !object.headers.has_note => "has no guards",
        Some(object) if object.headers.is_movable || object.headers.interpreter.is_some() => "is not linked statically",
        Some(_) => return Ok(()),
    };
    bail!(
        "{}, the program of the shield {name}, {problem}; make it with `occlum-gcc --shield=HEADER`",
        quoted(shown_path(&program))
    )
}

/// A file that has a second name outside is no secret.
fn check_hard_links(instance: &Instance, tree: &Tree) -> Result<()> {
    let files = tree.entries().filter(|(_, entry)| matches!(entry.contents, Contents::File { .. }));
    let (private, others): (Vec<_>, Vec<_>) = files.partition(|(path, _)| path.starts_with(IMAGE_DIRECTORY));
    let private: HashMap<_, _> = private.into_iter().map(|(path, entry)| (entry.inode(), path)).collect();
    let device = |path: &Path| fs::metadata(instance.image_directory().join(path)).cannot("read", &shown_path(path));
    for (path, entry) in others {
        if let Some(original) = private.get(&entry.inode())
            && device(path)?.dev() == device(original)?.dev()
        {
            bail!(
                "{} is a hard link to {}, which only its shield may read; remove it",
                quoted(shown_path(path)),
                quoted(shown_path(original))
            );
        }
    }
    Ok(())
}

/// Anyone can read a public image, and so a key that a shield has there.
pub fn check_public(instance: &Instance, config: &Config, tree: &Tree) -> Result<()> {
    let is_private = |path: &Path| !config.shields.is_empty() && path.starts_with(IMAGE_DIRECTORY);
    for (path, entry) in tree.entries().filter(|(path, _)| is_private(path)) {
        let shown = shown_path(path);
        if matches!(entry.contents, Contents::File { is_elf: false, .. })
            && super::secrets::has_private_key(&fs::read(instance.image_directory().join(path)).cannot("read", &shown)?)
        {
            bail!(
                "{} holds a private key, and anyone can read a public package; remove it, and have the shield make its \
                 key or send that with `occlum provision --secret`",
                quoted(shown)
            );
        }
    }
    Ok(())
}

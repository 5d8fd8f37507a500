//! Makes what the packages' maintainer scripts and triggers would have made, as far as programs need it to run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::database::{Control, Database};
use super::script::{self, Action, NewUser};
use super::unpack::SCRIPTS;
use crate::accounts::Accounts;
use crate::rootfs::{Kind, Node, Rootfs};

const SYSTEM_IDS: Range<u32> = 100..1000;
const NO_HOME: &str = "/nonexistent";
const CERTIFICATES: [&str; 2] = ["usr/share/ca-certificates", "usr/local/share/ca-certificates"];
const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";

/// What these packages' scripts do in ways that cannot be read from them, in the format of `tmpfiles.d`.
const SUPPLEMENTS: [(&str, &str); 6] = [
    (
        "base-files",
        "C /etc/profile - - - - /usr/share/base-files/profile
         d /run/lock 1777 root root
         L+ /var/run - - - - ../run
         L+ /var/lock - - - - ../run/lock
         d /usr/local/bin 755 root root
         d /usr/local/lib 755 root root",
    ),
    ("libc-bin", "C /etc/nsswitch.conf - - - - /usr/share/libc-bin/nsswitch.conf"),
    (
        "nginx-common",
        "L /etc/nginx/sites-enabled/default - - - - ../sites-available/default
         C /var/www/html/index.nginx-debian.html - - - - /usr/share/nginx/html/index.html",
    ),
    ("postgresql-common", "d /var/lib/postgresql 755 postgres postgres"),
    ("redis-server", "z /etc/redis/redis.conf - redis redis"),
    ("redis-tools", "d /var/lib/redis 750 redis redis\nd /var/log/redis 2750 redis adm\nd /run/redis 2755 redis redis"),
];

/// `added` has the places of the `new` packages' files. Returns the packages whose scripts could not be read in full.
pub fn configure(tree: &mut Rootfs, database: &Database, new: &[&Control], added: &[PathBuf]) -> Result<Vec<String>> {
    let added_in = |tree: &Rootfs, directory: &str| {
        added
            .iter()
            .filter(|place| place.parent() == Some(Path::new(directory)))
            .map(|it| tree.text(it))
            .collect::<Result<Vec<_>>>()
    };
    let mut accounts = Accounts::parse(|path| tree.text(path))?;
    tree.text("usr/share/base-passwd/passwd.master")?.lines().for_each(|line| accounts.users.add(line));
    tree.text("usr/share/base-passwd/group.master")?.lines().for_each(|line| accounts.groups.add(line));
    let mut actions: Vec<_> =
        added_in(tree, "usr/lib/sysusers.d")?.iter().flat_map(|it| script::declared(it)).collect();
    let mut unreadable = Vec::new();
    for control in new {
        let own = actions_of(tree, control)?;
        unreadable.extend(own.contains(&Action::Unreadable).then(|| control.name.clone()));
        actions.extend(own);
    }
    add_accounts(tree, &mut accounts, &actions)?;

    let supplements = SUPPLEMENTS.iter().filter(|(name, _)| new.iter().any(|control| control.name == *name));
    for line in supplements.flat_map(|(_, lines)| lines.lines()) {
        make(tree, &accounts, line)?;
    }
    // The other lines are about a whole machine, and most of them about cleaning it.
    for line in added_in(tree, "usr/lib/tmpfiles.d")?.iter().flat_map(|text| text.lines()) {
        if line.starts_with(['d', 'D']) && !line.contains('%') {
            make(tree, &accounts, line)?;
        }
    }
    link_alternatives(tree, database, new)?;
    if added.iter().any(|place| CERTIFICATES.iter().any(|top| place.starts_with(top))) {
        bundle_certificates(tree)?;
    }
    Ok(unreadable)
}

fn actions_of(tree: &Rootfs, control: &Control) -> Result<Vec<Action>> {
    let scripts = SCRIPTS.iter().map(|name| tree.text(control.info(name))).collect::<Result<Vec<_>>>()?;
    Ok(scripts.iter().flat_map(|text| script::actions(text)).collect())
}

fn add_accounts(tree: &mut Rootfs, accounts: &mut Accounts, actions: &[Action]) -> Result<()> {
    for action in actions {
        match action {
            Action::Group(name) => drop(add_group(accounts, name)?),
            Action::User(user) if accounts.users.id(&user.name).is_none() => add_user(tree, accounts, user)?,
            _ => {}
        }
    }
    for action in actions {
        if let Action::Member { user, group } = action {
            accounts.add_member(user, group);
        }
    }
    [&accounts.users, &accounts.groups].into_iter().try_for_each(|table| tree.write(table.path, table.text()))
}

fn add_group(accounts: &mut Accounts, name: &str) -> Result<u32> {
    let id = accounts.groups.id(name).or_else(|| accounts.groups.free_id(SYSTEM_IDS));
    let id = id.context("image/etc/group has no number left for a system group")?;
    accounts.groups.add(&format!("{name}:x:{id}:"));
    Ok(id)
}

fn add_user(tree: &mut Rootfs, accounts: &mut Accounts, user: &NewUser) -> Result<()> {
    let group = add_group(accounts, &user.group)?;
    let id = accounts.users.free_id(SYSTEM_IDS).context("image/etc/passwd has no number left for a system user")?;
    let (home, shell) = (user.home.as_deref().unwrap_or(NO_HOME), user.shell.as_deref().unwrap_or("/usr/sbin/nologin"));
    accounts.users.add(&format!("{}:x:{id}:{group}::{home}:{shell}", user.name));
    if user.makes_home && home != NO_HOME && Path::new(home).file_name().is_some() {
        tree.add(home, Node { owner: (id, group), ..Node::DIRECTORY })?;
    }
    Ok(())
}

/// Carries out a line of `tmpfiles.d`: a type, a path, a mode, a user, a group, an age and an argument.
fn make(tree: &mut Rootfs, accounts: &Accounts, line: &str) -> Result<()> {
    let mut fields = line.split_whitespace();
    let [kind, path, mode, user, group, _, argument] = std::array::from_fn(|_| fields.next().unwrap_or("-"));
    match kind {
        "C" if tree.find(argument).is_some() => tree.add(path, Node::file(tree.read(argument)?))?,
        "L" => tree.add(path, Node::link(argument))?,
        "L+" if tree.below(&tree.locate(path)?).next().is_none() => drop(tree.put(path, Node::link(argument))?),
        "d" | "D" | "z" => {
            if kind != "z" {
                tree.add(path, Node::DIRECTORY)?;
            }
            if let Some(node) = tree.find_mut(path) {
                node.mode = u32::from_str_radix(mode, 8).unwrap_or(node.mode);
                node.owner = (accounts.users.id(user).unwrap_or(0), accounts.groups.id(group).unwrap_or(0));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Links each group to its choice with the highest priority, if that is a new package's. Other links may be the user's.
fn link_alternatives(tree: &mut Rootfs, database: &Database, new: &[&Control]) -> Result<()> {
    let mut best = BTreeMap::new();
    for control in database.packages() {
        let is_new = new.iter().any(|new| new.name == control.name);
        for action in actions_of(tree, control)? {
            if let Action::Alternative { priority, choices } = action
                && tree.find(&choices[0].target).is_some()
                && best.get(&choices[0].name).is_none_or(|(rank, _)| *rank < (priority, !is_new))
            {
                best.insert(choices[0].name.clone(), ((priority, !is_new), choices));
            }
        }
    }
    for choice in best.into_values().filter(|((_, is_old), _)| !is_old).flat_map(|(_, choices)| choices) {
        if tree.find(&choice.target).is_some() {
            let switch = Path::new("/etc/alternatives").join(&choice.name);
            tree.put(&switch, Node::link(&choice.target))?;
            tree.add(&choice.link, Node::link(switch))?;
        }
    }
    Ok(())
}

fn bundle_certificates(tree: &mut Rootfs) -> Result<()> {
    let mut bundle = String::new();
    for (place, node) in CERTIFICATES.iter().flat_map(|top| tree.below(Path::new(top))) {
        if matches!(node.kind, Kind::File(_)) && place.extension().is_some_and(|it| it == "crt") {
            bundle.extend([tree.text(place)?.trim_end(), "\n"]);
        }
    }
    tree.write(BUNDLE, bundle)
}

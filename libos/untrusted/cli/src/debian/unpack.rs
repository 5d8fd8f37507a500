//! Puts packages' files in a tree, as dpkg would, but replaces no file of the user's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::apt::Deb;
use super::database::Database;
use crate::build::progress;
use crate::manifest::shown_path;
use crate::rootfs::{Kind, Node, Rootfs, Spool, archive};
use crate::text::quoted;

/// On Debian 12 each of these is a link to the same name in `/usr`.
const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];
/// As in Debian's slim container images. Each package's `copyright` stays.
const LEFT_OUT: [&str; 4] = ["usr/share/doc", "usr/share/info", "usr/share/lintian", "usr/share/man"];
pub const SCRIPTS: [&str; 2] = ["preinst", "postinst"];

pub struct Unpacked {
    /// The places of the files that were put in the tree.
    pub added: Vec<PathBuf>,
    /// Those of the user's files that a package has too, outside `/etc`.
    pub kept: Vec<PathBuf>,
}

pub fn merge_usr(tree: &mut Rootfs) -> Result<()> {
    for top in MERGED.map(Path::new) {
        let in_usr = Path::new("usr").join(top);
        if tree.at(top).is_some_and(|node| !node.is_directory()) || tree.resolve(&in_usr)? != in_usr {
            continue;
        }
        tree.add(&in_usr, Node::DIRECTORY)?;
        let moved: Vec<_> = tree.below(top).map(|(place, node)| (place.to_owned(), node.clone())).collect();
        for (place, mut node) in moved {
            let new = Path::new("usr").join(&place);
            if let Kind::Link(target) = &mut node.kind
                && target.starts_with("..")
            {
                *target = Path::new("/").join(tree.locate(place.with_file_name(&*target))?);
            }
            match tree.at(&new) {
                // One is only another name for the other.
                Some(_) if matches!(node.kind, Kind::Link(_)) && tree.resolve(&place)? == tree.resolve(&new)? => {}
                Some(old) if !(old.is_directory() && node.is_directory()) && tree.resolve(&new)? != place => bail!(
                    "Debian's /{} is its /usr/{0}, but there are both {} and {}; remove one",
                    top.display(),
                    quoted(shown_path(&place)),
                    quoted(shown_path(&new))
                ),
                _ => drop(tree.put(new, node)?),
            }
        }
        tree.put(top, Node::link(in_usr))?;
    }
    Ok(())
}

pub fn unpack(debs: &[&Deb], tree: &mut Rootfs, spool: &mut Spool, database: &mut Database) -> Result<Unpacked> {
    let is_new = |name: &str| debs.iter().any(|deb| deb.control.name == name);
    let mut packaged = database.files(tree, |name| !is_new(name))?;
    remove_old_versions(tree, &database.files(tree, is_new)?, &packaged);
    let mut unpacked = Unpacked { added: Vec::new(), kept: Vec::new() };
    for deb in progress::count("Unpacking", debs.len()).wrap_iter(debs.iter()) {
        let mut paths = Vec::new();
        let mut visit = |path: &Path, item: archive::Item| {
            if LEFT_OUT.iter().any(|top| path.starts_with(top)) && !path.ends_with("copyright") {
                return Ok(());
            }
            let Some(node) = item.into_node(tree)? else { return Ok(()) };
            let place = tree.locate(path)?;
            match tree.at(&place) {
                // A directory and a link to one stand in for each other.
                Some(old) if old.is_directory() && matches!(node.kind, Kind::Link(_)) => {}
                Some(_) if node.is_directory() && tree.find(&place).is_some_and(Node::is_directory) => {}
                Some(old) if old.is_directory() || node.is_directory() => {
                    bail!("{} is in its way; remove that", quoted(shown_path(&place)))
                }
                Some(_) if is_configuration(&place) => {}
                Some(_) if !packaged.contains(&place) => {
                    unpacked.kept.push(place);
                    return Ok(());
                }
                _ => {
                    packaged.insert(tree.put(&place, node)?);
                    unpacked.added.push(place);
                }
            }
            paths.push(path.to_owned());
            Ok(())
        };
        let files = deb.unpack("--fsys-tarfile", |tar| archive::read(tar, spool, &mut visit));
        let recorded = files.and_then(|()| keep_scripts(deb, tree, spool));
        recorded.and_then(|()| database.record(tree, &deb.control, &paths)).context(deb.control.name.clone())?;
    }
    Ok(unpacked)
}

fn is_configuration(place: &Path) -> bool {
    place.starts_with("etc")
}

fn remove_old_versions(tree: &mut Rootfs, old: &HashSet<PathBuf>, of_others: &HashSet<PathBuf>) {
    for place in old.difference(of_others).filter(|place| !is_configuration(place)) {
        if !tree.find(place).is_some_and(Node::is_directory) {
            tree.remove(place);
        }
    }
}

/// They are only ever read.
fn keep_scripts(deb: &Deb, tree: &mut Rootfs, spool: &mut Spool) -> Result<()> {
    for name in SCRIPTS {
        tree.remove(&tree.locate(deb.control.info(name))?);
    }
    deb.unpack("--ctrl-tarfile", |tar| {
        archive::read(tar, spool, |path, item| match (SCRIPTS.iter().find(|name| path == Path::new(name)), item) {
            (Some(name), archive::Item::Node(Node { kind: Kind::File(script), .. })) => {
                tree.write(deb.control.info(name), script.read()?)
            }
            _ => Ok(()),
        })
    })
}

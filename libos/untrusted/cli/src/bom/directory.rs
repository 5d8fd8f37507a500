//! Plans the copy of a directory as `rsync -a --copy-unsafe-links --exclude`, which the original runs, would make it.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Result, bail};
use glob::{MatchOptions, Pattern};

use super::plan::{Item, Plan};
use crate::document::Node;
use crate::files::{PathContext, if_exists};
use crate::text::quoted;

/// A pattern in rsync's manner: it matches the end of a path, or all of it if it starts with a slash.
pub struct Exclude {
    pattern: Pattern,
    only_directories: bool,
}

impl Exclude {
    pub fn read(node: &Node) -> Result<Self> {
        let text = node.string()?;
        let name = text.trim_end_matches('/');
        let pattern = Pattern::new(&name.strip_prefix('/').map_or_else(|| format!("**/{name}"), str::to_owned));
        let pattern = pattern.map_err(|error| node.error(format_args!("is not a pattern: {}", error.msg)))?;
        Ok(Self { pattern, only_directories: text.ends_with('/') })
    }

    fn matches(&self, name: &Path, is_directory: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        (is_directory || !self.only_directories) && self.pattern.matches_with(&name.to_string_lossy(), options)
    }
}

struct Walk<'a> {
    plan: &'a mut Plan,
    destination: &'a Path,
    excludes: &'a [Exclude],
    /// The root, which a copy must not take in, whatever holds it.
    root: Option<(u64, u64)>,
    /// The directories that the walk is in.
    ancestors: Vec<(u64, u64)>,
}

/// Plans to copy `source` to `destination/name`. With an empty name, its contents go into `destination`.
pub fn add(plan: &mut Plan, source: &Path, destination: &Path, name: &Path, excludes: &[Exclude]) -> Result<()> {
    let metadata = fs::metadata(source).cannot("read", source)?;
    let root = fs::metadata(plan.root()).ok().map(|root| identity(&root));
    let mut walk = Walk { plan, destination, excludes, root, ancestors: Vec::new() };
    if name.as_os_str().is_empty() {
        walk.contents(source, name, &metadata)
    } else {
        walk.entry(source, name, metadata)
    }
}

impl Walk<'_> {
    fn entry(&mut self, source: &Path, name: &Path, mut metadata: Metadata) -> Result<()> {
        let destination = self.destination.join(name);
        if self.is_excluded(name, &metadata) {
            return Ok(());
        }
        if metadata.is_symlink() {
            let target = fs::read_link(source).cannot("read", source)?;
            if stays_inside(name, &target) {
                return self.plan.put(&destination, Item::Link { target });
            }
            let Some(followed) = if_exists(fs::metadata(source)).cannot("follow the link", source)? else {
                // It may well be meant for a file of the image.
                eprintln!("occlum: note: {} leads to nothing on this machine, so it stays a link", quoted(source));
                return self.plan.put(&destination, Item::Link { target });
            };
            metadata = followed;
        }
        if !metadata.is_dir() {
            self.plan.put(&destination, Item::file(source, metadata)?)
        } else if self.is_excluded(name, &metadata) || Some(identity(&metadata)) == self.root {
            Ok(())
        } else {
            self.plan.make_directory(&destination, metadata.mode())?;
            self.contents(source, name, &metadata)
        }
    }

    fn contents(&mut self, source: &Path, name: &Path, metadata: &Metadata) -> Result<()> {
        if self.ancestors.contains(&identity(metadata)) {
            bail!("{} leads back to a directory that holds it; add it to excludes", quoted(source));
        }
        self.ancestors.push(identity(metadata));
        for entry in fs::read_dir(source).cannot("read", source)? {
            let entry = entry.cannot("read", source)?;
            let path = entry.path();
            self.entry(&path, &name.join(entry.file_name()), entry.metadata().cannot("read", &path)?)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    fn is_excluded(&self, name: &Path, metadata: &Metadata) -> bool {
        self.excludes.iter().any(|exclude| exclude.matches(name, metadata.is_dir()))
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Whether the link `name` to `target` means the same in the copy.
fn stays_inside(name: &Path, target: &Path) -> bool {
    let depth = target.components().try_fold(name.components().count() - 1, |depth, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    });
    depth.is_some()
}

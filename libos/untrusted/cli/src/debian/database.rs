//! Which packages an image has, and their files. The record is dpkg's own, so apt and vulnerability scanners read it.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::rootfs::Rootfs;

pub const STATUS: &str = "var/lib/dpkg/status";
const INFO: &str = "var/lib/dpkg/info";
const INSTALLED: &str = "install ok installed";

/// A package's paragraph of fields.
#[derive(Clone)]
pub struct Control {
    pub name: String,
    text: String,
}

impl Control {
    pub fn new(text: &str) -> Option<Self> {
        let mut control = Self { name: String::new(), text: text.trim().into() };
        control.name = control.field("Package").into();
        is_package_name(&control.name).then_some(control)
    }

    /// Its first line, or nothing.
    pub fn field(&self, name: &str) -> &str {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().trim()
    }

    pub fn recommends(&self, name: &str) -> bool {
        self.field("Recommends").split(',').any(|wish| wish.split_whitespace().next() == Some(name))
    }

    /// Where dpkg keeps the package's `list`, `postinst` and so on.
    pub fn info(&self, kind: &str) -> PathBuf {
        let architecture = if self.field("Multi-Arch") == "same" { ":amd64" } else { "" };
        Path::new(INFO).join(format!("{}{architecture}.{kind}", self.name))
    }
}

pub fn is_package_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "+-.".contains(c))
}

pub struct Database(BTreeMap<String, Control>);

impl Database {
    pub fn read(tree: &Rootfs) -> Result<Self> {
        Ok(Self(tree.text(STATUS)?.split("\n\n").filter_map(Control::new).map(|it| (it.name.clone(), it)).collect()))
    }

    pub fn packages(&self) -> impl Iterator<Item = &Control> {
        self.0.values().filter(|control| control.field("Status").ends_with(" installed"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.packages().any(|control| control.name == name)
    }

    /// The places of the files that the `chosen` packages have brought.
    pub fn files(&self, tree: &Rootfs, is_chosen: impl Fn(&str) -> bool) -> Result<HashSet<PathBuf>> {
        let mut places = HashSet::new();
        for control in self.packages().filter(|control| is_chosen(&control.name)) {
            let list = tree.read(control.info("list"))?;
            places
                .extend(list.split(|&byte| byte == b'\n').filter_map(|path| tree.locate(OsStr::from_bytes(path)).ok()));
        }
        Ok(places)
    }

    pub fn record(&mut self, tree: &mut Rootfs, control: &Control, paths: &[PathBuf]) -> Result<()> {
        let lines = paths.iter().flat_map(|path| [b"/", path.as_os_str().as_bytes(), b"\n"]);
        tree.write(control.info("list"), lines.collect::<Vec<_>>().concat())?;
        let text = format!("{}\nStatus: {INSTALLED}", control.text);
        self.0.insert(control.name.clone(), Control { text, ..control.clone() });
        Ok(())
    }

    pub fn text(&self) -> String {
        self.0.values().map(|control| format!("{}\n\n", control.text)).collect()
    }
}

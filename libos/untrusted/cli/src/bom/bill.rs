//! One bill of materials, read into steps. Nothing here touches a file.

use std::env;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::directory::Exclude;
use crate::document::{Document, Node, Object};
use crate::manifest::Digest;

#[derive(Default)]
pub struct Bill<'a> {
    pub excludes: Vec<Exclude>,
    pub steps: Vec<Step<'a>>,
}

pub struct Step<'a> {
    /// What a mistake is blamed on.
    pub node: Node<'a>,
    /// Relative to the root, with no `..`.
    pub destination: PathBuf,
    pub action: Action,
    /// Whether the libraries that its files need are copied too.
    pub autodep: bool,
}

pub enum Action {
    MakeDirectory,
    MakeLink {
        target: PathBuf,
    },
    /// Into the destination: the directory itself, or its contents if it is written with a final slash.
    CopyDirectory {
        source: PathBuf,
    },
    /// A `from` that stands alone. The original starts it at the current directory, unlike every other source.
    CopyContents {
        source: PathBuf,
    },
    CopyFile {
        source: PathBuf,
        digest: Option<Digest>,
    },
}

impl Action {
    /// The original's order, which decides what replaces what.
    fn rank(&self) -> u8 {
        match self {
            Self::MakeDirectory => 0,
            Self::MakeLink { .. } => 1,
            Self::CopyDirectory { .. } | Self::CopyContents { .. } => 2,
            Self::CopyFile { .. } => 3,
        }
    }
}

fn top(document: &Document) -> Result<Object<'_>> {
    document.root().object(&["targets", "includes", "excludes"])
}

pub fn includes(document: &Document) -> Result<Vec<Node<'_>>> {
    top(document)?.list("includes", Ok)
}

impl<'a> Bill<'a> {
    pub fn read(document: &'a Document) -> Result<Self> {
        let top = top(document)?;
        let mut bill = Self { excludes: top.list("excludes", |node| Exclude::read(&node))?, ..Self::default() };
        top.list("targets", |node| bill.read_target(&node))?;
        bill.steps.sort_by_key(|step| step.action.rank());
        Ok(bill)
    }

    fn push(&mut self, node: Node<'a>, destination: PathBuf, action: Action) -> Result<()> {
        if destination.file_name().is_none() && matches!(action, Action::MakeLink { .. } | Action::CopyFile { .. }) {
            return Err(node.error("would replace the root; give it a name"));
        }
        self.steps.push(Step { node, destination, action, autodep: true });
        Ok(())
    }

    fn read_target(&mut self, node: &Node<'a>) -> Result<()> {
        let entry = node.object(&["target", "mkdirs", "createlinks", "copy"])?;
        let target_node = entry.require("target")?;
        let target = destination(Path::new(""), &target_node)?;
        self.push(target_node, target.clone(), Action::MakeDirectory)?;
        entry.list("mkdirs", |node| self.push(node.clone(), destination(&target, &node)?, Action::MakeDirectory))?;
        entry.list("createlinks", |node| {
            let link = node.object(&["src", "linkname"])?;
            let action = Action::MakeLink { target: path(&link.require("src")?)? };
            self.push(node, destination(&target, &link.require("linkname")?)?, action)
        })?;
        entry.list("copy", |node| self.read_copy(&node, &target)).map(drop)
    }

    fn read_copy(&mut self, node: &Node<'a>, target: &Path) -> Result<()> {
        let copy = node.object(&["files", "dirs", "from", "autodep"])?;
        self.with_autodep(&copy, |bill| bill.read_sources(node, &copy, target))
    }

    /// Turns `autodep` off for the steps that `read` adds, if `object` says so.
    fn with_autodep(&mut self, object: &Object, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (first, autodep) = (self.steps.len(), object.get("autodep").map_or(Ok(true), |node| node.boolean())?);
        read(self).map(|()| self.steps[first..].iter_mut().for_each(|step| step.autodep &= autodep))
    }

    fn read_sources(&mut self, node: &Node<'a>, copy: &Object<'a>, target: &Path) -> Result<()> {
        if copy.get("dirs").is_none() && copy.get("files").is_none() {
            let from = copy.get("from").ok_or_else(|| node.error("needs \"files\", \"dirs\" or \"from\""))?;
            let action = Action::CopyContents { source: path(&from)? };
            return self.push(from, target.to_owned(), action);
        }
        let from = copy.get("from").map(|node| path(&node)).transpose()?.unwrap_or_default();
        copy.list("dirs", |node| {
            let action = Action::CopyDirectory { source: from.join(path(&node)?) };
            self.push(node, target.to_owned(), action)
        })?;
        copy.list("files", |node| self.read_file(node, &from, target)).map(drop)
    }

    fn read_file(&mut self, node: Node<'a>, from: &Path, target: &Path) -> Result<()> {
        if !node.is_object() {
            return self.push_file(node, None, None, [from, target]);
        }
        let file = node.object(&["name", "hash", "rename", "autodep"])?;
        let (name, digest) = (file.require("name")?, file.get("hash").map(|node| digest(&node)).transpose()?);
        self.with_autodep(&file, |bill| bill.push_file(name, file.get("rename"), digest, [from, target]))
    }

    fn push_file(
        &mut self,
        name: Node<'a>,
        rename: Option<Node>,
        digest: Option<Digest>,
        [from, target]: [&Path; 2],
    ) -> Result<()> {
        let source = from.join(path(&name)?);
        let destination = match rename {
            Some(rename) => destination(target, &rename)?,
            None => target.join(source.file_name().ok_or_else(|| name.expected("the name of a file"))?),
        };
        self.push(name, destination, Action::CopyFile { source, digest })
    }
}

/// Reads a path, with `$NAME`, `${NAME}` and `${NAME:-default}` taken from the environment.
pub fn path(node: &Node) -> Result<PathBuf> {
    let text = node.string()?;
    if text.contains(char::is_control) {
        return Err(node.expected("a path on one line"));
    }
    match shellexpand::env_with_context(text, |name| env::var(name).map(Some)) {
        Ok(expanded) if expanded.is_empty() => {
            Err(node.error(format_args!("is {text:?}, which is empty; give a path")))
        }
        Ok(expanded) => Ok(expanded.into_owned().into()),
        Err(error) => Err(node.error(format_args!(
            "uses ${}, which is {}; export it, or write $$ for a dollar sign",
            error.var_name,
            if error.cause == env::VarError::NotPresent { "not set" } else { "not UTF-8" }
        ))),
    }
}

/// Reads a path in the image, which starts at `base` unless it is absolute.
fn destination(base: &Path, node: &Node) -> Result<PathBuf> {
    let mut destination = base.to_owned();
    for component in path(node)?.components() {
        match component {
            Component::RootDir => destination.clear(),
            Component::Normal(name) => destination.push(name),
            Component::ParentDir if !destination.pop() => return Err(node.expected("a path that stays in the root")),
            _ => {}
        }
    }
    Ok(destination)
}

fn digest(node: &Node) -> Result<Digest> {
    crate::parse_digest(node.string()?).map_err(|_| node.expected("a SHA-256 digest of 64 hexadecimal digits"))
}

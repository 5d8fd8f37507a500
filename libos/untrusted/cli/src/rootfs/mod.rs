//! A root file system that is put together in memory, from archives that are not trusted.
//!
//! Links are followed as the enclave would follow them, so the parent of every path in it is a directory in it. No name
//! from an archive reaches the host until [`Draft::commit`] writes such a tree, and so none can lead out of `image/`.

pub mod archive;
mod draft;
mod spool;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, bail};
use occlum_fs_tools::atomic::is_scratch;
use walkdir::WalkDir;

pub use self::draft::Draft;
pub use self::spool::{Contents, Spool};
use crate::build::owners::{Owner, ROOT};
use crate::files::PathContext;
use crate::manifest::MAX_LINKS;
use crate::text::quoted;

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;
/// Bounds the memory that a tree takes, and allows about a million files.
const MAX_COST: usize = 256 << 20;
const COST_OF_A_NODE: usize = 200;

#[derive(Clone, PartialEq)]
pub enum Kind {
    Directory,
    Link(PathBuf),
    File(Contents),
}

#[derive(Clone)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    pub owner: Owner,
}

impl Node {
    pub const DIRECTORY: Self = Self { kind: Kind::Directory, mode: 0o755, owner: ROOT };

    pub fn link(target: impl Into<PathBuf>) -> Self {
        Self { kind: Kind::Link(target.into()), mode: 0o777, owner: ROOT }
    }

    pub fn file(bytes: impl AsRef<[u8]>) -> Self {
        Self { kind: Kind::File(Contents::InMemory(bytes.as_ref().into())), mode: 0o644, owner: ROOT }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Kind::Directory
    }
}

/// A *place* is a path that is relative to the root and leads through no link.
#[derive(Clone, Default)]
pub struct Rootfs {
    /// By place, so a directory comes just before its contents. The root is left out.
    nodes: BTreeMap<PathBuf, Node>,
    cost: usize,
}

impl Rootfs {
    /// What a directory of the host holds.
    pub fn scan(directory: &Path, follow_links: bool) -> Result<Self> {
        let mut tree = Self::default();
        let walk = WalkDir::new(directory).min_depth(1).follow_links(follow_links).into_iter();
        for entry in walk.filter_entry(|entry| !is_scratch(entry.file_name())) {
            let (entry, metadata) = entry.and_then(|entry| entry.metadata().map(|metadata| (entry, metadata)))?;
            let path = entry.path();
            let kind = match metadata.file_type() {
                kind if kind.is_dir() => Kind::Directory,
                kind if kind.is_file() => Kind::File(Contents::OnDisk(path.to_owned())),
                kind if kind.is_symlink() => Kind::Link(fs::read_link(path).cannot("read", path)?),
                _ => bail!("{} is a device, FIFO or socket; remove it", quoted(path)),
            };
            let node = Node { kind, mode: metadata.mode() & 0o7777, owner: ROOT };
            tree.nodes.insert(path.strip_prefix(directory)?.to_owned(), node);
        }
        Ok(tree)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Path, &Node)> {
        self.nodes.iter().map(|(place, node)| (place.as_path(), node))
    }

    /// All that lies below a place.
    pub fn below(&self, top: &Path) -> impl Iterator<Item = (&Path, &Node)> {
        let after = self.nodes.range::<Path, _>((Bound::Excluded(top), Bound::Unbounded));
        after.map(|(place, node)| (place.as_path(), node)).take_while(move |(place, _)| place.starts_with(top))
    }

    pub fn at(&self, place: &Path) -> Option<&Node> {
        self.nodes.get(place)
    }

    /// What `path` leads to.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.at(&self.resolve(path).ok()?)
    }

    pub fn find_mut(&mut self, path: impl AsRef<Path>) -> Option<&mut Node> {
        self.nodes.get_mut(&self.resolve(path).ok()?)
    }

    /// The file that `path` leads to, or nothing if there is none.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        match self.find(&path) {
            Some(Node { kind: Kind::File(contents), .. }) => contents.read().cannot("read", path.as_ref()),
            _ => Ok(Vec::new()),
        }
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// The place that `path` leads to, whether or not anything is there.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        self.descend(PathBuf::new(), path.as_ref(), &mut 0)
    }

    /// The same, but a link at the end is not followed.
    pub fn locate(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        match path.as_ref().parent().zip(path.as_ref().file_name()) {
            Some((parent, name)) => Ok(self.resolve(parent)?.join(name)),
            None => bail!("{} is not the name of a file", quoted(path)),
        }
    }

    fn descend(&self, mut place: PathBuf, path: &Path, links: &mut u32) -> Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::Normal(name) => place.push(name),
                Component::RootDir => place.clear(),
                Component::ParentDir => drop(place.pop()),
                Component::CurDir | Component::Prefix(_) => {}
            }
            if place.as_os_str().len() > MAX_PATH {
                bail!("a path has more than {MAX_PATH} bytes");
            }
            if let Some(Node { kind: Kind::Link(target), .. }) = self.at(&place) {
                *links += 1;
                if *links > MAX_LINKS {
                    bail!("{} is in a loop of symbolic links", shown(&place));
                }
                place.pop();
                place = self.descend(place, target, links)?;
            }
        }
        Ok(place)
    }

    /// Makes the directories above `path`, and replaces what is there. Only a directory keeps another's contents.
    pub fn put(&mut self, path: impl AsRef<Path>, node: Node) -> Result<PathBuf> {
        let place = self.locate(path)?;
        let missing: Vec<_> = place.ancestors().skip(1).take_while(|above| self.at(above).is_none()).collect();
        if let Some(above) = place.ancestors().nth(1 + missing.len())
            && self.at(above).is_some_and(|node| !node.is_directory())
        {
            bail!("{} lies below {}, which is not a directory", shown(&place), shown(above));
        }
        for directory in missing.into_iter().rev().filter(|above| *above != Path::new("")) {
            self.insert(directory, Node::DIRECTORY)?;
        }
        if !node.is_directory() {
            self.remove(&place);
        }
        self.insert(&place, node).map(|()| place)
    }

    /// The same, unless something is there.
    pub fn add(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        if self.at(&self.locate(&path)?).is_none() {
            self.put(path, node)?;
        }
        Ok(())
    }

    /// Gives the file at `path` other contents, or makes it.
    pub fn write(&mut self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        let (place, new) = (self.resolve(path)?, Node::file(bytes));
        let node = match self.at(&place) {
            Some(old) if old.is_directory() => bail!("{} is a directory, and must be a file", shown(&place)),
            Some(old) => Node { kind: new.kind, ..*old },
            None => new,
        };
        self.put(place, node).map(drop)
    }

    fn insert(&mut self, place: &Path, node: Node) -> Result<()> {
        let target = if let Kind::Link(target) = &node.kind { Some(target.as_os_str()) } else { None };
        let is_name = place.file_name().is_some_and(|name| name.len() <= MAX_NAME && !is_scratch(name));
        let is_path =
            |path: &std::ffi::OsStr| (1..=MAX_PATH).contains(&path.len()) && !path.as_encoded_bytes().contains(&0);
        if !is_name || !is_path(place.as_os_str()) || !target.is_none_or(is_path) {
            bail!("{} has a name or a target that no file can have", shown(place));
        }
        self.cost += COST_OF_A_NODE + place.as_os_str().len() + target.map_or(0, |target| target.len());
        if self.cost > MAX_COST {
            bail!("there are too many files; the limit is about a million");
        }
        self.nodes.insert(place.to_owned(), node);
        Ok(())
    }

    /// Removes a place with all below it.
    pub fn remove(&mut self, top: &Path) {
        self.remove_below(top, |_| true);
        self.nodes.remove(top);
    }

    /// `is_doomed` must hold for all that lies below a place for which it holds.
    pub fn remove_below(&mut self, top: &Path, is_doomed: impl Fn(&Path) -> bool) {
        let doomed: Vec<_> =
            self.below(top).map(|(place, _)| place).filter(|it| is_doomed(it)).map(Path::to_owned).collect();
        doomed.iter().for_each(|place| drop(self.nodes.remove(place)));
    }
}

/// How messages name a place.
pub fn shown(place: &Path) -> String {
    quoted(Path::new("/").join(place))
}

//! What the root is to hold, worked out without writing to it.
//!
//! A symbolic link in the root, there already or planned, is followed as the enclave would follow it: with the root
//! as `/`. So no planned path leads through a link, and none leaves the root. No directory is ever replaced.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Error, Result, bail};
use sha2::{Digest as _, Sha256};

use super::bill::{Action, Bill, Step};
use super::directory;
use crate::dependencies::{Dependencies, Placed};
use crate::files::{PathContext, if_exists};
use crate::instance::{IMAGE_FILES, IMAGE_SKELETON};
use crate::manifest::{Digest, MAX_LINKS};
use crate::text::quoted;

/// What the original's `base.yaml` makes beyond the directories of a new instance.
const MORE_BASE_DIRECTORIES: [&str; 5] = ["ext2", "host", "lib64", "opt", "sbin"];
const DIRECTORY_MODE: u32 = 0o755;

pub enum Item {
    Directory { mode: u32 },
    Link { target: PathBuf },
    File { source: PathBuf, metadata: Metadata },
    Text(&'static str),
}

impl Item {
    pub fn file(source: &Path, metadata: Metadata) -> Result<Self> {
        if metadata.is_dir() {
            bail!("{} is a directory; list it under dirs", quoted(source));
        } else if !metadata.is_file() {
            bail!("{} is a device, FIFO or socket, which an image cannot hold; leave it out", quoted(source));
        }
        Ok(Self::File { source: source.to_owned(), metadata })
    }

    fn describe(&self) -> String {
        match self {
            Self::Directory { .. } => "a directory".into(),
            Self::Link { target } => format!("a link to {}", quoted(target)),
            Self::File { source, .. } => format!("a copy of {}", quoted(source)),
            Self::Text(_) => "a file".into(),
        }
    }
}

/// What a path will be once the plan so far is carried out.
enum Found {
    Nothing,
    Directory,
    Link(PathBuf),
    File,
}

pub struct Plan {
    root: PathBuf,
    /// By path in the root, so a directory comes before its contents. Directories that exist are left out.
    items: BTreeMap<PathBuf, Item>,
    /// Whether the current step's files get their libraries, and those that do.
    autodep: bool,
    dependent: HashSet<PathBuf>,
}

impl Plan {
    pub fn new(root: &Path) -> Result<Self> {
        if if_exists(fs::metadata(root)).cannot("use", root)?.is_some_and(|metadata| !metadata.is_dir()) {
            bail!("{} is not a directory; give --root one, such as image", quoted(root));
        }
        Ok(Self { root: root.to_owned(), items: BTreeMap::new(), autodep: false, dependent: HashSet::new() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn items(&self) -> impl Iterator<Item = (PathBuf, &Item)> {
        self.items.iter().map(|(path, item)| (self.root.join(path), item))
    }

    /// Returns the bill's mistakes.
    pub fn add(&mut self, bill: &Bill) -> Vec<Error> {
        let mistake = |step: &Step| {
            let error = self.add_step(step, bill).err()?;
            Some(step.node.error(format_args!("fails: {error:#}")))
        };
        bill.steps.iter().filter_map(mistake).collect()
    }

    fn add_step(&mut self, Step { destination, action, autodep, .. }: &Step, bill: &Bill) -> Result<()> {
        self.autodep = *autodep;
        let workspace = self.root.parent().unwrap_or(Path::new(""));
        match action {
            Action::MakeDirectory => self.make_directory(destination, DIRECTORY_MODE).map(drop),
            Action::MakeLink { target } => self.put(destination, Item::Link { target: target.clone() }),
            Action::CopyContents { source } => directory::add(self, source, destination, Path::new(""), &bill.excludes),
            Action::CopyDirectory { source } => {
                let source = workspace.join(source);
                directory::add(self, &source, destination, last_name(&source), &bill.excludes)
            }
            Action::CopyFile { source, digest } => {
                let source = workspace.join(source);
                let item = Item::file(&source, fs::metadata(&source).cannot("read", &source)?)?;
                if let Some(expected) = digest {
                    check_digest(&source, expected)?;
                }
                self.put(destination, item)
            }
        }
    }

    /// Adds whatever is still missing of a new instance's image.
    pub fn add_base(&mut self) -> Result<()> {
        for name in IMAGE_SKELETON.into_iter().chain(MORE_BASE_DIRECTORIES) {
            self.make_directory(Path::new(name), DIRECTORY_MODE)?;
        }
        for (name, text) in IMAGE_FILES {
            let path = self.make_parent(Path::new(name))?;
            if let Found::Nothing = self.find(&path)? {
                self.items.insert(path, Item::Text(text));
            }
        }
        Ok(())
    }

    /// Plans a file or a link, which replaces any other.
    pub fn put(&mut self, path: &Path, item: Item) -> Result<()> {
        let path = self.make_parent(path)?;
        if let Found::Directory = self.find(&path)? {
            self.check_clash(&path, &item.describe())?;
            bail!("{} is a directory, which is never replaced; remove it first", quoted(self.root.join(path)));
        }
        if self.autodep {
            self.dependent.insert(path.clone());
        } else {
            self.dependent.remove(&path);
        }
        self.items.insert(path, item);
        Ok(())
    }

    /// Adds the libraries that the files need, where the bill has put nothing else.
    pub fn add_libraries(&mut self) -> Result<()> {
        let mut dependencies = Dependencies::default();
        for (path, item) in self.items.iter().filter(|(path, _)| self.dependent.contains(*path)) {
            if let Item::File { source, .. } = item {
                dependencies.add(Placed { source: source.clone(), destination: Path::new("/").join(path) });
            }
        }
        for Placed { source, destination } in dependencies.found {
            let path = self.make_parent(&destination)?;
            if !self.items.contains_key(&path) {
                self.put(&path, Item::file(&source, fs::metadata(&source).cannot("read", &source)?)?)?;
            }
        }
        let planned: HashSet<_> = self.items.keys().map(|path| path.file_name()).collect();
        for (name, needing) in dependencies.missing.iter().filter(|(name, _)| !planned.contains(&name.file_name())) {
            eprintln!(
                "occlum: note: {} needs {}, which is not on this machine; install it, or set LD_LIBRARY_PATH",
                quoted(needing),
                quoted(name)
            );
        }
        Ok(())
    }

    /// Plans the directory `path` and those above it, and returns where it really is.
    pub fn make_directory(&mut self, path: &Path, mode: u32) -> Result<PathBuf> {
        self.descend(PathBuf::new(), path, mode, &mut 0)
    }

    fn make_parent(&mut self, path: &Path) -> Result<PathBuf> {
        let parent = self.make_directory(path.parent().unwrap_or(Path::new("")), DIRECTORY_MODE)?;
        Ok(parent.join(path.file_name().unwrap_or_default()))
    }

    fn descend(&mut self, mut current: PathBuf, path: &Path, mode: u32, links: &mut u32) -> Result<PathBuf> {
        for component in path.components() {
            match component {
                Component::Normal(name) => current.push(name),
                Component::RootDir => current.clear(),
                Component::ParentDir => drop(current.pop()),
                Component::CurDir | Component::Prefix(_) => {}
            }
            match self.find(&current)? {
                Found::Directory => {}
                Found::Nothing => drop(self.items.insert(current.clone(), Item::Directory { mode })),
                Found::File => {
                    self.check_clash(&current, &Item::Directory { mode }.describe())?;
                    bail!("{} is a file, not a directory; remove it first", quoted(self.root.join(current)))
                }
                Found::Link(_) if *links == MAX_LINKS => {
                    bail!("{} is a loop of symbolic links; remove it", quoted(self.root.join(current)))
                }
                Found::Link(target) => {
                    *links += 1;
                    current.pop();
                    current = self.descend(current, &target, mode, links)?;
                }
            }
        }
        Ok(current)
    }

    /// Fails if what keeps `path` from being `wanted` is not on the disk, but comes from the bill too.
    fn check_clash(&self, path: &Path, wanted: &str) -> Result<()> {
        let mut planned = self.items.range(path.to_owned()..).take_while(|(other, _)| other.starts_with(path));
        let (Some(first), None) = (self.items.get(path), fs::symlink_metadata(self.root.join(path)).ok()) else {
            return Ok(());
        };
        let inside = planned.find(|(other, item)| *other != path && matches!(item, Item::File { .. }));
        bail!(
            "the bill makes {} both {}{} and {wanted}; rename or exclude one of them",
            quoted(self.root.join(path)),
            first.describe(),
            inside.map_or(String::new(), |(_, item)| format!(", which holds {},", item.describe()))
        )
    }

    fn find(&self, path: &Path) -> Result<Found> {
        let on_disk = self.root.join(path);
        Ok(match self.items.get(path) {
            None if path.as_os_str().is_empty() => Found::Directory,
            Some(Item::Directory { .. }) => Found::Directory,
            Some(Item::Link { target }) => Found::Link(target.clone()),
            Some(Item::File { .. } | Item::Text(_)) => Found::File,
            None => match if_exists(fs::symlink_metadata(&on_disk)).cannot("use", &on_disk)? {
                None => Found::Nothing,
                Some(metadata) if metadata.is_dir() => Found::Directory,
                Some(metadata) if metadata.is_symlink() => {
                    Found::Link(fs::read_link(&on_disk).cannot("read", &on_disk)?)
                }
                Some(_) => Found::File,
            },
        })
    }
}

/// The name under which a directory is copied, which is empty if its path ends with a slash or a dot.
fn last_name(source: &Path) -> &Path {
    let text = source.as_os_str().as_bytes();
    let names_contents = text.ends_with(b"/") || text.ends_with(b"/.");
    Path::new(source.file_name().filter(|_| !names_contents).unwrap_or_default())
}

fn check_digest(path: &Path, expected: &Digest) -> Result<()> {
    let hash = || -> io::Result<Digest> {
        let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 64 << 10]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(hasher.finalize().into())
    };
    match hash().cannot("read", path)? {
        found if found == *expected => Ok(()),
        found => {
            bail!("{} has the hash {}; restore the file, or correct its hash", quoted(path), hex::encode_upper(found))
        }
    }
}

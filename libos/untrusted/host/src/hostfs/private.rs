//! The host's files that no mount shows: the instance's own, and its keys wherever they lie.
//!
//! They are known by their inodes, so no other path or link leads to one, and by their names, so that none can be made
//! or replaced. The directories and links on the way to them, and to each mount, cannot be moved or removed.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use rustix::fs::{self, FileType, Mode, Stat};

use super::node::{HANDLE, Identity, Node, identity};

const OWN_NAMES: [&str; 5] = ["keys", "run", "build", "image", "Occlum.json"];
/// Other `occlum` commands prepare their results under such names.
const SCRATCH_PREFIX: &[u8] = b".occlum-scratch-";
/// As on Linux.
const MAX_LINKS: u32 = 40;

#[derive(Default)]
pub struct Private {
    pub roots: Vec<PathBuf>,
    /// By the directory that holds them, whether or not they exist.
    names: HashMap<Identity, HashSet<Vec<u8>>>,
    /// The roots and the keys. They stay open, so that no other file gets their numbers.
    held: HashMap<Identity, OwnedFd>,
    pinned: HashSet<Identity>,
    contents: Mutex<Contents>,
}

/// All that lies below the roots. A large image makes that slow to find, so it waits until it is needed.
#[derive(Default)]
struct Contents {
    /// The roots' inodes and times when they were searched.
    versions: Vec<Option<(Identity, i64, i64)>>,
    /// By inode number alone, which is all that a listing has.
    paths: HashMap<u64, Vec<PathBuf>>,
}

impl Private {
    pub fn new(instance: &Path, state: &Path, key_files: &[PathBuf]) -> Self {
        let mut private = Self::default();
        let keys = children(&instance.join("keys"));
        // A link can put the volume, say, on another disk.
        let links = children(&instance.join("run")).chain(children(state)).chain(children(&instance.join("build")));
        let links = links.filter(|path| path.is_symlink());
        let own = OWN_NAMES.map(|name| instance.join(name));
        for path in own.into_iter().chain([state.to_owned()]).chain(keys).chain(links).chain(key_files.iter().cloned())
        {
            private.hide(&path);
        }
        private
    }

    fn hide(&mut self, path: &Path) {
        let Ok(path) = std::path::absolute(path) else { return };
        self.pin(&path);
        for path in [path.canonicalize().ok(), Some(path.clone())].into_iter().flatten() {
            if let (Some(Ok(dir)), Some(name)) = (path.parent().map(fs::stat), path.file_name()) {
                self.names.entry(identity(&dir)).or_default().insert(name.as_bytes().to_vec());
            }
        }
        if let Ok(handle) = fs::open(&path, HANDLE, Mode::empty())
            && let Ok(stat) = fs::fstat(&handle)
            && matches!(FileType::from_raw_mode(stat.st_mode), FileType::RegularFile | FileType::Directory)
        {
            self.held.insert(identity(&stat), handle);
        }
        self.roots.push(path);
    }

    /// Keeps an absolute path leading where it does.
    pub fn pin(&mut self, path: &Path) {
        let (mut pending, mut links) = (vec![path.to_owned()], 0);
        while let Some(path) = pending.pop() {
            for step in path.components().collect::<PathBuf>().ancestors() {
                self.pinned.extend(fs::lstat(step).ok().as_ref().map(identity));
                if let (Ok(target), ..MAX_LINKS) = (step.read_link(), links) {
                    links += 1;
                    pending.push(step.with_file_name(target));
                }
            }
        }
    }

    pub fn is_pinned(&self, file: &Stat) -> bool {
        self.pinned.contains(&identity(file))
    }

    /// Whether a directory is one of the private ones, or lies in one.
    pub fn covers(&self, directory: &Path) -> bool {
        let is_held = |path: &Path| fs::stat(path).is_ok_and(|stat| self.held.contains_key(&identity(&stat)));
        directory.canonicalize().is_ok_and(|directory| directory.ancestors().any(is_held))
    }

    pub fn has_name(&self, dir: &Node, name: &[u8]) -> bool {
        // Through these a program would read the simulator's memory, and the keys that this process has.
        let shows_memory = || {
            (matches!(name, b"mem" | b"kcore") || name.iter().all(u8::is_ascii_digit))
                && fs::fstatfs(&dir.handle).is_ok_and(|system| system.f_type == fs::PROC_SUPER_MAGIC)
        };
        self.names.get(&dir.identity).is_some_and(|names| names.contains(name))
            || name.starts_with(SCRATCH_PREFIX)
            || shows_memory()
    }

    /// Whether a file whose name is not private is a private one all the same.
    pub fn has_file(&self, file: &Stat) -> bool {
        let is_same = |path: &PathBuf| fs::lstat(path).is_ok_and(|stat| identity(&stat) == identity(file));
        let has_other_names = file.st_nlink > 1 && !FileType::from_raw_mode(file.st_mode).is_dir();
        self.held.contains_key(&identity(file))
            || has_other_names && self.contents().paths.get(&file.st_ino).is_some_and(|paths| paths.iter().any(is_same))
    }

    /// Those of the inode numbers that private files may have.
    pub fn suspects(&self, numbers: impl Iterator<Item = u64>) -> HashSet<u64> {
        let contents = self.contents();
        numbers.filter(|number| contents.paths.contains_key(number)).collect()
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        let version = |root| fs::stat(root).ok().map(|stat| (identity(&stat), stat.st_mtime, stat.st_mtime_nsec));
        let versions = self.roots.iter().map(version).collect();
        let mut contents = self.contents.lock().expect("a panic ends the process");
        if contents.versions != versions {
            let mut paths = HashMap::<_, Vec<_>>::new();
            let mut pending: Vec<_> = self.roots.iter().filter_map(|root| root.canonicalize().ok()).collect();
            while let Some(path) = pending.pop() {
                let Ok(stat) = fs::lstat(&path) else { continue };
                if FileType::from_raw_mode(stat.st_mode).is_dir() {
                    pending.extend(children(&path));
                }
                paths.entry(stat.st_ino).or_default().push(path);
            }
            for &(_, number) in self.held.keys() {
                paths.entry(number).or_default();
            }
            *contents = Contents { versions, paths };
        }
        contents
    }
}

fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

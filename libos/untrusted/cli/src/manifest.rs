//! The record of what a build was made from, and how to tell whether that has changed.
//!
//! As in git's index, a file whose metadata is as recorded is taken to be unchanged, so the usual check reads no file.
//! Where only its times or inode differ, as after `touch` or in a copy of the instance, its contents decide. A
//! change of times alone is no reason to refuse a run, but the next build takes it into the image.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, DirEntry, File, Metadata};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{io, thread};

use anyhow::{Result, anyhow, bail};
use indicatif::ProgressBar;
use occlum_fs_tools::atomic::NewFile;
use occlum_fs_tools::atomic::is_scratch;
use occlum_fs_tools::{SourceDateEpoch, read_blocks};
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags, openat, statx};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

use crate::files::PathContext;
use crate::instance::{IMAGE_DIRECTORY, Instance};
use crate::record::Record;
use crate::text::quoted;

pub type Digest = [u8; 32];

/// The most symbolic links in one path, as on Linux.
pub const MAX_LINKS: u32 = 40;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The digest of `Occlum.json`.
    pub settings: Digest,
    /// The digest of what the image depends on apart from its files: the keys, the tools' versions, and the
    /// libraries that the build adds.
    pub recipe: Digest,
    /// Tells whether `build/image` is still the file that the build wrote.
    pub image_file: Stamp,
    pub image_root: Digest,
    pub tree: Tree,
}

impl Record for Manifest {
    const HEADER: &[u8] = b"occlum-manifest v1\n";
}

impl Manifest {
    /// The first way in which `image/` differs from what was built. Files that had to be read are remembered.
    pub fn first_change(&self, instance: &Instance) -> Result<Option<Change>> {
        if self.tree.is_untouched(&instance.image_directory()) {
            return Ok(None);
        }
        let path = instance.build_directory().join("touched");
        let mut touched = Tree::load(&path).ok().flatten().unwrap_or_default();
        let (change, has_read) = self.tree.compare(&instance.image_directory(), &mut touched)?;
        if has_read {
            // It only saves time, and the instance may be read-only.
            let _ = touched.staged(&path).map(NewFile::replace);
        }
        Ok(change)
    }
}

/// Everything under `image/`, by relative path. A directory sorts before its contents.
#[derive(Default, Serialize, Deserialize)]
pub struct Tree(BTreeMap<Vec<u8>, Entry>);

/// The files whose metadata has changed since a build, and whose contents have not.
impl Record for Tree {
    const HEADER: &[u8] = b"occlum-touched v1\n";
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    pub contents: Contents,
    stamp: Stamp,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    Directory,
    Symlink { target: Vec<u8> },
    File { size: u64, digest: Digest, is_elf: bool },
}

/// The metadata that any write to a file changes.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    /// Whether the file has been neither written nor replaced. Unlike `==`, it overlooks a change of name.
    pub fn has_same_contents(&self, other: &Self) -> bool {
        (self.inode, self.size, self.modified) == (other.inode, other.size, other.modified)
    }
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// One way in which `image/` differs from a record of it.
pub struct Change {
    pub path: PathBuf,
    pub how: &'static str,
}

impl Tree {
    /// Records `directory`. Reads only the files that `earlier` does not vouch for, and counts their bytes.
    pub fn scan(directory: &Path, earlier: &Tree, progress: &ProgressBar) -> Result<Self> {
        let entries = walk(directory).map(|found| {
            let (name, metadata) = found?;
            let entry = Entry::read(directory, &name, &metadata, earlier.0.get(&name), progress)?;
            Ok((name, entry))
        });
        entries.collect::<Result<_>>().map(Self)
    }

    /// The first difference between this record and `directory`.
    pub fn first_change(&self, directory: &Path) -> Result<Option<Change>> {
        Ok(self.compare(directory, &mut Tree::default())?.0)
    }

    /// Whether every entry has its recorded metadata. That of a directory vouches for the names in it, so only the
    /// top one is listed. Each run of a large image waits for this.
    fn is_untouched(&self, directory: &Path) -> bool {
        const LEAST_FOR_A_THREAD: usize = 512;

        let is_known =
            |found: io::Result<DirEntry>| found.is_ok_and(|it| self.0.contains_key(it.file_name().as_bytes()));
        let (Ok(mut names), Ok(top)) = (fs::read_dir(directory), File::open(directory)) else { return false };
        let entries: Vec<_> = self.0.iter().collect();
        let threads =
            if entries.len() > LEAST_FOR_A_THREAD { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        let mut parts = entries.chunks(entries.len().div_ceil(threads).max(LEAST_FOR_A_THREAD));
        let own = parts.next().unwrap_or_default();
        thread::scope(|scope| {
            let others: Vec<_> = parts
                .map(|part| thread::Builder::new().spawn_scoped(scope, || have_their_stamps(&top, part)))
                .collect();
            names.all(is_known)
                && have_their_stamps(&top, own)
                && others.into_iter().all(|other| other.is_ok_and(|other| other.join().unwrap_or(false)))
        })
    }

    /// Also says whether it has read a file, and added it to `touched`.
    fn compare(&self, directory: &Path, touched: &mut Tree) -> Result<(Option<Change>, bool)> {
        let change = |name: &[u8], how| Ok((Some(Change { path: shown_path(as_path(name)), how }), false));
        let found: BTreeMap<_, _> = walk(directory).collect::<Result<_>>()?;
        touched.0.retain(|name, entry| found.get(name).is_some_and(|metadata| entry.stamp == metadata.into()));
        let mut has_read = false;
        for (name, metadata) in &found {
            let Some(recorded) = self.0.get(name) else { return change(name, "was added") };
            if metadata.is_file() && metadata.size() != recorded.stamp.size {
                return change(name, "has changed");
            }
            let known = touched.0.get(name).unwrap_or(recorded);
            let entry = Entry::read(directory, name, metadata, Some(known), &ProgressBar::hidden())?;
            if !entry.is(recorded) {
                return change(name, "has changed");
            }
            if metadata.is_file() && entry.stamp != known.stamp {
                has_read = true;
                touched.0.insert(name.clone(), entry);
            }
        }
        let removed = self.0.keys().find(|name| !found.contains_key(*name));
        removed.map_or(Ok((None, has_read)), |name| change(name, "was removed"))
    }

    /// Whether both give the same image, under the present `SOURCE_DATE_EPOCH`.
    pub fn is(&self, other: &Tree) -> bool {
        let Ok(latest) = SourceDateEpoch::from_environment() else { return false };
        let is_same =
            |a: &Entry, b: &Entry| a.is(b) && latest.clamp(a.stamp.modified) == latest.clamp(b.stamp.modified);
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a.0 == b.0 && is_same(a.1, b.1))
    }

    pub fn get(&self, name: &Path) -> Option<&Entry> {
        self.0.get(name.as_os_str().as_bytes())
    }

    /// Where `path` leads with this tree as the root, whether or not anything is there. Gives nothing if it leads
    /// through a file or round a loop.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.descend(PathBuf::new(), path, &mut 0)
    }

    fn descend(&self, mut current: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            if let Some(Entry { contents: Contents::File { .. }, .. }) = self.get(&current) {
                return None;
            }
            match component {
                Component::Normal(name) => current.push(name),
                Component::RootDir => current.clear(),
                Component::ParentDir => drop(current.pop()),
                Component::CurDir | Component::Prefix(_) => {}
            }
            if let Some(Entry { contents: Contents::Symlink { target }, .. }) = self.get(&current) {
                *links = Some(*links + 1).filter(|links| *links <= MAX_LINKS)?;
                current.pop();
                current = self.descend(current, as_path(target), links)?;
            }
        }
        Some(current)
    }

    /// The sum of the files' sizes.
    pub fn size(&self) -> u64 {
        self.0.values().map(|entry| if let Contents::File { size, .. } = entry.contents { size } else { 0 }).sum()
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&Path, &Entry)> {
        self.0.iter().map(|(name, entry)| (as_path(name), entry))
    }
}

impl Entry {
    fn read(
        directory: &Path,
        name: &[u8],
        metadata: &Metadata,
        earlier: Option<&Entry>,
        progress: &ProgressBar,
    ) -> Result<Self> {
        let stamp = Stamp::from(metadata);
        let path = || directory.join(as_path(name));
        let shown = || shown_path(as_path(name));
        let contents = match earlier {
            Some(earlier) if earlier.stamp == stamp => earlier.contents.clone(),
            _ if metadata.is_dir() => Contents::Directory,
            _ if metadata.is_file() => read_file(&path(), progress).cannot("read", &shown())?,
            _ if metadata.is_symlink() => Contents::Symlink {
                target: fs::read_link(path()).cannot("read", &shown())?.into_os_string().into_vec(),
            },
            _ => bail!("{} is a device, FIFO or socket, which an image cannot hold; remove it", quoted(shown())),
        };
        Ok(Self { mode: metadata.mode() & 0o7777, contents, stamp })
    }

    fn is(&self, other: &Entry) -> bool {
        self.mode == other.mode && self.contents == other.contents
    }

    pub fn inode(&self) -> u64 {
        self.stamp.inode
    }

    pub fn is_executable(&self) -> bool {
        self.mode & 0o111 != 0
    }
}

/// Looks each entry up from its own directory, which costs much less than a whole path.
fn have_their_stamps(top: &File, entries: &[(&Vec<u8>, &Entry)]) -> bool {
    fn split(name: &[u8]) -> (&[u8], &[u8]) {
        name.iter().rposition(|&byte| byte == b'/').map_or((b".", name), |at| (&name[..at], &name[at + 1..]))
    }

    entries.chunk_by(|(one, _), (other, _)| split(one).0 == split(other).0).all(|siblings| {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(parent) = openat(top, split(siblings[0].0).0, flags, Mode::empty()) else { return false };
        siblings.iter().all(|(name, entry)| {
            statx(&parent, split(name).1, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BASIC_STATS).is_ok_and(|it| {
                let [modified, changed] = [it.stx_mtime, it.stx_ctime].map(|time| (time.tv_sec, time.tv_nsec.into()));
                entry.stamp == Stamp { inode: it.stx_ino, size: it.stx_size, modified, changed }
                    && entry.mode == u32::from(it.stx_mode & 0o7777)
            })
        })
    })
}

/// How messages name a file of the image.
pub fn shown_path(name: &Path) -> PathBuf {
    Path::new(IMAGE_DIRECTORY).join(name)
}

fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

fn walk(directory: &Path) -> impl Iterator<Item = Result<(Vec<u8>, Metadata)>> {
    let relative = move |path: &Path| path.strip_prefix(directory).unwrap_or(path).to_owned();
    WalkDir::new(directory).min_depth(1).into_iter().filter_entry(|entry| !is_scratch(entry.file_name())).map(
        move |found| {
            let found =
                found.and_then(|entry| Ok((relative(entry.path()).into_os_string().into_vec(), entry.metadata()?)));
            found.map_err(|error| {
                let path = shown_path(&relative(error.path().unwrap_or(directory)));
                anyhow!("cannot read {}: {}", quoted(path), error.io_error().map_or(String::new(), ToString::to_string))
            })
        },
    )
}

/// The digest is the SHA-256 of an ELF file, or of one with no block of zeros. Any other file may have huge holes, so
/// its digest covers its other blocks and their offsets.
fn read_file(path: &Path, progress: &ProgressBar) -> io::Result<Contents> {
    let file = File::open(path)?;
    let (mut data, mut offsets, mut hashed, mut is_elf) = (Sha256::new(), Sha256::new(), 0, false);
    let size = read_blocks(&file, &|bytes| progress.inc(bytes), |offset, block| {
        is_elf |= offset == 0 && block.starts_with(b"\x7fELF");
        if is_elf {
            hash_zeros(&mut data, &mut hashed, offset);
        }
        data.update(block);
        offsets.update(offset.to_le_bytes());
        hashed += block.len() as u64;
        io::Result::Ok(())
    })?;
    if is_elf {
        hash_zeros(&mut data, &mut hashed, size);
    }
    let digest = if hashed == size { data.finalize() } else { offsets.chain_update(data.finalize()).finalize() };
    Ok(Contents::File { size, digest: digest.into(), is_elf })
}

fn hash_zeros(hasher: &mut Sha256, hashed: &mut u64, end: u64) {
    while *hashed < end {
        let zeros = &[0; 4096][..(end - *hashed).min(4096) as usize];
        hasher.update(zeros);
        *hashed += zeros.len() as u64;
    }
}

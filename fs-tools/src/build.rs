//! Builds an image from a host directory.
//!
//! Only names, kinds, permissions, modification times and contents come from the host, in sorted order, so the same
//! tree gives the same bytes anywhere.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use occlum_abi::translation::DIRECTORY;
use occlum_cryptfs::{BLOCK_SIZE, Digest, ImageBuilder, Ino, Key, Kind, NewNode, ROOT, Timestamp};

use crate::atomic::{NewFile, is_scratch};
use crate::{file_device, read_blocks};

pub const DEFAULT_IMAGE_ONLY: [&str; 5] = ["bin", "sbin", "lib", "usr", "etc"];

pub struct ImageOptions<'a> {
    /// Names in the root that come from the image alone. One that the source lacks becomes an empty directory.
    pub image_only: &'a [String],
    /// Given a file's path within the source, another file to read in its place.
    pub contents: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Files that the source lacks: a path within the source that leads through no link, and the file to read for it.
    /// They and their new directories get the mode 755 and no time.
    pub added: &'a [(&'a Path, PathBuf)],
    pub translations: &'a [Translation<'a>],
    /// Symbolic links that the source lacks: such a path, and the link's target.
    pub links: &'a [(&'a Path, &'a Path)],
    /// The user and the group of a file of the source, by its path there.
    pub owner: &'a dyn Fn(&Path) -> (u32, u32),
    /// Is told of each amount added, in bytes.
    pub progress: &'a dyn Fn(u64),
}

/// The signed object that stands in for an ordinary Linux binary.
pub struct Translation<'a> {
    /// The binary's path within the source, and its SHA-256.
    pub original: &'a Path,
    pub digest: Digest,
    pub contents: PathBuf,
}

/// The latest time that an image gives a file, so that trees which were made at different times give the same bytes.
#[derive(Clone, Copy)]
pub struct SourceDateEpoch(pub Option<i64>);

impl SourceDateEpoch {
    pub fn from_environment() -> Result<Self> {
        let Some(text) = std::env::var_os("SOURCE_DATE_EPOCH").filter(|text| !text.is_empty()) else {
            return Ok(Self(None));
        };
        let seconds = text.to_str().and_then(|text| text.parse().ok()).filter(|seconds| *seconds >= 0);
        ensure!(
            seconds.is_some(),
            "SOURCE_DATE_EPOCH is {text:?}; make it a number of seconds since 1970, or unset it"
        );
        Ok(Self(seconds))
    }

    /// The image's time for a file that was modified at these seconds and nanoseconds.
    pub fn clamp(self, modified: (i64, i64)) -> Timestamp {
        let (secs, nanos) = self.0.map_or(modified, |latest| modified.min((latest, 0)));
        Timestamp { secs, nanos: nanos as u32 }
    }
}

/// Replaces `output` in one step, and returns the image's digest.
pub fn build_image(source_dir: &Path, output: &Path, key: &Key, options: ImageOptions) -> Result<Digest> {
    let cannot_write = || format!("cannot write the image {}", output.display());
    let new = NewFile::create(output, 0o666).with_context(cannot_write)?;
    let digest = write_image(source_dir, new.file(), key, options)?;
    new.replace().with_context(cannot_write)?;
    Ok(digest)
}

/// Fills an empty file with the image, and returns its digest.
pub fn write_image(source_dir: &Path, file: &File, key: &Key, options: ImageOptions) -> Result<Digest> {
    let cannot_write = || "cannot write the image";
    let latest = SourceDateEpoch::from_environment()?;
    let mut names: Vec<&[u8]> = options.image_only.iter().map(String::as_bytes).collect();
    names.extend((!options.translations.is_empty()).then_some(DIRECTORY.as_bytes()));
    let mut image = ImageBuilder::new(file_device(file.try_clone()?), key, &names).with_context(cannot_write)?;

    let mut directories = HashMap::from([(PathBuf::new(), ROOT)]);
    for (index, name) in options.image_only.iter().enumerate() {
        let is_one_name = Path::new(name).file_name() == Some(name.as_ref());
        ensure!(is_one_name, "`{name}` cannot come from the image alone: only names in the root can, such as `usr`");
        if source_dir.join(name).symlink_metadata().is_err() && !options.image_only[..index].contains(name) {
            let made = image.create(ROOT, name.as_bytes(), &NewNode::new(Kind::Directory, 0o755));
            directories.insert(name.into(), made.with_context(cannot_write)?);
        }
    }
    let mut walk = Walk {
        source_dir,
        options,
        image,
        directories,
        linked: HashMap::new(),
        files: HashMap::new(),
        modified: Vec::new(),
    };
    walk.add_all()?;
    walk.add_translations().context("cannot add the translations to the image")?;
    for (relative, contents) in walk.options.added {
        walk.add_new(relative, contents).with_context(|| format!("cannot add /{} to the image", relative.display()))?;
    }
    for (relative, target) in walk.options.links {
        let link = NewNode::symlink(target.as_os_str().as_bytes());
        walk.create_new(relative, &link).with_context(|| format!("cannot add /{} to the image", relative.display()))?;
    }
    for (ino, modified) in walk.modified {
        walk.image.set_time(ino, latest.clamp(modified)).with_context(cannot_write)?;
    }

    let (digest, blocks) = walk.image.finish().with_context(cannot_write)?;
    file.set_len(blocks * BLOCK_SIZE as u64).with_context(cannot_write)?;
    Ok(digest)
}

struct Walk<'a> {
    source_dir: &'a Path,
    options: ImageOptions<'a>,
    image: ImageBuilder,
    directories: HashMap<PathBuf, Ino>,
    /// The files with several names, by their device and inode on the host.
    linked: HashMap<(u64, u64), Ino>,
    /// The regular files, by their paths within the source.
    files: HashMap<PathBuf, Ino>,
    /// The times are set last, since adding a name changes its directory's.
    modified: Vec<(Ino, (i64, i64))>,
}

impl Walk<'_> {
    fn add_all(&mut self) -> Result<()> {
        let mut directories = vec![(PathBuf::new(), ROOT)];
        while let Some((relative, dir)) = directories.pop() {
            let path = self.source_dir.join(&relative);
            for name in sorted_names(&path)? {
                let relative = relative.join(&name);
                let added = self.add(&relative, dir, name.as_bytes());
                let added = added.with_context(|| format!("cannot add {} to the image", path.join(name).display()))?;
                if let Some(subdirectory) = added {
                    self.directories.insert(relative.clone(), subdirectory);
                    directories.push((relative, subdirectory));
                }
            }
        }
        Ok(())
    }

    /// Only root may enter their directory, since each holds all of its original.
    fn add_translations(&mut self) -> Result<()> {
        if self.options.translations.is_empty() {
            return Ok(());
        }
        let dir = self.image.create(ROOT, DIRECTORY.as_bytes(), &NewNode::new(Kind::Directory, 0o700))?;
        self.directories.insert(DIRECTORY.into(), dir);
        let (mut written, mut names) = (HashMap::new(), HashSet::new());
        for Translation { original, digest, contents } in self.options.translations {
            let ino = self.files.get(*original).with_context(|| format!("{} has gone", original.display()))?;
            let by_contents = digest.iter().map(|byte| format!("{byte:02x}")).collect();
            for name in [format!("{ino:x}"), by_contents].into_iter().filter(|name| names.insert(name.clone())) {
                if let Some(&ino) = written.get(contents) {
                    self.image.link(ino, dir, name.as_bytes())?;
                } else {
                    let ino = self.image.create(dir, name.as_bytes(), &NewNode::new(Kind::Regular, 0o400))?;
                    self.fill(ino, contents)?;
                    written.insert(contents, ino);
                }
            }
        }
        Ok(())
    }

    fn add_new(&mut self, relative: &Path, contents: &Path) -> Result<()> {
        let ino = self.create_new(relative, &NewNode::new(Kind::Regular, 0o755))?;
        self.fill(ino, contents)
    }

    fn create_new(&mut self, relative: &Path, node: &NewNode) -> Result<Ino> {
        let (parent, name) = relative.parent().zip(relative.file_name()).context("it has no name")?;
        if !self.directories.contains_key(parent) {
            let made = self.create_new(parent, &NewNode::new(Kind::Directory, 0o755))?;
            self.directories.insert(parent.to_owned(), made);
        }
        Ok(self.image.create(self.directories[parent], name.as_bytes(), node)?)
    }

    fn fill(&mut self, ino: Ino, contents: &Path) -> Result<()> {
        let write = |offset, data: &[u8]| anyhow::Ok(self.image.write(ino, offset, data)?);
        let size = read_blocks(&File::open(contents)?, self.options.progress, write)?;
        Ok(self.image.set_size(ino, size)?)
    }

    /// Returns the new inode if it is a directory.
    fn add(&mut self, relative: &Path, dir: Ino, name: &[u8]) -> Result<Option<Ino>> {
        let path = self.source_dir.join(relative);
        let metadata = path.symlink_metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if let Some(&ino) = self.linked.get(&identity)
            && self.image.can_link(ino, dir, name)
        {
            (self.options.progress)(metadata.len());
            self.files.insert(relative.to_owned(), ino);
            return Ok(self.image.link(ino, dir, name).map(|()| None)?);
        }
        let target = if metadata.is_symlink() { fs::read_link(&path)? } else { PathBuf::new() };
        let (uid, gid) = (self.options.owner)(relative);
        let ino = self.image.create(dir, name, &NewNode { uid, gid, ..node_like(&metadata, &target)? })?;
        self.modified.push((ino, (metadata.mtime(), metadata.mtime_nsec())));
        if metadata.is_file() {
            self.files.insert(relative.to_owned(), ino);
            self.fill(ino, &(self.options.contents)(relative).unwrap_or(path))?;
            if metadata.nlink() > 1 && self.image.can_link(ino, dir, name) {
                self.linked.insert(identity, ino);
            }
        }
        Ok(metadata.is_dir().then_some(ino))
    }
}

pub(crate) fn sorted_names(dir: &Path) -> Result<Vec<std::ffi::OsString>> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>();
    let mut names = list().with_context(|| format!("cannot list {}", dir.display()))?;
    names.retain(|name| !is_scratch(name));
    names.sort();
    Ok(names)
}

/// A file of root's with the same kind and permissions.
pub(crate) fn node_like<'a>(metadata: &Metadata, target: &'a Path) -> Result<NewNode<'a>> {
    let node = NewNode::new(Kind::from_mode(metadata.mode()).context("its type is unknown")?, metadata.mode() as u16);
    Ok(NewNode { rdev: metadata.rdev(), target: target.as_os_str().as_bytes(), ..node })
}

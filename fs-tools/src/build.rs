//! Builds an image from a host directory.
//!
//! Only names, kinds, permissions and contents go in, in sorted order, so the same tree gives the same bytes anywhere.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use occlum_cryptfs::{BLOCK_SIZE, Digest, ImageBuilder, Ino, Key, Kind, NewNode, ROOT};

use crate::atomic::NewFile;
use crate::file_device;

pub const DEFAULT_IMAGE_ONLY: [&str; 5] = ["bin", "sbin", "lib", "usr", "etc"];
pub(crate) const CHUNK: usize = 1 << 20;

pub struct ImageOptions<'a> {
    /// Names in the root that come from the image alone. One that the source lacks becomes an empty directory.
    pub image_only: &'a [String],
    /// Given a file's path within the source, another file to read in its place.
    pub contents: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Is told of each amount added, in bytes.
    pub progress: &'a dyn Fn(u64),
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
    let names: Vec<&[u8]> = options.image_only.iter().map(String::as_bytes).collect();
    let mut image = ImageBuilder::new(file_device(file.try_clone()?), key, &names).with_context(cannot_write)?;

    for (index, name) in options.image_only.iter().enumerate() {
        let is_one_name = Path::new(name).file_name() == Some(name.as_ref());
        ensure!(is_one_name, "`{name}` cannot come from the image alone: only names in the root can, such as `usr`");
        if source_dir.join(name).symlink_metadata().is_err() && !options.image_only[..index].contains(name) {
            image.create(ROOT, name.as_bytes(), &NewNode::new(Kind::Directory, 0o755)).with_context(cannot_write)?;
        }
    }
    let mut walk = Walk { source_dir, options, image, linked: HashMap::new() };
    walk.add_all()?;

    let (digest, blocks) = walk.image.finish().with_context(cannot_write)?;
    file.set_len(blocks * BLOCK_SIZE as u64).with_context(cannot_write)?;
    Ok(digest)
}

struct Walk<'a> {
    source_dir: &'a Path,
    options: ImageOptions<'a>,
    image: ImageBuilder,
    /// The files with several names, by their device and inode on the host.
    linked: HashMap<(u64, u64), Ino>,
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
                directories.extend(added.map(|subdirectory| (relative, subdirectory)));
            }
        }
        Ok(())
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
            return Ok(self.image.link(ino, dir, name).map(|()| None)?);
        }
        let target = if metadata.is_symlink() { fs::read_link(&path)? } else { PathBuf::new() };
        let ino = self.image.create(dir, name, &node_like(&metadata, &target)?)?;
        if metadata.is_file() {
            let file = File::open((self.options.contents)(relative).unwrap_or(path))?;
            let size =
                read_sparse(file, self.options.progress, |offset, data| Ok(self.image.write(ino, offset, data)?))?;
            self.image.set_size(ino, size)?;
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
    names.sort();
    Ok(names)
}

/// A file of root's with the same kind and permissions.
pub(crate) fn node_like<'a>(metadata: &Metadata, target: &'a Path) -> Result<NewNode<'a>> {
    let node = NewNode::new(Kind::from_mode(metadata.mode()).context("its type is unknown")?, metadata.mode() as u16);
    Ok(NewNode { rdev: metadata.rdev(), target: target.as_os_str().as_bytes(), ..node })
}

/// Passes on all of `source` but its blocks of zeros, and returns its size.
pub(crate) fn read_sparse(
    mut source: impl Read,
    progress: &dyn Fn(u64),
    mut write: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<u64> {
    let mut chunk = Vec::new();
    let mut offset = 0;
    while source.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)? > 0 {
        for block in chunk.chunks(BLOCK_SIZE) {
            if block != &[0; BLOCK_SIZE][..block.len()] {
                write(offset, block)?;
            }
            offset += block.len() as u64;
        }
        progress(chunk.len() as u64);
        chunk.clear();
    }
    Ok(offset)
}

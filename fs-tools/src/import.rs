//! Copies host files into a file system, as `cp -a` does, but owned by root.
//!
//! Directories merge. Any other file replaces the old one. The caller commits the result, or none of it.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use occlum_cryptfs::{Errno, FileSystem, Ino, NewNode, RenameMode, SetAttr};

use crate::build::{node_like, sorted_names};
use crate::host::to_timestamp;
use crate::protected::ProtectedReader;
use crate::sparse::read_stream;
use crate::{Transfer, read_blocks, resolve};

/// Copies `source` to `destination`, or into it if that is a directory. Returns the number of files copied.
/// A source that ends in `/.` stands for the contents of that directory.
pub fn import(fs: &mut dyn FileSystem, source: &Path, destination: &Path, transfer: Transfer) -> Result<usize> {
    let metadata = source.metadata().with_context(|| format!("cannot read {}", source.display()))?;
    let source_name = source.file_name().filter(|_| !source.as_os_str().as_bytes().ends_with(b"/."));
    let (parent, name) = match (resolve(fs, destination), destination.parent(), destination.file_name()) {
        (Ok(attr), ..) if attr.is_dir() => (destination, source_name.unwrap_or(".".as_ref())),
        (_, Some(parent), Some(name)) if !destination.as_os_str().as_bytes().ends_with(b"/") => (parent, name),
        _ => anyhow::bail!("cannot import to {}: there is no such directory", destination.display()),
    };
    let dir = resolve(fs, parent).with_context(|| format!("cannot import to {}", parent.display()))?.ino;
    let mut importer = Importer { fs, transfer, linked: HashMap::new(), directories: Vec::new() };

    let mut pending = vec![(source.to_owned(), metadata, dir, parent.join(name), name.to_owned())];
    let mut count = 0;
    while let Some((path, metadata, dir, target, name)) = pending.pop() {
        let ino = importer.copy(&path, &metadata, dir, name.as_bytes());
        let ino = ino.with_context(|| format!("cannot import {} to {}", path.display(), target.display()))?;
        count += usize::from(!metadata.is_dir());
        for name in if metadata.is_dir() { sorted_names(&path)? } else { Vec::new() }.into_iter().rev() {
            let path = path.join(&name);
            let metadata = path.symlink_metadata().with_context(|| format!("cannot read {}", path.display()))?;
            pending.push((path, metadata, ino, target.join(&name), name));
        }
    }
    for (ino, times) in importer.directories {
        importer.fs.set_attr(ino, &times)?;
    }
    Ok(count)
}

struct Importer<'a> {
    fs: &'a mut dyn FileSystem,
    transfer: Transfer<'a>,
    /// The files with several names, by their device and inode on the host.
    linked: HashMap<(u64, u64), Ino>,
    /// New directories, whose times are set once they are filled.
    directories: Vec<(Ino, SetAttr)>,
}

impl Importer<'_> {
    fn copy(&mut self, path: &Path, metadata: &Metadata, dir: Ino, name: &[u8]) -> Result<Ino> {
        let target = if metadata.is_symlink() { fs::read_link(path)? } else { PathBuf::new() };
        let node = node_like(metadata, &target)?;
        let (atime, mtime) = (Some(to_timestamp(metadata.accessed()?)), Some(to_timestamp(metadata.modified()?)));
        let times = SetAttr { atime, mtime, ..SetAttr::default() };
        if metadata.is_dir() {
            if let Ok(existing) = self.fs.lookup(dir, name) {
                ensure!(existing.is_dir(), "it exists, and is not a directory");
                return Ok(existing.ino);
            }
            let ino = self.fs.create(dir, name, &node)?.ino;
            self.directories.push((ino, times));
            return Ok(ino);
        }
        self.fs.check_writable(dir)?;
        let identity = (metadata.dev(), metadata.ino());
        let ino = match self.linked.get(&identity) {
            Some(&ino) => self.replace(dir, name, |fs, name| fs.link(ino, dir, name))?,
            None if metadata.is_file() => self.copy_file(path, &node, dir, name)?,
            None => self.replace(dir, name, |fs, name| fs.create(dir, name, &node))?,
        };
        if metadata.nlink() > 1 {
            self.linked.insert(identity, ino);
        }
        Ok(self.fs.set_attr(ino, &times)?.ino)
    }

    fn copy_file(&mut self, path: &Path, node: &NewNode, dir: Ino, name: &[u8]) -> Result<Ino> {
        let ino = self.fs.create_unnamed(node)?.ino;
        let result = self.fill(ino, path).and_then(|()| self.replace(dir, name, |fs, name| fs.link(ino, dir, name)));
        let released = self.fs.release(ino);
        result.and_then(|ino| Ok(released.map(|()| ino)?))
    }

    fn fill(&mut self, ino: Ino, path: &Path) -> Result<()> {
        let write = |offset, data: &[u8]| anyhow::Ok(self.fs.write_all(ino, offset, data)?);
        let size = match self.transfer.protection {
            Some(protection) => {
                read_stream(ProtectedReader::open(path, protection)?, 0, self.transfer.progress, write)?
            }
            None => read_blocks(&File::open(path)?, self.transfer.progress, write)?,
        };
        self.fs.set_attr(ino, &SetAttr { size: Some(size), ..SetAttr::default() })?;
        Ok(())
    }

    /// Has `add` make the name. If it is taken, `add` makes another, which then takes its place.
    fn replace(
        &mut self,
        dir: Ino,
        name: &[u8],
        add: impl Fn(&mut dyn FileSystem, &[u8]) -> occlum_cryptfs::Result<occlum_cryptfs::Attr>,
    ) -> Result<Ino> {
        let (mut temporary, mut attempt) = (name.to_vec(), 0);
        let ino = loop {
            match add(self.fs, &temporary) {
                Err(error) if error.errno == Errno::EEXIST => attempt += 1,
                result => break result?.ino,
            }
            temporary = format!(".import-{attempt}").into_bytes();
        };
        if attempt > 0
            && let Err(error) = self.fs.rename(dir, &temporary, dir, name, RenameMode::Replace)
        {
            self.fs.unlink(dir, &temporary)?;
            return Err(error.into());
        }
        Ok(ino)
    }
}

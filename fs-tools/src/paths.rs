//! Paths inside a file system. Symbolic links resolve within it, never on the host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use occlum_cryptfs::{Attr, Errno, Error, FileSystem, Ino, Kind, ROOT, Result};

use crate::Salvage;

/// Linux's limit on the links in one path.
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4096;

/// Finds a path from the root, following every symbolic link.
pub fn resolve(fs: &mut dyn FileSystem, path: &Path) -> Result<Attr> {
    fn components(path: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty()).map(<[u8]>::to_vec)
    }
    let mut pending: Vec<_> = components(path.as_os_str().as_bytes()).collect();
    let (mut current, mut links) = (fs.attr(ROOT)?, 0);
    while let Some(name) = pending.pop() {
        let next = fs.lookup(current.ino, &name)?;
        if next.kind != Kind::Symlink {
            current = next;
            continue;
        }
        links += 1;
        if links > MAX_LINKS {
            return Err(Errno::ELOOP.because("too many levels of symbolic links"));
        }
        let target = fs.read_link(next.ino)?;
        if target.starts_with(b"/") {
            current = fs.attr(ROOT)?;
        }
        pending.extend(components(&target));
    }
    Ok(current)
}

/// `path` below `base`. Unlike `join`, it adds no slash for an empty path.
pub(crate) fn below(base: &Path, path: &Path) -> PathBuf {
    base.components().chain(path.components()).collect()
}

/// A directory's entries, and the reason if some are missing.
fn list(fs: &mut dyn Salvage, dir: Ino) -> (Vec<(OsString, Ino)>, Option<Error>) {
    let mut entries = Vec::new();
    fs.has_skipped();
    let listed = fs.read_dir(dir, 0, &mut |entry| {
        if !matches!(entry.name, b"." | b"..") {
            entries.push((OsStr::from_bytes(entry.name).to_owned(), entry.ino));
        }
        true
    });
    entries.sort();
    let skipped = fs.has_skipped().then_some(Errno::EIO.because("some of the names in it may be lost to damage"));
    (entries, listed.err().or(skipped))
}

/// Everything at and below `top`, by relative path, each directory before its contents. What cannot be read appears
/// with its error, and the rest is still listed. A directory that cannot be listed in full appears both ways.
pub fn walk(fs: &mut dyn Salvage, top: Ino) -> Vec<(PathBuf, Result<Attr>)> {
    let mut found = Vec::new();
    let mut pending = vec![(PathBuf::new(), top)];
    while let Some((path, ino)) = pending.pop() {
        let attr = match path.as_os_str().len() {
            ..=MAX_PATH => fs.attr(ino),
            _ => Err(Errno::ENAMETOOLONG.because("the path is too long for the host")),
        };
        let (entries, error) = if attr.is_ok_and(|attr| attr.is_dir()) { list(fs, ino) } else { Default::default() };
        pending.extend(entries.into_iter().rev().map(|(name, ino)| (path.join(name), ino)));
        found.push((path.clone(), attr));
        found.extend(error.map(|error| (path, Err(error))));
    }
    found
}

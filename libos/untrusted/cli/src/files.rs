//! Writes files so that a crash or a second `occlum` never sees half of one.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use occlum_fs_tools::atomic::NewFile;
use zeroize::Zeroizing;

use crate::text::quoted;

/// Adds "cannot `verb` PATH" to an I/O error.
pub trait PathContext<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.with_context(|| format!("cannot {verb} {}", quoted(path)))
    }
}

/// Turns "no such file" into `None`.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Reads up to `limit` bytes. The buffer never grows, since that would leave a copy which is not wiped.
pub fn read_secret(path: &Path, limit: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    read_secret_from(File::open(path)?, limit)
}

pub fn read_secret_from(source: impl Read, limit: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(limit + 1));
    source.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Creates a file that only its owner can read. Never overwrites: a lost key is lost data.
pub fn create_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    staged(path, contents, 0o600)?.create_new()
}

/// A file that is not yet in place.
pub fn staged(path: &Path, contents: &[u8], mode: u32) -> io::Result<NewFile> {
    let new = NewFile::create(path, mode)?;
    new.file().write_all(contents)?;
    Ok(new)
}

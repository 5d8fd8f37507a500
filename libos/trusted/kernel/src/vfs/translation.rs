//! The signed objects that stand in for ordinary Linux binaries (see docs/internals/translation.md).
//!
//! They are in a directory of the image that only root can enter, so the original's permissions decide who runs one.
//! The choice of an object does not bear on isolation, since the loader checks it like any other.

use alloc::format;
use alloc::string::String;

use occlum_abi::translation::{DIRECTORY, RUNTIME};
use occlum_fs::Kind;
use sha2::{Digest, Sha256};

use super::{Entry, Executable, tree};
use crate::loader::{self, ObjectFile, Opened};
use crate::prelude::*;
use crate::sched;

/// Sets the version of a translation apart from that of any file.
const TRANSLATED: u64 = 1 << 63;
const MAX_SIZE: u64 = 1 << 30;
const STEP: usize = 64 << 10;

/// Has its original's name and identity, so two copies of a library are two objects, as on Linux.
struct Translation {
    original: Arc<Executable>,
    contents: Executable,
}

impl ObjectFile for Translation {
    fn version(&self) -> (u64, u64, u64) {
        let (mount, inode, version) = self.original.version();
        (mount | TRANSLATED, inode, version)
    }

    fn size(&self) -> u64 {
        self.contents.size()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.contents.read_at(offset, buffer)
    }

    fn is_in_image(&self) -> Result<bool> {
        Ok(true)
    }

    fn path(&self) -> Vec<u8> {
        self.original.path()
    }
}

/// The translation of a file that is as the image has it.
pub fn of_image_file(original: &Arc<Executable>) -> Result<Option<Opened>> {
    let Some(directory) = directory()? else { return Ok(None) };
    if !original.is_in_image()? {
        return Ok(None);
    }
    open(original, &directory, &format!("{:x}", original.entry().inode.ino))
}

/// The translation of any other file that has the same contents as one of those.
pub fn of_copy(original: &Arc<Executable>) -> Result<Option<Opened>> {
    let Some(directory) = directory()? else { return Ok(None) };
    if original.size() > MAX_SIZE {
        return Ok(None);
    }
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; STEP]);
    for offset in (0..original.size()).step_by(STEP) {
        sched::give_way()?;
        let length = original.read_at(offset, &mut buffer)?;
        hasher.update(&buffer[..length]);
    }
    open(original, &directory, &hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}

/// The object that starts a translated program, and serves it.
pub fn runtime() -> Result<Opened> {
    let file = directory()?.map(|directory| built_file(&directory, RUNTIME)).transpose()?.flatten();
    let file = file.ok_or(ENOENT.because("the image has no runtime for translated programs; run occlum build"))?;
    Ok(Opened { object: loader::load(&file)?, file: Arc::new(file) })
}

fn open(original: &Arc<Executable>, directory: &Arc<Entry>, name: &str) -> Result<Option<Opened>> {
    let Some(contents) = built_file(directory, name)? else { return Ok(None) };
    let file = Translation { original: original.clone(), contents };
    Ok(Some(Opened { object: loader::load(&file)?, file: Arc::new(file) }))
}

fn directory() -> Result<Option<Arc<Entry>>> {
    child(tree::root(), DIRECTORY, Kind::Directory)
}

/// An image with no translation lacks the directory, so a SIP could make one.
fn built_file(directory: &Arc<Entry>, name: &str) -> Result<Option<Executable>> {
    match child(directory, name, Kind::Regular)? {
        Some(entry) if entry.mount().lock_to_read().is_in_image(entry.inode.ino)? => Executable::claim(entry).map(Some),
        _ => Ok(None),
    }
}

fn child(directory: &Arc<Entry>, name: &str, kind: Kind) -> Result<Option<Arc<Entry>>> {
    match directory.child(name.as_bytes()) {
        Err(error) if error.errno == ENOENT => Ok(None),
        found => Ok(Some(found?).filter(|entry| entry.kind() == kind)),
    }
}

//! Reads tar archives that are not trusted. A caller decides what each entry does to its tree.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail};
use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::{Kind, Node, Rootfs, Spool, shown};
use crate::text::quoted;

/// The most bytes of one entry's headers, which the library holds in memory.
const MAX_HEADERS: u64 = 1 << 20;
/// Some writers leave out the padding after the last file.
const END_OF_ARCHIVE: u64 = 1024;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

pub enum Item {
    Node(Node),
    /// Another name for this path.
    HardLink(PathBuf),
    /// A device or a FIFO.
    Special,
}

impl Item {
    /// Gives nothing for what an image cannot hold.
    pub fn into_node(self, tree: &Rootfs) -> Result<Option<Node>> {
        match self {
            Self::Node(node) => Ok(Some(node)),
            Self::Special => Ok(None),
            Self::HardLink(target) => match tree.at(&tree.locate(&target)?) {
                Some(node) if !node.is_directory() => Ok(Some(node.clone())),
                _ => bail!("it is a hard link to {}, which is no file of the image", shown(&target)),
            },
        }
    }
}

/// Undoes gzip or zstd, whichever the first bytes show.
pub fn decompressed<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    reader.by_ref().take(ZSTD_MAGIC.len() as u64).read_to_end(&mut start)?;
    let whole = BufReader::with_capacity(128 << 10, Cursor::new(start.clone()).chain(reader));
    Ok(match &start[..] {
        start if start.starts_with(GZIP_MAGIC) => Box::new(BufReader::new(MultiGzDecoder::new(whole))),
        ZSTD_MAGIC => Box::new(BufReader::new(zstd::Decoder::with_buffer(whole)?)),
        _ => Box::new(whole),
    })
}

/// Calls `visit` for each entry but the root, with a relative path that has no `..`. Reads `reader` to its end.
pub fn read(reader: impl Read, spool: &mut Spool, mut visit: impl FnMut(&Path, Item) -> Result<()>) -> Result<()> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(Rationed(reader.chain(io::repeat(0).take(END_OF_ARCHIVE)), &allowance));
    for entry in archive.entries()? {
        let mut entry = entry.map_err(damaged)?;
        if entry.header().entry_type() == EntryType::XGlobalHeader {
            continue;
        }
        let path = relative(&entry.path().map_err(damaged)?)?;
        let cannot_unpack = || format!("cannot unpack {}", shown(&path));
        let item = item(&mut entry, spool, &allowance).with_context(cannot_unpack)?;
        if path != Path::new("") {
            visit(&path, item).with_context(cannot_unpack)?;
        }
        allowance.set(MAX_HEADERS);
    }
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop).map_err(damaged)
}

fn item(entry: &mut tar::Entry<impl Read>, spool: &mut Spool, allowance: &Cell<u64>) -> Result<Item> {
    let header = entry.header().clone();
    let mode = header.mode().map_err(damaged)? & 0o7777;
    // Some writers leave these fields blank.
    let id = |id: io::Result<u64>| u32::try_from(id.unwrap_or(0)).ok().filter(|&id| id != u32::MAX);
    let owner = id(header.uid()).zip(id(header.gid())).context("its owner's number is out of range")?;
    let target = entry.link_name().map_err(damaged)?.unwrap_or_default().into_owned();
    let kind = match header.entry_type() {
        EntryType::Directory => Kind::Directory,
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Kind::Directory,
        EntryType::Symlink => Kind::Link(target),
        EntryType::Link => return Ok(Item::HardLink(relative(&target)?)),
        EntryType::Char | EntryType::Block | EntryType::Fifo => return Ok(Item::Special),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            let mut extensions = entry.pax_extensions().map_err(damaged)?.into_iter().flatten().flatten();
            if extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")) {
                bail!("it is a sparse file in the pax format; make the archive without --sparse");
            }
            let seconds = header.mtime().ok().and_then(|seconds| u32::try_from(seconds).ok()).unwrap_or(0);
            let size = entry.size();
            allowance.set(size);
            Kind::File(spool.keep(entry, size, mode, UNIX_EPOCH + Duration::from_secs(seconds.into()))?)
        }
        other => bail!("its type, {:?}, is unknown", char::from(other.as_byte())),
    };
    Ok(Item::Node(Node { kind, mode, owner }))
}

fn relative(path: &Path) -> Result<PathBuf> {
    if path.components().any(|component| component == Component::ParentDir) {
        bail!("it names {}, and no honest archive has `..` in a name", quoted(path));
    }
    Ok(path.components().filter(|component| matches!(component, Component::Normal(_))).collect())
}

/// The library's messages quote the archive.
fn damaged(error: io::Error) -> anyhow::Error {
    let reason: String = error.to_string().chars().take(80).flat_map(char::escape_debug).collect();
    anyhow!("it is damaged, or not a tar archive ({reason})")
}

/// Fails once more has been read than the cell allows.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("more than 1 MiB lies between two files, or after the last"))?);
        Ok(count)
    }
}

//! Reads all that still authenticates, and keeps track of what does not.

use std::collections::HashSet;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;

use occlum_cryptfs::{Attr, BLOCK_SIZE, Errno, FileSystem, ImageFs, Ino, MemoryFs, OverlayFs, ROOT, Result, Seek};

use crate::paths::{below, walk};

const BLOCK: u64 = BLOCK_SIZE as u64;

/// A file system whose listings and seeks may pass over damage.
pub trait Salvage: FileSystem {
    /// Whether that has happened since the last call.
    fn has_skipped(&mut self) -> bool {
        false
    }
}

impl Salvage for OverlayFs {
    fn has_skipped(&mut self) -> bool {
        self.take_skipped() > 0
    }
}

impl Salvage for ImageFs {}
impl Salvage for MemoryFs {}

/// A regular file, with zeros for each block that cannot be read.
pub(crate) struct Reader<'a> {
    fs: &'a mut dyn Salvage,
    attr: Attr,
    progress: &'a dyn Fn(u64),
    pub offset: u64,
    /// The bytes that were replaced so far, in order.
    pub lost: Vec<Range<u64>>,
}

impl<'a> Reader<'a> {
    pub fn new(fs: &'a mut dyn Salvage, attr: &Attr, progress: &'a dyn Fn(u64)) -> Self {
        Self { fs, attr: *attr, progress, offset: 0, lost: Vec::new() }
    }

    /// Goes past any hole, and gives the end of the data that follows.
    pub fn skip_hole(&mut self) -> Option<u64> {
        self.fs.has_skipped();
        let data = match self.fs.seek(self.attr.ino, self.offset, Seek::Data) {
            Ok(data) => data,
            Err(error) if error.errno == Errno::ENXIO => self.attr.size,
            // Reading finds out which blocks are affected.
            Err(_) => return Some(self.attr.size),
        };
        if self.fs.has_skipped() {
            self.lose(self.offset..data);
        }
        self.offset = data;
        let hole = self.fs.seek(self.attr.ino, data, Seek::Hole).unwrap_or(self.attr.size);
        (data < self.attr.size).then(|| hole.max(data + BLOCK).min(self.attr.size))
    }

    fn lose(&mut self, bytes: Range<u64>) {
        match self.lost.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ if bytes.is_empty() => {}
            _ => self.lost.push(bytes),
        }
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.attr.size - self.offset).min(buffer.len() as u64) as usize;
        if self.fs.read(self.attr.ino, self.offset, &mut buffer[..count]).is_err() {
            let (first, rest) = buffer[..count].split_at_mut(count.min((BLOCK - self.offset % BLOCK) as usize));
            let mut offset = self.offset;
            for block in [first].into_iter().chain(rest.chunks_mut(BLOCK_SIZE)) {
                let end = offset + block.len() as u64;
                if self.fs.read(self.attr.ino, offset, block).is_err() {
                    block.fill(0);
                    self.lose(offset..end);
                }
                offset = end;
            }
        }
        self.offset += count as u64;
        (self.progress)(count as u64);
        Ok(count)
    }
}

/// The volume's files to which no path leads any more, each under its inode's number, as [`walk`] lists them.
pub(crate) fn unreachable(fs: &mut OverlayFs) -> Result<Vec<(PathBuf, Result<Attr>)>> {
    let inodes = |entries: &[(PathBuf, Result<Attr>)]| -> Vec<Ino> {
        entries.iter().filter_map(|(_, attr)| Some(attr.as_ref().ok()?.ino)).collect()
    };
    let mut named: HashSet<_> = inodes(&walk(fs, ROOT)).into_iter().collect();
    let mut trees = Vec::new();
    for ino in fs.volume_inodes()? {
        if !named.contains(&ino) {
            let tree = walk(fs, ino);
            named.extend(inodes(&tree).into_iter().filter(|inner| *inner != ino));
            trees.push((ino, tree));
        }
    }
    let tops = trees.into_iter().filter(|(ino, _)| !named.contains(ino));
    let rooted = |(ino, tree): (Ino, Vec<(PathBuf, _)>)| {
        tree.into_iter().map(move |(path, attr)| (below(ino.to_string().as_ref(), &path), attr))
    };
    Ok(tops.flat_map(rooted).collect())
}

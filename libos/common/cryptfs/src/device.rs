//! The host file under an image or a volume, and the buffers through which its blocks pass.

use alloc::{boxed::Box, vec::Vec};
use core::ops::Range;

use crate::{BLOCK_SIZE, BUFFERS, Cipher, LibraryCipher, MAX_TRANSFER, Result};

pub type Block = [u8; BLOCK_SIZE];
pub type RootWait = Box<dyn FnOnce() -> Result<bool> + Send>;

/// The buffer that [`BlockDevice::read`] and [`BlockDevice::write`] use.
const WAITING_BUFFER: usize = 0;
/// The buffers in which blocks are gathered for writing.
pub const OUTGOING_BUFFERS: Range<usize> = WAITING_BUFFER + 1..5;
/// A log starts with room for those, and never grows beyond `LOG_SIZE`.
pub const LOGGED_BUFFERS_SIZE: u64 =
    ((OUTGOING_BUFFERS.end - OUTGOING_BUFFERS.start) * MAX_TRANSFER * BLOCK_SIZE) as u64;
pub const LOG_SIZE: u64 = 32 << 20;

/// Consecutive blocks of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub first: u64,
    pub count: u32,
}

impl Run {
    pub fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Where a commit's syncs fall among the writes of its root's two copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syncs {
    /// One, for a root that lists its commit's blocks.
    Between,
    Around,
}

/// A host file, in blocks. Nothing that it returns is trusted. A full disk is `ENOSPC`, and any other failure is `EIO`.
pub trait BlockFile: Send {
    /// Makes every reservation and every finished write durable (`fdatasync`). Until then, a crash may drop, tear or
    /// reorder them.
    fn sync(&mut self) -> Result<()>;

    /// Claims disk space for these blocks, and grows the file to hold them (`posix_fallocate`).
    fn reserve(&mut self, run: Run) -> Result<()>;

    /// The file's length, in whole blocks.
    fn blocks(&mut self) -> Result<u64>;

    /// By how many blocks the file could still grow (`fstatvfs`).
    fn available(&mut self) -> Result<u64>;

    /// Cuts the file to this many blocks.
    fn truncate(&mut self, blocks: u64) -> Result<()>;

    /// Whether another process is copying the file, and needs the blocks of the commit that it started with.
    fn has_readers(&mut self) -> bool {
        false
    }

    /// The log beside it. Without one, changes survive only once they are committed.
    fn log(&mut self) -> Option<&mut dyn LogFile> {
        None
    }
}

/// The host file of a volume's log. What is written to it outlives the process, but is never synced.
pub trait LogFile {
    /// Fills `bytes`, at most 1 MiB, with zeros where the file is too short or does not exist.
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()>;

    /// Creates or grows the file so that writes to its first `len` bytes will not fail.
    fn reserve(&mut self, len: u64) -> Result<()>;

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Whether the start of the file is the device's [`OUTGOING_BUFFERS`], from the first `reserve` on. A block then
    /// outlives the process as soon as it is put there.
    fn holds_buffers(&self) -> bool;

    /// A file that cannot be removed does no harm, since it follows an earlier commit.
    fn remove(&mut self);
}

/// A file whose transfers run while the caller does other work.
///
/// It has [`BUFFERS`] buffers of [`MAX_TRANSFER`] blocks, which the host can read and change at
/// any time. Each has at most one transfer under way, and transfers of different buffers happen in any order.
pub trait BlockDevice: BlockFile {
    /// Copies a block to a buffer that has no transfer under way.
    fn put(&mut self, buffer: usize, index: usize, block: &Block);

    /// Copies a block from a buffer that has no read under way.
    fn get(&mut self, buffer: usize, index: usize, block: &mut Block);

    /// Starts a transfer between the runs, in order, and the start of the buffer.
    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]);

    /// Waits for the buffer's transfer. Reading past the end of the file is an error.
    fn finish(&mut self, buffer: usize) -> Result<()>;

    /// A way to wait for the buffer's last transfer without the device, if there is one. The transfer must be
    /// [finished](Self::finish) all the same.
    fn watch(&mut self, _buffer: usize) -> Option<Box<dyn Transfer>> {
        None
    }

    /// Writes `root` to the two blocks from `first` on, and stops at a step that fails. Returns whether the file
    /// [has readers](BlockFile::has_readers) after that: a later one finds the new root.
    ///
    /// The root stays out of the outgoing buffers, since the log's file would keep it after its keys have been replaced.
    fn store_root(&mut self, first: u64, root: &Block, syncs: Syncs) -> Result<bool> {
        match syncs {
            Syncs::Between => {
                self.write(first, root)?;
                self.sync()?;
                self.write(first + 1, root)?;
            }
            Syncs::Around => {
                self.sync()?;
                self.write(first, &root.repeat(2))?;
                self.sync()?;
            }
        }
        Ok(self.has_readers())
    }

    /// The same, to be waited for without the device.
    fn start_root(&mut self, first: u64, root: &Block, syncs: Syncs) -> RootWait {
        let stored = self.store_root(first, root, syncs);
        Box::new(move || stored)
    }

    /// The fastest way to encrypt its blocks where it runs.
    fn cipher(&self) -> &dyn Cipher {
        &LibraryCipher
    }

    /// Fills `bytes`, which is whole blocks, from the block at `first` on.
    fn read(&mut self, first: u64, bytes: &mut [u8]) -> Result<()> {
        let (blocks, _) = bytes.as_chunks_mut();
        self.start(WAITING_BUFFER, Direction::Read, &[Run { first, count: blocks.len() as u32 }]);
        self.finish(WAITING_BUFFER)?;
        blocks.iter_mut().enumerate().for_each(|(index, block)| self.get(WAITING_BUFFER, index, block));
        Ok(())
    }

    /// Writes `bytes`, which is whole blocks, from the block at `first` on.
    fn write(&mut self, first: u64, bytes: &[u8]) -> Result<()> {
        let (blocks, _) = bytes.as_chunks();
        blocks.iter().enumerate().for_each(|(index, block)| self.put(WAITING_BUFFER, index, block));
        self.start(WAITING_BUFFER, Direction::Write, &[Run { first, count: blocks.len() as u32 }]);
        self.finish(WAITING_BUFFER)
    }
}

/// A transfer of a [`BlockDevice`], for use while others use the device. Once its buffer has started another, it may
/// give the outcome and the blocks of either.
pub trait Transfer: Send {
    fn wait(&mut self) -> Result<()>;

    /// Copies a block that was read and waited for.
    fn get(&mut self, index: usize, block: &mut Block);

    fn cipher(&self) -> &dyn Cipher {
        &LibraryCipher
    }
}

/// A file that does each transfer at once.
pub trait BlockingFile: BlockFile {
    fn read_at(&mut self, first: u64, blocks: &mut [Block]) -> Result<()>;

    fn write_at(&mut self, first: u64, blocks: &[Block]) -> Result<()>;
}

/// Makes a device of a [`BlockingFile`].
pub struct Blocking<F> {
    file: F,
    /// Each grows as it is used.
    buffers: [Vec<Block>; BUFFERS],
    results: [Result<()>; BUFFERS],
}

impl<F> Blocking<F> {
    pub fn new(file: F) -> Self {
        Self { file, buffers: Default::default(), results: [Ok(()); _] }
    }
}

fn part(buffer: &mut Vec<Block>, start: usize, count: usize) -> &mut [Block] {
    buffer.resize(buffer.len().max(start + count), [0; _]);
    &mut buffer[start..][..count]
}

impl<F: BlockFile> BlockFile for Blocking<F> {
    fn sync(&mut self) -> Result<()> {
        self.file.sync()
    }

    fn reserve(&mut self, run: Run) -> Result<()> {
        self.file.reserve(run)
    }

    fn blocks(&mut self) -> Result<u64> {
        self.file.blocks()
    }

    fn available(&mut self) -> Result<u64> {
        self.file.available()
    }

    fn truncate(&mut self, blocks: u64) -> Result<()> {
        self.file.truncate(blocks)
    }

    fn has_readers(&mut self) -> bool {
        self.file.has_readers()
    }

    fn log(&mut self) -> Option<&mut dyn LogFile> {
        self.file.log()
    }
}

impl<F: BlockingFile> BlockDevice for Blocking<F> {
    fn put(&mut self, buffer: usize, index: usize, block: &Block) {
        part(&mut self.buffers[buffer], index, 1)[0] = *block;
    }

    fn get(&mut self, buffer: usize, index: usize, block: &mut Block) {
        *block = self.buffers[buffer][index];
    }

    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]) {
        let mut done = 0;
        self.results[buffer] = runs.iter().try_for_each(|run| {
            let blocks = part(&mut self.buffers[buffer], done, run.count as usize);
            done += blocks.len();
            match direction {
                Direction::Read => self.file.read_at(run.first, blocks),
                Direction::Write => self.file.write_at(run.first, blocks),
            }
        });
    }

    fn finish(&mut self, buffer: usize) -> Result<()> {
        self.results[buffer]
    }
}

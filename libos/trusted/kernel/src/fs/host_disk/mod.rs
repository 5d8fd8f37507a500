//! The host file of the image or the volume, whose blocks move through the I/O rings.

mod log;

use core::cell::OnceCell;
use core::ops::Range;

use occlum_abi::call::{Call, Disk};
use occlum_cryptfs::{
    self as cryptfs, BLOCK_SIZE, BUFFERS, Block, BlockDevice, BlockFile, Cipher, Direction, LibraryCipher, LogFile,
    MAX_TRANSFER, OUTGOING_BUFFERS, Run,
};
use occlum_platform::gcm::WideGcm;
use occlum_platform::host;

use self::log::MappedLog;
use crate::hostio::{self, Buffer, Fd, Op, Pending};
use crate::prelude::*;

/// No file has more blocks, so that their bytes can be counted.
const MAX_BLOCKS: u64 = cryptfs::MAX_FILE_SIZE / BLOCK_SIZE as u64;
const BUFFER_BYTES: usize = MAX_TRANSFER * BLOCK_SIZE;
/// From this many bytes on, a transfer is worth waking a thread of the host's for.
const LARGE_TRANSFER: usize = 256 << 10;
/// Only a reader that goes through a large file has this many bytes fetched at once.
const LONG_READ: usize = 512 << 10;
/// For how many long reads the news holds that the host's cache lacks a block. Asking takes an exit.
const BYPASSES: u32 = 8;

pub(super) struct HostDisk {
    disk: Disk,
    fd: Fd,
    /// The file opened for reads that bypass the host's cache, if the host offers that.
    uncached: OnceCell<Option<Fd>>,
    /// How many more long reads bypass it before the host is asked again what it has.
    bypasses_left: u32,
    lanes: Vec<Lane>,
    cipher: Option<WideCipher>,
    log: Option<MappedLog>,
}

/// A buffer, and its transfer if one is under way.
struct Lane {
    buffer: Buffer,
    parts: Vec<(Part, Pending)>,
}

/// One run of a transfer, or what is left of it.
struct Part {
    direction: Direction,
    in_buffer: Range<usize>,
    offset: u64,
    is_large: bool,
}

impl Part {
    fn start(&self, fd: Fd, buffer: &Buffer) -> Pending {
        let (data, range, offset, background) = (buffer.clone(), self.in_buffer.clone(), self.offset, self.is_large);
        hostio::start(match self.direction {
            Direction::Read => Op::Read { fd, data, range, offset, background },
            Direction::Write => Op::Write { fd, data, range, offset, background },
        })
    }

    fn finish(mut self, fd: Fd, buffer: &Buffer, mut pending: Pending) -> cryptfs::Result<()> {
        loop {
            let count = pending.wait().result.map_err(host_error)?;
            if count == 0 {
                return Err(cryptfs::Errno::EIO.because("a block lies past the end of the host's file"));
            }
            if self.direction == Direction::Write && count >= LARGE_TRANSFER {
                // The disk then works while the next blocks are encrypted, and the commit finds little left to wait
                // for. It is only a hint: the next sync reports any failure.
                hostio::submit(Op::WriteBack { fd, offset: self.offset, length: count as u32 }, drop);
            }
            self.in_buffer.start += count;
            self.offset += count as u64;
            if self.in_buffer.is_empty() {
                return Ok(());
            }
            pending = self.start(fd, buffer);
        }
    }
}

fn host_error(error: impl Into<Error>) -> cryptfs::Error {
    match error.into().errno {
        ENOSPC | EDQUOT | EFBIG => cryptfs::Errno::ENOSPC.because("the host's disk is full"),
        _ => cryptfs::Errno::EIO.because("the host cannot read or write its file"),
    }
}

fn call(disk: Disk, call: Call, [first, second]: [u64; 2], max: u64) -> cryptfs::Result<u64> {
    host::call(call, [disk as u64, first, second, 0], max).map_err(host_error)
}

fn call_for_fd(disk: Disk, how: Call, arguments: [u64; 2]) -> cryptfs::Result<Fd> {
    call(disk, how, arguments, i32::MAX as u64).map(|fd| Fd(fd as u32))
}

impl HostDisk {
    /// Takes all its buffers at once, so that no SIP can leave it without. The host pays only for those that are used.
    pub fn open(disk: Disk) -> cryptfs::Result<Box<dyn BlockDevice>> {
        let fd = call_for_fd(disk, Call::OpenBlocks, [0, 0])?;
        let log = (disk == Disk::Volume).then_some(MappedLog);
        let new_lane = |number| {
            let logged = log.as_ref().and_then(|_| MappedLog::buffer(number));
            logged.map_or_else(|| Buffer::new(BUFFER_BYTES), Ok).map(|buffer| Lane { buffer, parts: Vec::new() })
        };
        let lanes = (0..BUFFERS).map(new_lane).collect::<Result<_>>().map_err(host_error)?;
        let cipher = WideGcm::detect().map(|gcm| WideCipher { gcm, upcoming: 0 });
        Ok(Box::new(Self { disk, fd, uncached: OnceCell::new(), bypasses_left: 0, lanes, cipher, log }))
    }

    /// The descriptor for a long read that ends with this run. Filling the host's cache costs more than decrypting, so
    /// what is not there yet bypasses it. The image's blocks are worth the cost, since each run reads them again.
    fn stream_fd(&mut self, last: &Run) -> Fd {
        if self.disk == Disk::Image || self.uncached.get() == Some(&None) {
            return self.fd;
        }
        if self.bypasses_left == 0 {
            if call(self.disk, Call::IsBlockCached, [last.end() - 1, 0], 1) != Ok(0) {
                return self.fd;
            }
            self.bypasses_left = BYPASSES;
        }
        self.bypasses_left -= 1;
        self.uncached.get_or_init(|| self.open_uncached()).unwrap_or(self.fd)
    }

    fn open_uncached(&self) -> Option<Fd> {
        let addresses = || self.lanes[OUTGOING_BUFFERS.end..].iter().map(|lane| lane.buffer.address(0));
        let (start, end) = (addresses().min()?, addresses().max()? + BUFFER_BYTES as u64);
        call_for_fd(self.disk, Call::OpenUncached, [start, end - start]).ok()
    }
}

impl BlockDevice for HostDisk {
    fn put(&mut self, buffer: usize, index: usize, block: &Block) {
        self.lanes[buffer].buffer.put(index * BLOCK_SIZE, block);
    }

    fn get(&mut self, buffer: usize, index: usize, block: &mut Block) {
        let buffer = &self.lanes[buffer].buffer;
        buffer.get(index * BLOCK_SIZE, block);
        if let Some(cipher) = &mut self.cipher {
            cipher.upcoming = buffer.address((index + 1) * BLOCK_SIZE);
        }
    }

    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]) {
        let bytes = |run: &Run| run.count as usize * BLOCK_SIZE;
        let size: usize = runs.iter().map(bytes).sum();
        let is_large = size >= LARGE_TRANSFER;
        let fd = match runs.last() {
            Some(last) if direction == Direction::Read && size >= LONG_READ => self.stream_fd(last),
            _ => self.fd,
        };
        let Lane { buffer, parts } = &mut self.lanes[buffer];
        let mut done = 0;
        for run in runs {
            let (in_buffer, offset) = (done..done + bytes(run), run.first * BLOCK_SIZE as u64);
            done = in_buffer.end;
            let part = Part { direction, in_buffer, offset, is_large };
            let pending = part.start(fd, buffer);
            parts.push((part, pending));
        }
        // A small one goes to the host when it is waited for, or with the next batch of operations.
        if is_large {
            hostio::flush();
        }
    }

    fn finish(&mut self, buffer: usize) -> cryptfs::Result<()> {
        let Lane { buffer, parts } = &mut self.lanes[buffer];
        // Every part is waited for, even after one has failed: the buffer is about to be used again.
        let mut result = Ok(());
        for (part, pending) in parts.drain(..) {
            result = result.and(part.finish(self.fd, buffer, pending));
        }
        result
    }

    fn cipher(&self) -> &dyn Cipher {
        self.cipher.as_ref().map_or(&LibraryCipher, |wide| wide)
    }
}

impl BlockFile for HostDisk {
    fn sync(&mut self) -> cryptfs::Result<()> {
        hostio::run(Op::Sync { fd: self.fd }).result.map(drop).map_err(host_error)
    }

    fn reserve(&mut self, run: Run) -> cryptfs::Result<()> {
        call(self.disk, Call::ReserveBlocks, [run.first, run.count.into()], 0).map(drop)
    }

    fn blocks(&mut self) -> cryptfs::Result<u64> {
        call(self.disk, Call::CountBlocks, [0, 0], MAX_BLOCKS)
    }

    fn available(&mut self) -> cryptfs::Result<u64> {
        call(self.disk, Call::AvailableBlocks, [0, 0], MAX_BLOCKS)
    }

    fn truncate(&mut self, blocks: u64) -> cryptfs::Result<()> {
        call(self.disk, Call::TruncateBlocks, [blocks, 0], 0).map(drop)
    }

    fn has_readers(&mut self) -> bool {
        call(self.disk, Call::HasReaders, [0, 0], 1) == Ok(1)
    }

    fn log(&mut self) -> Option<&mut dyn LogFile> {
        self.log.as_mut().map(|log| log as _)
    }
}

struct WideCipher {
    gcm: WideGcm,
    /// The host's address of the block that is likely to be read next.
    upcoming: u64,
}

impl Cipher for WideCipher {
    fn encrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block) -> [u8; 16] {
        self.gcm.encrypt(key, nonce, block)
    }

    fn decrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block, tag: &[u8; 16]) -> bool {
        self.gcm.decrypt(key, nonce, block, tag, self.upcoming)
    }
}

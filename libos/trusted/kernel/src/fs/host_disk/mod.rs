//! The host file of the image or the volume, whose blocks move through the I/O rings.

mod lane;
mod log;

use core::cell::OnceCell;

use occlum_abi::call::{Call, Disk};
use occlum_abi::ring::Submission;
use occlum_cryptfs::{
    self as cryptfs, BLOCK_SIZE, BUFFERS, Block, BlockDevice, BlockFile, Cipher, Direction, LibraryCipher, LogFile,
    MAX_TRANSFER, OUTGOING_BUFFERS, RootWait, Run, Syncs, Transfer,
};
use occlum_platform::host;

use self::lane::{Lane, WideCipher, bytes_of};
use self::log::MappedLog;
use crate::hostio::{self, Buffer, Fd, Op};
use crate::prelude::*;

/// No file has more blocks, so that their bytes can be counted.
const MAX_BLOCKS: u64 = cryptfs::MAX_FILE_SIZE / BLOCK_SIZE as u64;
const BUFFER_BYTES: usize = MAX_TRANSFER * BLOCK_SIZE;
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
    /// For a commit's root.
    root: Buffer,
    cipher: Option<WideCipher>,
    log: Option<MappedLog>,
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

fn run(op: Op) -> cryptfs::Result<usize> {
    hostio::start(op).wait_for_disk().result.map_err(host_error)
}

impl HostDisk {
    /// Takes all its buffers at once, so that no SIP can leave it without. The host pays only for those that are used.
    pub fn open(disk: Disk) -> cryptfs::Result<Box<dyn BlockDevice>> {
        let fd = call_for_fd(disk, Call::OpenBlocks, [0, 0])?;
        let log = (disk == Disk::Volume).then_some(MappedLog);
        let cipher = WideCipher::detect();
        let new_lane = |number| {
            let logged = log.as_ref().and_then(|_| MappedLog::buffer(number));
            logged.map_or_else(|| Buffer::new(BUFFER_BYTES), Ok).map(|buffer| Lane::new(buffer, fd, cipher))
        };
        let lanes = (0..BUFFERS).map(new_lane).collect::<Result<_>>().map_err(host_error)?;
        let root = Buffer::new(BLOCK_SIZE).map_err(host_error)?;
        Ok(Box::new(Self { disk, fd, uncached: OnceCell::new(), bypasses_left: 0, lanes, root, cipher, log }))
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
        Lane::copy(&self.lanes[buffer].buffer, index, block, &mut self.cipher);
    }

    fn start(&mut self, buffer: usize, direction: Direction, runs: &[Run]) {
        let size: usize = runs.iter().map(bytes_of).sum();
        let fd = match runs.last() {
            Some(last) if direction == Direction::Read && size >= LONG_READ => self.stream_fd(last),
            _ => self.fd,
        };
        self.lanes[buffer].start(fd, direction, runs);
    }

    fn finish(&mut self, buffer: usize) -> cryptfs::Result<()> {
        self.lanes[buffer].wait()
    }

    fn watch(&mut self, buffer: usize) -> Option<Box<dyn Transfer>> {
        Some(Box::new(self.lanes[buffer].clone()))
    }

    fn start_root(&mut self, first: u64, root: &Block, syncs: Syncs) -> RootWait {
        self.root.put(0, root);
        let flags = if syncs == Syncs::Between { Submission::SYNC_BETWEEN } else { 0 };
        let commit = Op::Commit { fd: self.fd, data: self.root.clone(), offset: first * BLOCK_SIZE as u64, flags };
        Box::new(move || run(commit).map(|readers| readers == 1))
    }

    fn cipher(&self) -> &dyn Cipher {
        self.cipher.as_ref().map_or(&LibraryCipher, |wide| wide)
    }
}

impl BlockFile for HostDisk {
    fn sync(&mut self) -> cryptfs::Result<()> {
        run(Op::Sync { fd: self.fd }).map(drop)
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

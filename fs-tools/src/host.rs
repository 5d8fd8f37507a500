//! The host's files, randomness and time, as the file system wants them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use occlum_cryptfs::{
    BLOCK_SIZE, Block, BlockDevice, BlockFile, Blocking, BlockingFile, Errno, Error, Random, Result, Run, Timestamp,
};
use rustix::fs::FallocateFlags;
use rustix::rand::GetRandomFlags;

const BLOCK: u64 = BLOCK_SIZE as u64;

pub fn file_device(file: File) -> Box<dyn BlockDevice> {
    Box::new(Blocking::new(HostFile(file)))
}

struct HostFile(File);

fn host_error(error: impl Into<io::Error>) -> Error {
    match error.into().kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Errno::ENOSPC.because("the host's disk is full")
        }
        ErrorKind::UnexpectedEof => Errno::EIO.because("a block lies past the end of the file: it was cut off"),
        _ => Errno::EIO.because("the host failed to read or write the file"),
    }
}

impl BlockingFile for HostFile {
    fn read_at(&mut self, first: u64, blocks: &mut [Block]) -> Result<()> {
        self.0.read_exact_at(blocks.as_flattened_mut(), first * BLOCK).map_err(host_error)
    }

    fn write_at(&mut self, first: u64, blocks: &[Block]) -> Result<()> {
        self.0.write_all_at(blocks.as_flattened(), first * BLOCK).map_err(host_error)
    }
}

impl BlockFile for HostFile {
    fn sync(&mut self) -> Result<()> {
        self.0.sync_data().map_err(host_error)
    }

    fn reserve(&mut self, run: Run) -> Result<()> {
        let (offset, len) = (run.first * BLOCK, u64::from(run.count) * BLOCK);
        match rustix::fs::fallocate(&self.0, FallocateFlags::empty(), offset, len) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                (self.blocks()?..run.end()).try_for_each(|first| self.write_at(first, &[[0; BLOCK_SIZE]]))
            }
            result => result.map_err(host_error),
        }
    }

    fn blocks(&mut self) -> Result<u64> {
        Ok(self.0.metadata().map_err(host_error)?.len() / BLOCK)
    }

    fn available(&mut self) -> Result<u64> {
        let usage = rustix::fs::fstatvfs(&self.0).map_err(host_error)?;
        Ok(usage.f_bavail.saturating_mul(usage.f_frsize) / BLOCK)
    }
}

pub struct SystemRandom;

impl Random for SystemRandom {
    fn fill(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let count = rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut *bytes, GetRandomFlags::empty()));
            bytes = &mut bytes[count.expect("Linux has getrandom")..];
        }
    }
}

pub fn system_time() -> Timestamp {
    to_timestamp(SystemTime::now())
}

pub fn to_timestamp(time: SystemTime) -> Timestamp {
    const NANOS: i128 = 1_000_000_000;
    let nanos = |duration: Duration| duration.as_nanos() as i128;
    let total = time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos);
    Timestamp { secs: total.div_euclid(NANOS) as i64, nanos: total.rem_euclid(NANOS) as u32 }
}

pub fn to_system_time(time: Timestamp) -> SystemTime {
    let whole = Duration::from_secs(time.secs.unsigned_abs());
    let start = if time.secs < 0 { UNIX_EPOCH.checked_sub(whole) } else { UNIX_EPOCH.checked_add(whole) };
    start.and_then(|start| start.checked_add(Duration::from_nanos(time.nanos.into()))).unwrap_or(UNIX_EPOCH)
}

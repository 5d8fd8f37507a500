//! The host's files, randomness and time, as the file system wants them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use occlum_cryptfs::{
    BLOCK_SIZE, Block, BlockDevice, BlockFile, Blocking, BlockingFile, Errno, Error, LOG_SIZE, LogFile, Random, Result,
    Run, Timestamp,
};
use rustix::fs::FallocateFlags;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use rustix::rand::GetRandomFlags;

const BLOCK: u64 = BLOCK_SIZE as u64;

pub fn file_device(file: File) -> Box<dyn BlockDevice> {
    Box::new(Blocking::new(HostFile(file, None)))
}

pub fn volume_device(file: File, log: HostLog) -> Box<dyn BlockDevice> {
    Box::new(Blocking::new(HostFile(file, Some(log))))
}

struct HostFile(File, Option<HostLog>);

/// The log beside a volume.
pub struct HostLog {
    path: PathBuf,
    /// What it held when it was found.
    pub contents: Vec<u8>,
    /// Open for writing.
    file: Option<File>,
}

impl HostLog {
    pub fn path_for(volume: &Path) -> PathBuf {
        volume.with_added_extension("log")
    }

    /// Reads all of it, so that a writer who goes on makes no difference.
    pub fn beside(volume: &Path) -> io::Result<Self> {
        let (path, mut contents) = (Self::path_for(volume), Vec::new());
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => drop(io::copy(&mut io::Read::take(file?, LOG_SIZE), &mut contents)?),
        }
        Ok(Self { path, contents, file: None })
    }
}

impl LogFile for HostLog {
    fn read(&mut self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let stored = self.contents.get(offset as usize..).unwrap_or_default();
        let count = stored.len().min(bytes.len());
        bytes[..count].copy_from_slice(&stored[..count]);
        bytes[count..].fill(0);
        Ok(())
    }

    /// A write that fails all the same only makes the volume commit.
    fn reserve(&mut self, _len: u64) -> Result<()> {
        if self.file.is_none() {
            let opened = File::options().write(true).create(true).truncate(true).mode(0o600).open(&self.path);
            self.file = Some(opened.map_err(host_error)?);
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.file.as_ref().expect("it is reserved first").write_all_at(bytes, offset).map_err(host_error)
    }

    fn holds_buffers(&self) -> bool {
        false
    }

    fn remove(&mut self) {
        (self.file, self.contents) = (None, Vec::new());
        let _ = fs::remove_file(&self.path);
    }
}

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

    fn truncate(&mut self, blocks: u64) -> Result<()> {
        self.0.set_len(blocks * BLOCK).map_err(host_error)
    }

    fn has_readers(&mut self) -> bool {
        matches!(fcntl_getlk(&self.0, &Flock::from(FlockType::WriteLock)), Ok(Some(_)))
    }

    fn log(&mut self) -> Option<&mut dyn LogFile> {
        self.1.as_mut().map(|log| log as _)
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

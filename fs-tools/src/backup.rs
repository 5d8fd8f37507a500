//! Backups of a volume. `docs/internals/storage.md` has the format: a volume, its log, and a trailer.
//!
//! A backup holds a read lock on the volume's file. A writer looks for one at each commit, and then overwrites no block
//! that any commit since has used. So the backup needs no pause of the writer, and nothing from it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use occlum_cryptfs::{BLOCK_SIZE, Key, Keys, LOG_SIZE, Volume, fixed_runs};
use rustix::fs::FlockOperation;
use sha2::{Digest, Sha256};

use crate::atomic::{NewFile, Transaction};
use crate::host::{HostLog, volume_device};
use crate::{SystemRandom, file_device, lock_volume};

const MAGIC: [u8; 8] = *b"OCCLUMBK";
const VERSION: u64 = 1;
const BLOCK: u64 = BLOCK_SIZE as u64;
const CHUNK: usize = 1 << 20;

/// Is told of each amount of work, in bytes.
type Progress<'a> = &'a dyn Fn(u64);

/// The end of a backup.
struct Trailer {
    volume_len: u64,
    log_len: u64,
    /// The SHA-256 of the volume and the log.
    checksum: [u8; 32],
}

impl Trailer {
    const SIZE: usize = 64;

    fn encode(&self) -> Vec<u8> {
        let words = [VERSION, self.volume_len, self.log_len].map(u64::to_le_bytes);
        [&MAGIC[..], words.as_flattened(), &self.checksum].concat()
    }

    fn read(file: &File) -> Result<Self> {
        const NO_BACKUP: &str = "it was not made by `occlum backup`, or its end is cut off";
        let start = file.metadata()?.len().checked_sub(Self::SIZE as u64).context(NO_BACKUP)?;
        let (mut words, mut checksum) = ([[0; 8]; 4], [0; 32]);
        file.read_exact_at(words.as_flattened_mut(), start)?;
        file.read_exact_at(&mut checksum, start + size_of_val(&words) as u64)?;
        let [_, version, volume_len, log_len] = words.map(u64::from_le_bytes);
        ensure!(words[0] == MAGIC, NO_BACKUP);
        ensure!(version == VERSION, "its format has version {version}: use the release that wrote it");
        ensure!(volume_len.checked_add(log_len) == Some(start) && log_len <= LOG_SIZE, DAMAGED);
        Ok(Self { volume_len, log_len, checksum })
    }
}

const DAMAGED: &str = "it is damaged: copy it again from where it is kept, or use another backup";

pub fn is_backup(path: &Path) -> bool {
    open_regular(path).and_then(|file| Trailer::read(&file)).is_ok()
}

/// Opening a FIFO would wait for a writer.
fn open_regular(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "it is not a regular file");
    Ok(File::open(path)?)
}

/// Passes up to `len` bytes to `take`, with the offset of each chunk, and returns how many there were.
fn in_chunks(
    from: &mut impl Read,
    len: u64,
    progress: Progress,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    let (mut chunk, mut done) = (Vec::with_capacity(CHUNK), 0);
    while let count @ 1.. = from.by_ref().take((len - done).min(CHUNK as u64)).read_to_end(&mut chunk)? {
        take(done, &chunk)?;
        progress(count as u64);
        done += count as u64;
        chunk.clear();
    }
    Ok(done)
}

/// Writes a backup of the volume as it is now to an empty file, whether or not the volume is in use. With the key, it
/// has only the blocks that files use. Without it, those cannot be told from the others.
pub fn back_up(volume: &Path, key: Option<&Key>, mut to: &File, progress: Progress) -> Result<()> {
    let (volume_len, log) = match File::open(volume) {
        Err(error) if error.kind() == ErrorKind::NotFound => (0, Vec::new()),
        file => {
            let file = file?;
            rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockShared).context("cannot lock the volume")?;
            // The log comes first: a root that is too new for it holds all that it does.
            let log = HostLog::beside(volume)?;
            match key {
                Some(key) => (copy_files(file, log, key, to, progress)?, Vec::new()),
                None => (copy_blocks(&file, to, progress)?, log.contents),
            }
        }
    };
    let mut hasher = Sha256::new();
    to.rewind()?;
    in_chunks(&mut to, volume_len, progress, |_, chunk| {
        hasher.update(chunk);
        Ok(())
    })?;
    let trailer =
        Trailer { volume_len, log_len: log.len() as u64, checksum: hasher.chain_update(&log).finalize().into() };
    to.seek(SeekFrom::Start(volume_len))?;
    Ok(to.write_all(&[log, trailer.encode()].concat())?)
}

fn copy_files(file: File, log: HostLog, key: &Key, to: &File, progress: Progress) -> Result<u64> {
    let mut volume = Volume::open_read_only(volume_device(file, log), &mut Keys::image_key(key))?;
    volume.apply_log()?;
    Ok(volume.copy_to(file_device(to.try_clone()?), Box::new(SystemRandom), &mut |bytes| progress(bytes))? * BLOCK)
}

fn copy_blocks(mut file: &File, to: &File, progress: Progress) -> Result<u64> {
    // Commits overwrite the roots and the space map in place, so these are taken at once. A map that is too new for
    // its root is made again when the volume is opened.
    let mut fixed = Vec::new();
    for run in fixed_runs(file.metadata()?.len().div_ceil(BLOCK)) {
        let mut blocks = Vec::new();
        file.seek(SeekFrom::Start(run.first * BLOCK))?;
        file.take(u64::from(run.count) * BLOCK).read_to_end(&mut blocks)?;
        fixed.push((run.first * BLOCK, blocks));
    }
    let len = file.metadata()?.len();
    file.rewind()?;
    let len = in_chunks(&mut file, len, progress, |offset, chunk| write_sparsely(to, offset, chunk))?;
    fixed.iter().try_for_each(|(offset, blocks)| to.write_all_at(blocks, *offset))?;
    to.set_len(len)?;
    Ok(len)
}

fn write_sparsely(to: &File, offset: u64, chunk: &[u8]) -> io::Result<()> {
    let used = chunk.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    to.write_all_at(&chunk[..used], offset)
}

/// Puts a backup in the place of a volume that is not in use, if it is whole and `key` opens it. A volume that was
/// there is kept, with its log, at the path that is returned.
pub fn restore(backup: &Path, volume: &Path, key: Option<&Key>, progress: Progress) -> Result<Option<PathBuf>> {
    let mut from = open_regular(backup)?;
    let trailer = Trailer::read(&from)?;
    let lock = lock_volume(volume)?;
    let log = HostLog::path_for(volume);
    let (new_volume, new_log) = (NewFile::create(volume, 0o600)?, NewFile::create(&log, 0o600)?);
    let mut hasher = Sha256::new();
    for (to, len) in [(new_volume.file(), trailer.volume_len), (new_log.file(), trailer.log_len)] {
        // Even zeros are written, since a volume counts on the host's disk having room for all its blocks.
        in_chunks(&mut from, len, progress, |offset, chunk| {
            hasher.update(chunk);
            to.write_all_at(chunk, offset)
        })?;
    }
    if hasher.finalize()[..] != trailer.checksum {
        bail!(DAMAGED);
    }
    if let Some(key) = key {
        Volume::open_read_only(file_device(new_volume.file().try_clone()?), &mut Keys::image_key(key))?;
    }

    let mut transaction = Transaction::default();
    transaction.hold(&lock)?;
    let kept = (lock.metadata()?.len() > 0).then(|| volume.with_added_extension("replaced"));
    if let Some(kept) = &kept {
        fs::hard_link(volume, transaction.stage(kept)?)?;
        match log.exists() {
            true => fs::hard_link(&log, transaction.stage(&HostLog::path_for(kept))?)?,
            false => transaction.remove(&HostLog::path_for(kept))?,
        }
    }
    match trailer.log_len {
        0 => transaction.remove(&log)?,
        _ => transaction.add(new_log)?,
    }
    transaction.add(new_volume)?;
    transaction.commit()?;
    File::open(volume.with_file_name("."))?.sync_all()?;
    Ok(kept)
}

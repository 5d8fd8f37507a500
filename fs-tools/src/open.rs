//! Opens images and volumes by path. Whoever may write a volume holds `flock` on its file.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail};
use occlum_cryptfs::{
    BlockDevice, DEFAULT_CACHE_BYTES, Digest, Errno, Image, ImageBuilder, Key, Keys, Locks, Volume, VolumeOptions,
};

use crate::host::{HostLog, volume_device};
use crate::{SystemRandom, file_device};

fn cannot_open(path: &Path) -> String {
    format!("cannot open the volume {}", path.display())
}

/// Opens a volume's file, creating it if need be, and keeps every other opener out until it is closed.
pub fn lock_volume(path: &Path) -> Result<File> {
    let open = || {
        let mut options = File::options();
        match options.read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => return result,
        }
        let dir = std::path::absolute(path)?.with_file_name("");
        std::fs::create_dir_all(&dir)?;
        let file = options.create(true).truncate(false).mode(0o600).open(path)?;
        // A commit is durable only if the file's name is.
        dir.ancestors().take(2).try_for_each(|dir| File::open(dir)?.sync_all())?;
        Ok(file)
    };
    let file = open().with_context(|| cannot_open(path))?;
    match file.try_lock() {
        Ok(()) if is_replaced(&file, path).with_context(|| cannot_open(path))? => lock_volume(path),
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "the volume {} is in use by another `occlum run`, `occlum mount` or `occlum fs`: let it end first; \
             after `occlum start`, use `occlum exec` or `occlum stop`",
            path.display()
        ),
        Err(TryLockError::Error(error)) => Err(error).context(cannot_open(path)),
    }
}

/// Whether a restore has put another file at the path since this one was opened.
fn is_replaced(file: &File, path: &Path) -> std::io::Result<bool> {
    Ok(file.metadata()?.ino() != path.metadata()?.ino())
}

fn lock_with_log(path: &Path) -> Result<Box<dyn BlockDevice>> {
    let file = lock_volume(path)?;
    Ok(volume_device(file, HostLog::beside(path).with_context(|| cannot_open(path))?))
}

/// Opens a volume for writing, and first commits what a killed run has left in its log.
pub fn open_volume(path: &Path, key: &Key) -> Result<Volume> {
    let options = VolumeOptions { random: Box::new(SystemRandom), cache_bytes: DEFAULT_CACHE_BYTES, pinned: None };
    Volume::open(lock_with_log(path)?, &mut Keys::image_key(key), options).with_context(|| cannot_open(path))
}

/// Opens a volume to read whatever still authenticates, with the changes in its log. It never writes. Changes that
/// meet damage count as [skipped](occlum_cryptfs::OverlayFs::take_skipped).
pub fn salvage_volume(path: &Path, key: &Key) -> Result<Volume> {
    let opened = Volume::open_read_only(lock_with_log(path)?, &mut Keys::image_key(key));
    let mut volume = opened.with_context(|| cannot_open(path))?;
    volume.skip_damage();
    volume.apply_log().with_context(|| cannot_open(path))?;
    Ok(volume)
}

pub fn open_image(file: File, key: &Key, digest: &Digest) -> Result<Image> {
    Image::open(file_device(file), key, digest, DEFAULT_CACHE_BYTES).context("cannot open the image")
}

/// An image of nothing, over which a volume shows only its own files.
pub fn empty_image() -> Result<Image> {
    let file = File::from(rustix::fs::memfd_create("image", rustix::fs::MemfdFlags::CLOEXEC)?);
    let (digest, _) = ImageBuilder::new(file_device(file.try_clone()?), &Key::default(), &[])?.finish()?;
    open_image(file, &Key::default(), &digest)
}

fn open_to_read(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| cannot_open(path)),
    }
}

/// Which keys the volume is under, or `None` if it is absent, empty or damaged. It neither writes nor locks.
pub fn volume_locks(path: &Path) -> Result<Option<Locks>> {
    Ok(open_to_read(path)?.and_then(|file| Volume::locks(file_device(file).as_mut()).ok()?))
}

/// Whether the key opens the volume, as any key does one that is absent or empty. It neither writes nor locks.
pub fn volume_opens_with(path: &Path, key: &Key) -> Result<bool> {
    let Some(file) = open_to_read(path)? else { return Ok(true) };
    // Only the key is in question: a volume that is damaged, or changing under a running enclave, says nothing of it.
    let opened = Volume::open_read_only(file_device(file), &mut Keys::image_key(key));
    Ok(!opened.is_err_and(|error| error.errno == Errno::EKEYREJECTED))
}

/// Makes `new` open the volume in place of `old`. It does nothing if `new` opens it already.
pub fn rekey_volume(path: &Path, old: &Key, new: &Key) -> Result<()> {
    if volume_opens_with(path, new)? {
        return Ok(());
    }
    let rewrapped = open_volume(path, old)?.rewrap(&mut Keys::image_key(new));
    rewrapped.with_context(|| format!("cannot change the key of the volume {}", path.display()))
}

/// Leaves `key` as the volume's only one, so that the next enclave that has it seals the volume anew.
pub fn unseal_volume(path: &Path, key: &Key) -> Result<()> {
    let rewrapped = open_volume(path, key)?.rewrap(&mut Keys::image_key(key));
    rewrapped.with_context(|| format!("cannot unseal the volume {}", path.display()))
}

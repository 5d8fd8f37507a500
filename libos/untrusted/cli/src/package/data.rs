//! The data that a package brings: a backup, which becomes the volume where there is none.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, bail};
use occlum_fs_tools::atomic::NewFile;
use occlum_fs_tools::backup::{back_up, restore};

use crate::build::progress;
use crate::built::Built;
use crate::files::PathContext;
use crate::instance::Instance;

/// A copy of the volume, in a file that has no name. It leaves out the unused blocks if the key is at hand.
pub fn copy(instance: &Instance, built: &Built, key_file: Option<&Path>) -> Result<File> {
    let volume = instance.volume_file();
    if !instance.has_data() {
        bail!("this instance has no data yet; drop --with-data");
    }
    if occlum_fs_tools::volume_locks(&volume)?.is_some_and(|locks| !locks.image_key) {
        bail!("the volume is sealed to this machine alone; run the enclave once with its key, or drop --with-data");
    }
    let key = match key_file {
        Some(_) => built.key(instance, key_file)?,
        None => built.key(instance, None).unwrap_or_default(),
    };
    if key.is_none() {
        eprintln!("occlum: note: without --image-key, the volume's unused blocks are packed too");
    }
    let new = NewFile::create(&volume.with_extension("copy"), 0o600).cannot("copy", &volume)?;
    let bar = progress::bytes_without_total("Backing up");
    back_up(&volume, key.as_deref(), new.file(), &|bytes| bar.inc(bytes)).context("cannot copy the volume")?;
    Ok(new.file().try_clone()?)
}

/// Gives the package's data to an instance that has none.
pub fn unpack(instance: &Instance) -> Result<()> {
    let packaged = instance.packaged_data_file();
    if packaged.exists() && !instance.has_data() {
        let bar = progress::bytes("Unpacking the data", packaged.metadata().cannot("read", &packaged)?.len());
        restore(&packaged, &instance.volume_file(), None, &|bytes| bar.inc(bytes))
            .context("cannot unpack run/packaged-data")?;
        // Another state directory may want it too, and the package may be read-only.
        if instance.has_own_state() {
            fs::remove_file(&packaged).cannot("remove", &packaged)?;
        }
    }
    Ok(())
}

pub fn note_if_unused(instance: &Instance) {
    if instance.has_own_state() && instance.packaged_data_file().exists() {
        eprintln!(
            "occlum: note: run/volume is kept, and the package's data is unused; delete run/packaged-data, or replace \
             the volume with `occlum restore run/packaged-data`"
        );
    }
}

//! `occlum fs import` and `occlum fs export`.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use occlum_cryptfs::FileSystem;
use occlum_fs_tools::protected::{Layout, Protection};
use occlum_fs_tools::{Transfer, atomic};
use zeroize::Zeroizing;

use super::Storage;
use crate::build::progress;
use crate::files::{self, PathContext};
use crate::instance::IMAGE_DIRECTORY;
use crate::text::{self, counted, quoted};

/// What every enclave mounts over the volume.
const BUILT_IN_MOUNTS: [&str; 3] = ["/dev", "/proc", "/tmp"];

#[derive(clap::Args)]
pub struct Options {
    /// The file or directory to copy; DIR/. stands for a host directory's contents
    source: PathBuf,

    /// Its new path, or an existing directory to put it in
    destination: PathBuf,

    /// The host's files are Intel protected files, under the key in this file: 16 bytes, or 32 hexadecimal digits
    #[arg(long, value_name = "FILE")]
    protected_key: Option<PathBuf>,

    /// The name that the protected file holds [default: its name on the host]
    #[arg(long, value_name = "NAME", requires = "protected_key")]
    protected_name: Option<OsString>,

    /// Write protected files for Intel's SDK before 2.18; an import reads both layouts
    #[arg(long, requires = "protected_key")]
    old_layout: bool,
}

impl Options {
    fn protection(&self) -> Result<Option<Protection>> {
        let Some(path) = &self.protected_key else { return Ok(None) };
        let bytes = files::read_secret(path, 256).cannot("read", path)?;
        let text = text::decode(&bytes).ok().map(|text| Zeroizing::new(text.into_owned()));
        let mut key = Zeroizing::new([0; 16]);
        if text.is_none_or(|text| hex::decode_to_slice(text.trim(), &mut *key).is_err()) {
            let malformed = || format!("{} must hold 16 bytes, or 32 hexadecimal digits", quoted(path));
            *key = bytes.as_slice().try_into().ok().with_context(malformed)?;
        }
        Ok(Some(Protection {
            key,
            name: self.protected_name.clone(),
            layout: if self.old_layout { Layout::Old } else { Layout::Current },
        }))
    }

    /// Calls an import or an export, with a progress bar.
    fn copy<T>(&self, action: &'static str, copy: impl FnOnce(&Path, &Path, Transfer) -> Result<T>) -> Result<T> {
        let (protection, bar) = (self.protection()?, progress::bytes_without_total(action));
        let transfer = Transfer { protection: protection.as_ref(), progress: &|bytes| bar.inc(bytes) };
        copy(&self.source, &self.destination, transfer)
    }
}

/// Refuses a path in the enclave at which a run would not see the volume.
fn check_in_volume(storage: &Storage, path: &Path) -> Result<()> {
    if !path.is_absolute() {
        bail!("{} is not an absolute path in the enclave; try {}", quoted(path), quoted(Path::new("/root").join(path)));
    }
    let configured = storage.config.iter().flat_map(|config| &config.mounts).map(|mount| mount.target.as_str());
    let is_plain = !path.components().any(|component| component == Component::ParentDir);
    match configured.chain(BUILT_IN_MOUNTS).find(|mount| is_plain && path.starts_with(mount)) {
        Some(mount) => {
            bail!("{} is a mount of its own in the enclave, not part of the volume; use /root", quoted(mount))
        }
        None => Ok(()),
    }
}

pub fn import(storage: &Storage, options: &Options) -> Result<()> {
    check_in_volume(storage, &options.destination)?;
    let mut volume = storage.volume()?;
    volume.defer_commits();
    let mut view = storage.view(volume)?;
    let imported = options.copy("Importing", |from, to, how| occlum_fs_tools::import(&mut view, from, to, how));
    let count =
        imported.map_err(|error| match error.downcast_ref::<occlum_cryptfs::Error>().map(|error| error.errno) {
            Some(occlum_cryptfs::Errno::EROFS) => {
                anyhow::anyhow!("{error:#}; put the file in {IMAGE_DIRECTORY}/ and run `occlum build`")
            }
            _ => error,
        })?;
    view.close().context("cannot commit the volume")?;
    eprintln!("Imported {}", counted(count, "file"));
    Ok(())
}

pub fn export(storage: &Storage, options: &Options) -> Result<()> {
    check_in_volume(storage, &options.source)?;
    atomic::clean_up_on_signals()?;
    let mut view = storage.view(storage.salvaged_volume()?)?;
    let exported = options.copy("Exporting", |from, to, how| occlum_fs_tools::export(&mut view, from, to, how))?;
    for path in &exported.skipped {
        eprintln!("occlum: left out {}, which is a socket or a device", quoted(path));
    }
    if let [first, others @ ..] = &exported.with_xattrs[..] {
        let others = if others.is_empty() { String::new() } else { format!(" and {}", counted(others.len(), "other")) };
        eprintln!("occlum: left out the extended attributes of {}{others}; `occlum backup` keeps them", quoted(first));
    }
    for loss in &exported.losses {
        eprintln!("occlum: {loss:#}");
    }
    let files = counted(exported.files, "file");
    if !exported.losses.is_empty() {
        bail!("exported {files}, but not what is listed above");
    }
    if options.destination != Path::new("-") {
        eprintln!("Exported {files}");
    }
    Ok(())
}

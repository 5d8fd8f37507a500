//! `occlum backup` and `occlum restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use indicatif::BinaryBytes;
use occlum_abi::Config;
use occlum_cryptfs::{Errno, Error};
use occlum_fs_tools::atomic::NewFile;
use occlum_fs_tools::backup::{back_up, is_backup, restore};
use occlum_fs_tools::volume_opens_with;

use crate::build::progress;
use crate::files::PathContext;
use crate::instance::Instance;
use crate::keys::{ImageKey, rekey};
use crate::package;
use crate::record::Record;
use crate::text::quoted;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write an encrypted copy of the volume as it is now, also while the enclave runs
    #[command(
        after_help = "Examples:\n  occlum backup ~/app.backup\n  occlum backup --image-key ~/app.key ~/app.backup"
    )]
    Backup(Options),

    /// Put a backup in the place of the volume, which is kept as run/volume.replaced
    #[command(after_help = "Example:\n  occlum stop && occlum restore ~/app.backup")]
    Restore(Options),
}

#[derive(clap::Args)]
pub struct Options {
    /// The volume's key, if it is not in keys/
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,

    /// The backup
    file: PathBuf,
}

impl Command {
    pub fn execute(&self, instance: &Instance) -> Result<()> {
        let (Self::Backup(options) | Self::Restore(options)) = self;
        if let Self::Backup(_) = self {
            package::data::unpack(instance)?;
        }
        let key = find_key(instance, options.image_key.as_deref())?;
        match self {
            Self::Backup(_) => write(instance, &options.file, key),
            Self::Restore(_) => bring_back(instance, &options.file, key),
        }
    }
}

/// A host that runs a package may have no key at all.
fn find_key(instance: &Instance, file: Option<&Path>) -> Result<Option<ImageKey>> {
    let found = ImageKey::find(instance, file)?;
    if file.is_some() {
        return Ok(found);
    }
    if let Some(key) = rekey::default_key_in_use(instance)? {
        return Ok(Some(ImageKey { key, file: None }));
    }
    let Some(own) = found else { return Ok(None) };
    let is_the_key = match instance.has_data() {
        true => volume_opens_with(&instance.volume_file(), &own.key)?,
        false => Config::load(&instance.config_file())?.is_none_or(|config| own.is_for(&config)),
    };
    Ok(is_the_key.then_some(own))
}

fn errno_of(error: &anyhow::Error) -> Option<Errno> {
    error.downcast_ref::<Error>().map(|error| error.errno)
}

fn write(instance: &Instance, file: &Path, key: Option<ImageKey>) -> Result<()> {
    let is_taken = file.symlink_metadata().is_ok_and(|metadata| !metadata.is_file() || metadata.len() > 0);
    if is_taken && !is_backup(file) {
        bail!("{} exists and is not a backup; choose another name, or remove it", quoted(file));
    }
    // A link to an earlier backup stays a link.
    let new = NewFile::create(&file.canonicalize().unwrap_or(file.into()), 0o600).cannot("create", file)?;
    let bar = progress::bytes_without_total("Backing up");
    back_up(&instance.volume_file(), key.as_ref().map(|key| &*key.key), new.file(), &|bytes| bar.inc(bytes))
        .map_err(|error| match (errno_of(&error), &key) {
            (Some(Errno::EIO), _) => {
                anyhow!("{error:#}; `occlum fs check` finds damage, and `occlum fs export` saves the rest")
            }
            (_, Some(key)) => key.explain(error),
            (_, None) => error,
        })
        .with_context(|| format!("cannot back up to {}", quoted(file)))?;
    drop(bar);
    let size = BinaryBytes(new.file().metadata().cannot("read", file)?.len());
    new.replace().cannot("write", file)?;
    match key {
        Some(_) => {
            eprintln!("Wrote {} ({size}). It opens with the volume's key, so keep a copy of that too.", quoted(file))
        }
        None => eprintln!(
            "Wrote {} ({size}). The volume's key is not here, so its unused blocks are in the copy too; \
             --image-key leaves them out.",
            quoted(file)
        ),
    }
    Ok(())
}

fn bring_back(instance: &Instance, file: &Path, key: Option<ImageKey>) -> Result<()> {
    let bar = progress::bytes("Restoring", file.metadata().cannot("read", file)?.len());
    let kept = restore(file, &instance.volume_file(), key.as_ref().map(|key| &*key.key), &|bytes| bar.inc(bytes))
        .map_err(|error| match errno_of(&error) {
            Some(Errno::EKEYREJECTED) => anyhow!(
                "it was made under another key; pass that one with --image-key, and then run `occlum rekey --from` with it"
            ),
            _ => error,
        })
        .with_context(|| format!("cannot restore {}", quoted(file)))?;
    drop(bar);
    match kept {
        Some(kept) => {
            eprintln!("Restored the volume. The one before is now {}; remove it when you are sure.", quoted(kept))
        }
        None => eprintln!("Restored the volume"),
    }
    Ok(())
}

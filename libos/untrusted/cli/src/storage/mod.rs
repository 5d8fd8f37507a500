//! `occlum mount` and `occlum fs`: the enclave's files, from outside it.
//!
//! Getting data out never depends on a build: an image that is out of date is used as it is, and one that is missing or
//! damaged is left out.

mod check;
mod copy;
mod mount;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use occlum_abi::Config;
use occlum_cryptfs::{Image, OverlayFs, Volume};
use occlum_fs_tools::{empty_image, open_image, open_volume, salvage_volume, system_time};

pub use self::mount::wait_for_mounts;
pub use self::mount::{MountOptions, mount};
use crate::files::PathContext;
use crate::instance::{Access, Instance};
use crate::keys::ImageKey;
use crate::record::Record;

#[derive(clap::Args)]
pub struct FsOptions {
    /// The key, unless it is the one in keys/
    #[arg(long, value_name = "FILE", global = true)]
    image_key: Option<PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Read and authenticate every block of the image and the volume, and name the files that are damaged
    #[command(after_help = "Example:\n  occlum fs check")]
    Check,

    /// Print the volume's root digest, with which a later run can detect a rollback
    #[command(after_help = "Example:\n  digest=$(occlum fs digest)\n  occlum run --volume-root \"$digest\" /bin/hello")]
    Digest,

    /// Copy a file or a directory from the host into the volume
    #[command(after_help = "\
Examples:
  occlum fs import data.csv /root
  occlum fs import --protected-key model.key model.enc /root/model")]
    Import(copy::Options),

    /// Copy a file or a directory from the enclave's view to the host
    #[command(after_help = "\
Examples:
  occlum fs export /root backup
  occlum fs export /root/log.txt -
  occlum fs export --protected-key model.key /root/model model.enc")]
    Export(copy::Options),
}

pub fn fs(instance: &Instance, options: &FsOptions) -> Result<()> {
    let access = if matches!(options.command, Command::Import(_)) { Access::Write } else { Access::Read };
    let storage = Storage::find(instance, options.image_key.as_deref(), access)?;
    match &options.command {
        Command::Check => check::check(&storage)?,
        Command::Digest => println!("{}", hex::encode(storage.volume()?.digest())),
        Command::Import(options) => copy::import(&storage, options)?,
        Command::Export(options) => copy::export(&storage, options)?,
    }
    Ok(())
}

/// An instance's image and volume, with the key for both.
struct Storage<'a> {
    instance: &'a Instance,
    key: ImageKey,
    /// The last build's, if there is one.
    config: Option<Config>,
}

impl<'a> Storage<'a> {
    fn find(instance: &'a Instance, key_file: Option<&Path>, access: Access) -> Result<Self> {
        let _lock = instance.lock_build(Access::Read)?;
        let config = Config::load(&instance.config_file())?;
        let key = ImageKey::for_storage(instance, key_file, config.as_ref(), access)?;
        Ok(Self { instance, key, config })
    }

    fn volume(&self) -> Result<Volume> {
        open_volume(&self.instance.volume_file(), &self.key.key).map_err(|error| self.key.explain(error))
    }

    /// The volume for reading alone, however damaged.
    fn salvaged_volume(&self) -> Result<Volume> {
        salvage_volume(&self.instance.volume_file(), &self.key.key).map_err(|error| self.key.explain(error))
    }

    fn image(&self) -> Result<Image> {
        let config = self.config.as_ref().context("this instance is not built")?;
        let path = self.instance.image_file();
        open_image(File::open(&path).cannot("open", &path)?, self.key.of_image(config), &config.image_root)
    }

    /// The volume over the image, as a run sees them.
    fn view(&self, volume: Volume) -> Result<OverlayFs> {
        let image = self.image().or_else(|error| {
            eprintln!("occlum: {error:#}, so only the volume's files are shown; `occlum build` brings back the others");
            empty_image()
        })?;
        Ok(OverlayFs::new(image, volume, Box::new(system_time)))
    }
}

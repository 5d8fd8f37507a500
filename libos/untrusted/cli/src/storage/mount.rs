//! `occlum mount`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use occlum_fs_tools::{ImageDraft, Marker, Mount};

use super::Storage;
use crate::build::progress;
use crate::files::PathContext;
use crate::instance::{Access, IMAGE_DIRECTORY, Instance};
use crate::text::quoted;

fn volume_marker(instance: &Instance) -> PathBuf {
    instance.state_directory().join("mounted")
}

/// All state directories have one `image/`.
fn image_marker(instance: &Instance) -> PathBuf {
    instance.root().join("run/image-mounted")
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mkdir mnt && occlum mount mnt
  occlum mount --image mnt && occlum build")]
pub struct MountOptions {
    /// An empty directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,

    /// Show the image alone, with all of it writable; changes go to image/, for the next build
    #[arg(long, conflicts_with = "image_key")]
    image: bool,

    /// The key, unless it is the one in keys/
    #[arg(long, value_name = "FILE")]
    image_key: Option<PathBuf>,
}

/// Waits until what was written through any mount that has ended is in the volume, or in `image/`.
pub fn wait_for_mounts(instance: &Instance) {
    for marker in [volume_marker(instance), image_marker(instance)] {
        occlum_fs_tools::wait_for_unmount(&marker);
    }
}

fn mark(path: PathBuf) -> Result<Marker> {
    Marker::lock(&path).cannot("write", &path)?.context("another `occlum mount` shows these files; end it first")
}

pub fn mount(instance: &Instance, options: &MountOptions) -> Result<()> {
    let (directory, source) = (&options.directory, instance.image_directory());
    if let (Ok(directory), Ok(source)) = (directory.canonicalize(), source.canonicalize())
        && directory.starts_with(source)
    {
        bail!("cannot mount inside {IMAGE_DIRECTORY}/, from which the image is built; choose another directory");
    }
    let mount = if options.image {
        wait_for_mounts(instance);
        let (marker, bar) = (mark(image_marker(instance))?, progress::bytes_without_total("Loading"));
        Mount::new(ImageDraft::load(&source, &|bytes| bar.inc(bytes))?, directory, marker)?
    } else {
        let storage = Storage::find(instance, options.image_key.as_deref(), Access::Write)?;
        Mount::new(storage.view(storage.volume()?)?, directory, mark(volume_marker(instance))?)?
    };
    eprintln!("Mounted on {0}; end with Ctrl-C or `fusermount3 -u {0}`", quoted(directory));
    mount.serve()?;
    if options.image {
        eprintln!("Any changes are in {IMAGE_DIRECTORY}/; run `occlum build`");
    }
    Ok(())
}

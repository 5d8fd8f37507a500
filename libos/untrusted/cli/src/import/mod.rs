//! `occlum import`: fills an instance from a container image.
//!
//! The whole image is unpacked and checked before `image/` changes.

pub mod layers;
pub mod layout;
pub mod settings;

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::layers::Stack;
use self::layout::{DOCKER_INDEX, Image, OCI_INDEX, Process};
use crate::build::owners::OWNERS_FILE;
use crate::build::progress;
use crate::files::PathContext;
use crate::instance::{IMAGE_DIRECTORY, IMAGE_FILES, Instance, RESOLV_CONF, SETTINGS_FILE};
use crate::manifest::shown_path;
use crate::rootfs::{Draft, Node, Rootfs, Spool, archive};
use crate::settings::Settings;
use crate::text::{counted, quoted};

/// The LibOS mounts these, so what an image has in them could never be seen.
const MOUNT_POINTS: [&str; 4] = ["dev", "proc", "sys", "tmp"];

/// Fill image/ from a container image, and take over its command, environment, user and directory
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  docker save redis:7 | occlum import - && occlum build && occlum run
  skopeo copy docker://redis:7 oci:../images:redis && occlum import ../images --tag redis
  occlum import --replace ../app-2.0.tar")]
pub struct Options {
    /// An OCI layout, as a directory or an archive, or an archive from `docker save`; - is standard input
    #[arg(value_name = "IMAGE")]
    source: PathBuf,

    /// Which image to take, if there are several
    #[arg(long, value_name = "NAME")]
    tag: Option<String>,

    /// Delete what image/ holds now
    #[arg(long)]
    replace: bool,
}

pub fn import(instance: &Instance, options: &Options) -> Result<()> {
    let old_settings = instance.read_settings()?;
    Settings::parse(&old_settings)?;
    let mut draft = Draft::open(instance)?;
    if !options.replace {
        check_unused(&draft.tree)?;
    }
    let mut unpack = || {
        let image = Image::find(&files_of(&options.source, &mut draft.spool)?, options.tag.as_deref())?;
        let mut stack = Stack::of(&image.layers, &mut draft.spool, &progress::bytes_without_total("Unpacking"))?;
        prepare(&mut stack.tree, &image.process)?;
        anyhow::Ok((settings::edit(&old_settings, &image.process, &stack.tree)?, image, stack))
    };
    let (settings, image, stack) = unpack().with_context(|| format!("cannot import {}", quoted(&options.source)))?;
    let path = instance.settings_file().canonicalize().cannot("find", Path::new(SETTINGS_FILE))?;
    let staged = draft.transaction.stage(&path).cannot("write", &path)?;
    fs::copy(&path, &staged).and_then(|_| fs::write(&staged, &settings)).cannot("write", &path)?;
    draft.tree = stack.tree;
    let files = draft.commit()?.nodes().count();

    if stack.special_files > 0 {
        eprintln!("occlum: note: {} left out", counted(stack.special_files, "device or FIFO file"));
    }
    if let Some(signal) = image.process.stop_signal.filter(|it| !["", "SIGTERM", "TERM", "15"].contains(&it.as_str())) {
        eprintln!(
            "occlum: note: the image asks to be stopped with {}, and `occlum stop` sends SIGTERM",
            quoted(signal)
        );
    }
    eprintln!("Imported {} from {} of {}", counted(files, "file"), counted(image.layers.len(), "layer"), image.id);
    match Settings::parse(settings.as_bytes())?.command {
        Some(command) => {
            let words: Vec<_> = command.args.iter().map(quoted).collect();
            eprintln!("After `occlum build`, `occlum run` starts {}", words.join(" "));
        }
        None => eprintln!("It has no command: run `occlum build`, and give `occlum run` a program"),
    }
    Ok(())
}

/// Fails if `image/` has a file that a new instance lacks.
fn check_unused(tree: &Rootfs) -> Result<()> {
    let is_as_new = |place: &Path| {
        let text = IMAGE_FILES.iter().find(|(name, _)| place == Path::new(name));
        text.is_some_and(|(_, text)| tree.text(place).is_ok_and(|found| found == *text))
    };
    match tree.nodes().find(|(place, node)| !node.is_directory() && !is_as_new(place)) {
        Some((place, _)) => bail!(
            "{IMAGE_DIRECTORY}/ has files already, such as {}; import into a new instance, or delete them with --replace",
            quoted(shown_path(place))
        ),
        None => Ok(()),
    }
}

fn files_of(source: &Path, spool: &mut Spool) -> Result<Rootfs> {
    let progress = progress::bytes_without_total("Reading");
    if source == Path::new("-") {
        files_in(progress.wrap_read(io::stdin().lock()), spool)
    } else if !source.is_dir() {
        let file = File::open(source).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                io::Error::other("there is no such file; make one with `docker save` or `skopeo copy`")
            }
            _ => error,
        });
        files_in(progress.wrap_read(file?), spool)
    } else if [OCI_INDEX, DOCKER_INDEX].iter().any(|name| source.join(name).exists()) {
        Rootfs::scan(source, true)
    } else {
        Ok(Rootfs::default())
    }
}

/// The files in the archive of an image.
pub fn files_in(reader: impl Read, spool: &mut Spool) -> Result<Rootfs> {
    let mut files = Rootfs::default();
    archive::read(archive::decompressed(reader)?, spool, |path, item| {
        item.into_node(&files)?.map_or(Ok(()), |node| files.put(path, node).map(drop))
    })?;
    Ok(files)
}

/// Does to the files what a container engine does before a start.
pub fn prepare(tree: &mut Rootfs, process: &Process) -> Result<()> {
    for place in MOUNT_POINTS.map(Path::new) {
        tree.remove(place);
        tree.put(place, Node::DIRECTORY)?;
    }
    // The first is that of the machine which built the image, and the second is made from the layers.
    for path in [RESOLV_CONF, OWNERS_FILE] {
        tree.remove(&tree.locate(path)?);
    }
    for (path, text) in IMAGE_FILES {
        if tree.read(path)?.is_empty() {
            tree.put(path, Node::file(text))?;
        }
    }
    let volumes = process.volumes.iter().flat_map(|volumes| volumes.keys());
    for directory in volumes.chain(&process.working_dir).map(String::as_str).chain(["root"]) {
        let place = tree.resolve(directory)?;
        if place != Path::new("") {
            tree.add(place, Node::DIRECTORY)?;
        }
    }
    Ok(())
}

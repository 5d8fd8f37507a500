//! `occlum fs check`. It changes nothing.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use indicatif::BinaryBytes;
use occlum_cryptfs::{BLOCK_SIZE, OverlayFs, ROOT, Report};
use occlum_fs_tools::{Salvage, empty_image, system_time, walk};

use super::Storage;
use crate::build::progress;
use crate::text::{counted, quoted};

pub fn check(storage: &Storage) -> Result<()> {
    let mut volume = storage.volume()?;
    let bar = progress::bytes_without_total("Checking");
    let volume_report = volume.check(&mut |bytes| bar.inc(bytes))?;
    let image_report = storage.image().and_then(|mut image| Ok(image.check(&mut |bytes| bar.inc(bytes))?));
    drop(bar);

    let image_is_sound = match &image_report {
        Ok(report) => print_report("image", report, || Ok(storage.image()?.into_fs()))?,
        Err(error) => {
            println!("image: {error:#}");
            false
        }
    };
    let digest = volume.digest();
    let volume_alone = || Ok(OverlayFs::new(empty_image()?, volume, Box::new(system_time)));
    if !print_report("volume", &volume_report, volume_alone)? {
        bail!("the volume is damaged; restore it from a backup, or save what is left with `occlum fs export / DIR`");
    }
    if volume_report.spare_root_missing {
        println!(
            "volume: one of the root's two copies is torn or damaged; nothing is lost, and the next write repairs it"
        );
    }
    println!("volume: root digest {}", hex::encode(digest));
    if !image_is_sound {
        bail!("the image cannot be used; run `occlum build --force`, which keeps the volume's data");
    }
    Ok(())
}

/// Returns whether all is well. `open` is called only to find the paths of damaged files.
fn print_report<F: Salvage>(what: &str, report: &Report, open: impl FnOnce() -> Result<F>) -> Result<bool> {
    if report.problems.is_empty() {
        let size = BinaryBytes(report.blocks * BLOCK_SIZE as u64);
        println!("{what}: intact, {} in {size}", counted(report.files as usize, "file"));
        return Ok(true);
    }
    let mut paths = HashMap::new();
    for (path, attr) in walk(&mut open()?, ROOT) {
        let path = quoted(Path::new("/").join(path));
        match attr {
            Ok(attr) => drop(paths.insert(attr.ino, path)),
            Err(error) => println!("{what}: {path}: {error}"),
        }
    }
    for problem in &report.problems {
        let name = problem.ino.map(|ino| paths.get(&ino).map_or(format!("inode {ino}: "), |path| format!("{path}: ")));
        println!("{what}: {}{}", name.unwrap_or_default(), problem.reason);
    }
    Ok(false)
}

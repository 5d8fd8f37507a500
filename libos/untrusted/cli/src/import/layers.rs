//! Applies an image's layers, as the OCI image specification says.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;

use super::layout::Layer;
use crate::digest::Hashing;
use crate::rootfs::archive::{self, Item};
use crate::rootfs::{Rootfs, Spool};

const WHITEOUT: &[u8] = b".wh.";
/// After that prefix.
const OPAQUE: &[u8] = b".wh..opq";

#[derive(Default)]
pub struct Stack {
    pub tree: Rootfs,
    /// The devices and FIFOs that were left out.
    pub special_files: usize,
    /// What the current layer has made, with the directories above it. Its own whiteouts spare these.
    fresh: HashSet<PathBuf>,
}

impl Stack {
    pub fn of(layers: &[Layer], spool: &mut Spool, progress: &ProgressBar) -> Result<Self> {
        let mut stack = Self::default();
        for (layer, number) in layers.iter().zip(1..) {
            stack.add_checked(layer, spool, progress).with_context(|| format!("layer {number}"))?;
        }
        Ok(stack)
    }

    fn add_checked(&mut self, layer: &Layer, spool: &mut Spool, progress: &ProgressBar) -> Result<()> {
        const MISMATCH: &str = "it does not match its digest; get the image again";
        if let Some(expected) = &layer.digest
            && Hashing::new(layer.contents.open()?).finish()? != *expected
        {
            bail!(MISMATCH);
        }
        let mut unpacked = Hashing::new(archive::decompressed(layer.contents.open()?)?);
        self.add(progress.wrap_read(&mut unpacked), spool)?;
        if unpacked.finish()? != layer.diff_id {
            bail!(MISMATCH);
        }
        Ok(())
    }

    pub fn add(&mut self, layer: impl Read, spool: &mut Spool) -> Result<()> {
        self.fresh.clear();
        archive::read(layer, spool, |path, item| self.apply(path, item))
    }

    fn apply(&mut self, path: &Path, item: Item) -> Result<()> {
        let directory = path.parent().unwrap_or(path);
        // aufs keeps its own records there.
        if directory.iter().any(|name| name.as_bytes().starts_with(WHITEOUT)) {
            return Ok(());
        }
        match path.file_name().unwrap_or_default().as_bytes().strip_prefix(WHITEOUT) {
            Some(b"" | b"." | b"..") => bail!("it is a whiteout of no file"),
            Some(OPAQUE) => self.tree.remove_below(&self.tree.resolve(directory)?, |it| !self.fresh.contains(it)),
            Some(name) => self.hide(&self.tree.locate(directory.join(OsStr::from_bytes(name)))?),
            None => match item.into_node(&self.tree)? {
                Some(node) => {
                    let place = self.tree.put(path, node)?;
                    place.ancestors().all(|above| self.fresh.insert(above.to_owned()));
                }
                None => {
                    self.special_files += 1;
                    self.tree.remove(&self.tree.locate(path)?);
                }
            },
        }
        Ok(())
    }

    fn hide(&mut self, place: &Path) {
        match self.fresh.contains(place) {
            true => self.tree.remove_below(place, |it| !self.fresh.contains(it)),
            false => self.tree.remove(place),
        }
    }
}

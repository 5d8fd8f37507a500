//! Carries out a plan as one transaction: a full disk, an unreadable source or an interruption changes nothing, and no
//! write goes through a link of either kind.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::BinaryBytes;
use occlum_fs_tools::atomic::{self, Transaction};

use super::plan::{Item, Plan};
use crate::build::progress;
use crate::files::{PathContext, if_exists};
use crate::text::{counted, quoted};

type Change<'a> = (PathBuf, &'a Item);

fn changes(plan: &Plan) -> Vec<Change<'_>> {
    plan.items().filter(|(path, item)| !is_in_place(path, item)).collect()
}

/// Like rsync, takes a file of the same size and time for the same.
fn is_in_place(path: &Path, item: &Item) -> bool {
    let summary = |file: &fs::Metadata| (file.mode(), file.size(), file.modified().ok());
    match item {
        Item::Link { target } => fs::read_link(path).is_ok_and(|found| found == *target),
        Item::File { metadata, .. } => {
            fs::symlink_metadata(path).is_ok_and(|found| summary(&found) == summary(metadata))
        }
        Item::Directory { .. } => fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()),
        Item::Text(_) => false,
    }
}

pub fn list(plan: &Plan) -> Result<()> {
    let mut output = io::stdout().lock();
    let printed = changes(plan).into_iter().try_for_each(|(path, item)| match item {
        Item::Directory { .. } => writeln!(output, "mkdir {}", quoted(path)),
        Item::Link { target } => writeln!(output, "link {} -> {}", quoted(path), quoted(target)),
        Item::File { source, .. } => writeln!(output, "copy {} <- {}", quoted(path), quoted(source)),
        Item::Text(_) => writeln!(output, "write {}", quoted(path)),
    });
    match printed {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot print the list"),
    }
}

pub fn apply(plan: &Plan) -> Result<()> {
    let root = plan.root();
    atomic::clean_up_on_signals()?;
    let mut transaction = Transaction::default();
    if let Some(lock) = if_exists(File::open(root)).cannot("open", root)? {
        lock.lock().and_then(|()| transaction.hold(&lock)).cannot("lock", root)?;
    }
    let missing: Vec<_> = root.ancestors().take_while(|path| !Path::new(".").join(path).exists()).collect();
    for directory in missing.into_iter().rev() {
        transaction.stage(directory).and_then(fs::create_dir_all).cannot("create", directory)?;
    }
    let changes = changes(plan);
    let size = changes.iter().map(|(_, item)| if let Item::File { metadata, .. } = item { metadata.size() } else { 0 });
    let size = size.sum();
    stage(&changes, &mut transaction, size)?;
    transaction.commit().cannot("write to", root)?;
    if changes.is_empty() {
        eprintln!("{} is up to date", quoted(root));
        return Ok(());
    }
    let files = changes.iter().filter(|(_, item)| !matches!(item, Item::Directory { .. })).count();
    eprintln!("Copied {} ({}) to {}", counted(files, "file"), BinaryBytes(size), quoted(root));
    Ok(())
}

fn stage(changes: &[Change], transaction: &mut Transaction, size: u64) -> Result<()> {
    let progress = progress::bytes("Copying", size);
    for (path, item) in changes {
        let staged = transaction.stage(path).cannot("write", path)?;
        match item {
            // Its owner must be able to fill it, now and on the next run.
            Item::Directory { mode } => {
                DirBuilder::new().mode(mode & 0o1777 | 0o700).create(staged).cannot("create", path)?
            }
            Item::Link { target } => symlink(target, staged).cannot("write", path)?,
            Item::Text(text) => fs::write(staged, text).cannot("write", path)?,
            Item::File { source, metadata } => {
                let source_file = File::open(source).cannot("read", source)?;
                let copy = || -> io::Result<()> {
                    let mut file = File::create_new(&staged)?;
                    io::copy(&mut progress.wrap_read(source_file), &mut file)?;
                    file.set_permissions(Permissions::from_mode(metadata.mode()))?;
                    file.set_modified(metadata.modified()?)
                };
                copy().with_context(|| format!("cannot copy {} to {}", quoted(source), quoted(path)))?;
            }
        }
    }
    Ok(())
}

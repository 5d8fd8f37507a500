//! Copies files out to the host, as `cp -a` does, and saves all that it can from a damaged volume.

use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use occlum_cryptfs::{Attr, Errno, Kind, OverlayFs};

use crate::exporter::{Copied, Exporter};
use crate::paths::below;
use crate::salvage::{Reader, Salvage, unreachable};
use crate::sparse::CHUNK;
use crate::{Transfer, resolve, walk};

const LOST_AND_FOUND: &str = "lost+found";

#[derive(Default)]
pub struct Exported {
    pub files: usize,
    /// Sockets and devices, which are not copied.
    pub skipped: Vec<PathBuf>,
    /// Files whose extended attributes are not copied.
    pub with_xattrs: Vec<PathBuf>,
    /// All that is missing from the copy.
    pub losses: Vec<Error>,
}

fn cannot_export(path: &Path) -> String {
    format!("cannot export {}", path.display())
}

/// Copies `source` to `destination`, or into it if that is a directory. `-` stands for standard output.
pub fn export(fs: &mut OverlayFs, source: &Path, destination: &Path, transfer: Transfer) -> Result<Exported> {
    let mut exported = Exported::default();
    if fs.has_skipped() {
        exported.losses.push(anyhow!("some of the last changes before a crash are lost, since they depend on damage"));
    }
    let top = resolve(fs, source);
    if destination == "-" {
        ensure!(transfer.protection.is_none(), "a protected file holds its own name: export it to a file, not to `-`");
        let top = top.with_context(|| cannot_export(source))?;
        ensure!(top.kind == Kind::Regular, "{}: only a regular file can go to `-`", cannot_export(source));
        let mut reader = io::BufReader::with_capacity(CHUNK, Reader::new(fs, &top, transfer.progress));
        let mut output = io::stdout().lock();
        io::copy(&mut reader, &mut output).and_then(|_| output.flush()).with_context(|| cannot_export(source))?;
        exported.add_file(source, destination, &reader.get_ref().lost);
        return Ok(exported);
    }
    let destination = match destination.is_dir() {
        true => below(&destination.canonicalize()?, source.file_name().unwrap_or_default().as_ref()),
        false => destination.to_owned(),
    };
    let entries = match top {
        Ok(top) => walk(fs, top.ino),
        // What lay below it may still be found.
        Err(error) if error.errno == Errno::EIO => vec![(PathBuf::new(), Err(error))],
        Err(error) => return Err(error).context(cannot_export(source)),
    };
    let has_lost_names = entries.iter().any(|(_, attr)| attr.as_ref().is_err_and(|error| error.errno == Errno::EIO));
    let nameless = if has_lost_names { unreachable(fs)? } else { Vec::new() };

    let mut exporter = Exporter::new(fs, transfer);
    exporter.is_one_file = entries.len() == 1 && nameless.is_empty();
    exported.add_tree(&mut exporter, entries, source, &destination)?;
    if !nameless.is_empty() {
        let found = destination.join(LOST_AND_FOUND);
        let made = [&destination, &found].into_iter().try_for_each(|path| exporter.make_directory(path).map(drop));
        made.with_context(|| format!("cannot make {}", found.display()))?;
        exported.losses.push(anyhow!("the volume's files that have lost their names are in {}", found.display()));
        exported.add_tree(&mut exporter, nameless, LOST_AND_FOUND.as_ref(), &found)?;
    }
    exporter.commit().with_context(|| cannot_export(source))?;
    Ok(exported)
}

impl Exported {
    /// Fails only if the host has no room, in which case nothing is to be exported.
    fn add_tree(
        &mut self,
        exporter: &mut Exporter,
        entries: Vec<(PathBuf, occlum_cryptfs::Result<Attr>)>,
        source: &Path,
        destination: &Path,
    ) -> Result<()> {
        let is_lack_of_room = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
        };
        let mut failed: Option<PathBuf> = None;
        for (path, attr) in entries {
            if failed.as_ref().is_some_and(|failed| path.starts_with(failed)) {
                continue;
            }
            let (from, to) = (below(source, &path), below(destination, &path));
            if attr.is_ok_and(|attr| exporter.has_xattrs(&attr)) {
                self.with_xattrs.push(from.clone());
            }
            match attr.map(|attr| exporter.copy(&attr, &to)) {
                Err(error) => self.losses.push(Error::from(error).context(cannot_export(&from))),
                Ok(Ok(Copied::Directory)) => {}
                Ok(Ok(Copied::File { path, lost })) => self.add_file(&from, &path, &lost),
                Ok(Ok(Copied::Nothing)) => self.skipped.push(from),
                Ok(Err(error)) => {
                    let error = error.context(format!("{} to {}", cannot_export(&from), to.display()));
                    if error.downcast_ref().is_some_and(is_lack_of_room) {
                        return Err(error.context("nothing was exported"));
                    }
                    self.losses.push(error);
                    failed = Some(path);
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, source: &Path, copy: &Path, lost: &[Range<u64>]) {
        self.files += 1;
        if !lost.is_empty() {
            let ranges: Vec<_> = lost.iter().map(|bytes| format!("{} to {}", bytes.start, bytes.end - 1)).collect();
            let copy = if copy == "-" { "the output".as_ref() } else { copy };
            let loss = anyhow!("bytes {} are lost, and are zeros in {}", ranges.join(", "), copy.display());
            self.losses.push(loss.context(format!("{} whole", cannot_export(source))));
        }
    }
}

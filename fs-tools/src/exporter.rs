//! Makes copies of a file system's files on the host.
//!
//! Programs in the enclave chose these names and links, so no link below the destination is followed, and no device,
//! set-ID bit or extended attribute is made. Nothing appears before the commit, and a damaged file never replaces
//! another.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use occlum_cryptfs::{Attr, Ino, Kind, Timestamp};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};

use crate::atomic::{NewFile, Transaction};
use crate::salvage::{Reader, Salvage};
use crate::sparse::CHUNK;
use crate::{Transfer, protected};

pub(crate) enum Copied {
    Nothing,
    Directory,
    /// Any other kind, with the name that it got and the bytes that could not be read.
    File {
        path: PathBuf,
        lost: Vec<Range<u64>>,
    },
}

pub(crate) struct Exporter<'a> {
    fs: &'a mut dyn Salvage,
    transfer: Transfer<'a>,
    pub transaction: Transaction,
    /// A file by itself needs no scratch directory.
    pub is_one_file: bool,
    /// Where each file with several names was staged first.
    linked: HashMap<Ino, PathBuf>,
    /// New directories, whose modes and times are set once they are filled.
    directories: Vec<(PathBuf, Attr)>,
}

impl<'a> Exporter<'a> {
    pub fn new(fs: &'a mut dyn Salvage, transfer: Transfer<'a>) -> Self {
        let (transaction, linked, directories) = Default::default();
        Self { fs, transfer, transaction, is_one_file: false, linked, directories }
    }

    /// Prepares one file on the host, unless it is of a kind that is not copied.
    pub fn copy(&mut self, attr: &Attr, path: &Path) -> Result<Copied> {
        match (attr.kind, self.transaction.find(path)) {
            (Kind::Socket | Kind::CharDevice | Kind::BlockDevice, _) => return Ok(Copied::Nothing),
            (Kind::Directory, _) => {
                if self.make_directory(path)? {
                    self.directories.push((path.to_owned(), *attr));
                }
                return Ok(Copied::Directory);
            }
            (kind, Some(existing)) if !existing.is_file() && !existing.is_symlink() && kind != Kind::Fifo => {
                bail!("it exists, and is not a regular file")
            }
            (Kind::Regular, existing) if !self.linked.contains_key(&attr.ino) => {
                return self.copy_regular(attr, path, existing.is_some());
            }
            _ => {}
        }
        let staged = self.transaction.stage(path)?;
        match (self.linked.get(&attr.ino), attr.kind) {
            (Some(first), _) => fs::hard_link(first, &staged)?,
            (_, Kind::Fifo) => rustix::fs::mknodat(CWD, &staged, FileType::Fifo, Mode::RUSR, 0)?,
            _ => std::os::unix::fs::symlink(OsStr::from_bytes(&self.fs.read_link(attr.ino)?), &staged)?,
        }
        set_mode_and_times(&staged, attr)?;
        self.remember(attr, staged);
        Ok(Copied::File { path: path.to_owned(), lost: Vec::new() })
    }

    /// What cannot be read may have been one.
    pub fn has_xattrs(&mut self, attr: &Attr) -> bool {
        let mut found = false;
        let listed = self.fs.xattr_names(attr.ino, &mut |_| {
            found = true;
            false
        });
        self.fs.has_skipped() || found || listed.is_err()
    }

    /// Returns whether it is new.
    pub fn make_directory(&mut self, path: &Path) -> Result<bool> {
        let existing = self.transaction.find(path);
        match existing {
            Some(existing) => ensure!(existing.is_dir(), "it exists, and is not a directory"),
            None => fs::create_dir(self.transaction.stage(path)?)?,
        }
        Ok(existing.is_none())
    }

    fn copy_regular(&mut self, attr: &Attr, path: &Path, is_taken: bool) -> Result<Copied> {
        let name = |lost: &[Range<u64>]| match is_taken && !lost.is_empty() {
            true => path.with_added_extension("damaged"),
            false => path.to_owned(),
        };
        if self.is_one_file {
            let new = NewFile::create(path, 0o600)?;
            let lost = self.fill(attr, new.file(), path)?;
            new.renamed(&name(&lost))?.replace()?;
            return Ok(Copied::File { path: name(&lost), lost });
        }
        let staged = self.transaction.stage(path)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&staged)?;
        let lost = self.fill(attr, &file, path).and_then(|lost| {
            if name(&lost) != path {
                fs::rename(&staged, self.transaction.stage(&name(&lost))?)?;
            }
            Ok(lost)
        });
        let lost = lost.inspect_err(|_| drop(fs::remove_file(&staged)))?;
        if lost.is_empty() {
            self.remember(attr, staged);
        }
        Ok(Copied::File { path: name(&lost), lost })
    }

    fn remember(&mut self, attr: &Attr, staged: PathBuf) {
        // A protected file holds its name, so each name needs a file of its own.
        if attr.nlink > 1 && self.transfer.protection.is_none() {
            self.linked.entry(attr.ino).or_insert(staged);
        }
    }

    /// Returns the bytes that could not be read.
    fn fill(&mut self, attr: &Attr, file: &File, path: &Path) -> Result<Vec<Range<u64>>> {
        let mut reader = Reader::new(self.fs, attr, self.transfer.progress);
        if let Some(protection) = self.transfer.protection {
            protected::write(&mut reader, attr.size, file, protection, path)?;
        } else {
            let mut chunk = vec![0; CHUNK.min(attr.size as usize)];
            while let Some(end) = reader.skip_hole() {
                while let (offset, left @ 1..) = (reader.offset, end - reader.offset) {
                    let part = &mut chunk[..CHUNK.min(left as usize)];
                    reader.read_exact(part)?;
                    file.write_all_at(part, offset)?;
                }
            }
            file.set_len(attr.size)?;
        }
        file.set_permissions(permissions(attr))?;
        rustix::fs::futimens(file, &times(attr))?;
        Ok(reader.lost)
    }

    pub fn commit(mut self) -> Result<()> {
        // Until it is in place, its owner must be able to move or remove a directory.
        for (path, attr) in &self.directories {
            set_mode_and_times(&self.transaction.stage(path)?, &Attr { perm: attr.perm | 0o700, ..*attr })?;
        }
        self.transaction.commit()?;
        let mut restricted = self.directories.iter().rev().filter(|(_, attr)| attr.perm & 0o700 != 0o700);
        Ok(restricted.try_for_each(|(path, attr)| set_mode_and_times(path, attr))?)
    }
}

fn permissions(attr: &Attr) -> Permissions {
    Permissions::from_mode(u32::from(attr.perm) & 0o1777)
}

fn times(attr: &Attr) -> Timestamps {
    let timespec = |time: Timestamp| Timespec { tv_sec: time.secs, tv_nsec: time.nanos.into() };
    Timestamps { last_access: timespec(attr.atime), last_modification: timespec(attr.mtime) }
}

pub(crate) fn set_mode_and_times(path: &Path, attr: &Attr) -> io::Result<()> {
    if attr.kind != Kind::Symlink {
        fs::set_permissions(path, permissions(attr))?;
    }
    Ok(rustix::fs::utimensat(CWD, path, &times(attr), AtFlags::SYMLINK_NOFOLLOW)?)
}

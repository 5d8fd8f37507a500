//! Copies files out to the host, as `cp -a` does, and saves all that it can from a damaged volume.
//!
//! Programs in the enclave chose these names and links, so no link below the destination is followed, and no device
//! or set-ID bit is made. A file replaces the old one in a single step, once all of it has been read.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use occlum_cryptfs::{Attr, Errno, FileSystem, Ino, Kind, Seek, Timestamp};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};

use crate::paths::below;
use crate::sparse::CHUNK;
use crate::{Transfer, protected, resolve, walk};

#[derive(Default)]
pub struct Exported {
    pub files: usize,
    /// Sockets and devices, which are not copied.
    pub skipped: Vec<PathBuf>,
    pub failures: Vec<anyhow::Error>,
}

/// Copies `source` to `destination`, or into it if that is a directory. `-` stands for standard output.
pub fn export(fs: &mut dyn FileSystem, source: &Path, destination: &Path, transfer: Transfer) -> Result<Exported> {
    let cannot_export = |path: &Path| format!("cannot export {}", path.display());
    let top = resolve(fs, source).with_context(|| cannot_export(source))?;
    if destination == "-" {
        ensure!(transfer.protection.is_none(), "a protected file holds its own name: export it to a file, not to `-`");
        ensure!(top.kind == Kind::Regular, "{}: only a regular file can go to `-`", cannot_export(source));
        let mut reader = io::BufReader::with_capacity(CHUNK, Reader { fs, ino: top.ino, offset: 0, transfer });
        io::copy(&mut reader, &mut io::stdout().lock()).with_context(|| cannot_export(source))?;
        return Ok(Exported { files: 1, ..Exported::default() });
    }
    let destination = match destination.is_dir() {
        true => below(&destination.canonicalize()?, source.file_name().unwrap_or_default().as_ref()),
        false => destination.to_owned(),
    };
    let mut exported = Exported::default();
    let entries = walk(fs, top.ino);
    let mut exporter = Exporter::new(fs, transfer);
    let mut failed: Option<PathBuf> = None;
    for (path, attr) in entries {
        if failed.as_ref().is_some_and(|failed| path.starts_with(failed)) {
            continue;
        }
        let (from, to) = (below(source, &path), below(&destination, &path));
        match attr.map_err(Into::into).and_then(|attr| exporter.copy(&attr, &to).map(|made| (made, attr))) {
            Ok((true, attr)) => exported.files += usize::from(!attr.is_dir()),
            Ok((false, _)) => exported.skipped.push(from),
            Err(error) => {
                exported.failures.push(error.context(format!("{} to {}", cannot_export(&from), to.display())));
                failed = Some(path);
            }
        }
    }
    exporter.finish()?;
    Ok(exported)
}

pub(crate) struct Exporter<'a> {
    fs: &'a mut dyn FileSystem,
    transfer: Transfer<'a>,
    /// Where each file with several names went first.
    linked: HashMap<Ino, PathBuf>,
    /// New directories, whose modes and times are set once they are filled.
    directories: Vec<(PathBuf, Attr)>,
}

impl<'a> Exporter<'a> {
    pub fn new(fs: &'a mut dyn FileSystem, transfer: Transfer<'a>) -> Self {
        Self { fs, transfer, linked: HashMap::new(), directories: Vec::new() }
    }

    /// Makes one file on the host, unless it is of a kind that is not copied.
    pub fn copy(&mut self, attr: &Attr, path: &Path) -> Result<bool> {
        let existing = path.symlink_metadata().ok().map(|metadata| metadata.file_type());
        match (attr.kind, existing) {
            (Kind::Socket | Kind::CharDevice | Kind::BlockDevice, _) => return Ok(false),
            (Kind::Directory, Some(existing)) => ensure!(existing.is_dir(), "it exists, and is not a directory"),
            (Kind::Directory, None) => {
                fs::create_dir(path)?;
                self.directories.push((path.to_owned(), *attr));
            }
            (kind, Some(existing)) if !existing.is_file() && !existing.is_symlink() && kind != Kind::Fifo => {
                bail!("it exists, and is not a regular file")
            }
            _ => self.replace(attr, path)?,
        }
        Ok(true)
    }

    fn replace(&mut self, attr: &Attr, path: &Path) -> Result<()> {
        let target = if attr.kind == Kind::Symlink { self.fs.read_link(attr.ino)? } else { Vec::new() };
        let make = |temporary: &Path| match (self.linked.get(&attr.ino), attr.kind) {
            (Some(first), _) => fs::hard_link(first, temporary).map(|()| None),
            (_, Kind::Symlink) => std::os::unix::fs::symlink(OsStr::from_bytes(&target), temporary).map(|()| None),
            (_, Kind::Fifo) => Ok(rustix::fs::mknodat(CWD, temporary, FileType::Fifo, Mode::RUSR, 0).map(|()| None)?),
            _ => Ok(Some(rustix::fs::open(temporary, NEW_FILE, Mode::RUSR | Mode::WUSR)?.into())),
        };
        let temporary = tempfile::Builder::new().make_in(std::path::absolute(path)?.with_file_name(""), make)?;
        if let Some(file) = temporary.as_file() {
            self.fill(attr, file, path)?;
        }
        set_mode_and_times(temporary.path(), attr)?;
        temporary.into_temp_path().persist(path).map_err(|error| error.error)?;
        // A protected file holds its name, so each name needs a file of its own.
        if attr.nlink > 1 && self.transfer.protection.is_none() {
            self.linked.entry(attr.ino).or_insert_with(|| path.to_owned());
        }
        Ok(())
    }

    fn fill(&mut self, attr: &Attr, file: &File, path: &Path) -> Result<()> {
        let mut reader = Reader { fs: self.fs, ino: attr.ino, offset: 0, transfer: self.transfer };
        if let Some(protection) = self.transfer.protection {
            return protected::write(&mut reader, attr.size, file, protection, path);
        }
        let mut chunk = vec![0; CHUNK.min(attr.size as usize)];
        loop {
            reader.offset = match reader.fs.seek(attr.ino, reader.offset, Seek::Data) {
                Err(error) if error.errno == Errno::ENXIO => return Ok(file.set_len(attr.size)?),
                result => result?,
            };
            let end = reader.fs.seek(attr.ino, reader.offset, Seek::Hole)?;
            while let (offset, left @ 1..) = (reader.offset, end - reader.offset) {
                let part = &mut chunk[..CHUNK.min(left as usize)];
                reader.read_exact(part)?;
                file.write_all_at(part, offset)?;
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        self.directories.iter().rev().try_for_each(|(path, attr)| {
            set_mode_and_times(path, attr).with_context(|| format!("cannot set the mode of {}", path.display()))
        })
    }
}

const NEW_FILE: rustix::fs::OFlags = {
    use rustix::fs::OFlags;
    OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC)
};

pub(crate) fn set_mode_and_times(path: &Path, attr: &Attr) -> io::Result<()> {
    if attr.kind != Kind::Symlink {
        fs::set_permissions(path, Permissions::from_mode(u32::from(attr.perm) & 0o1777))?;
    }
    let timespec = |time: Timestamp| Timespec { tv_sec: time.secs, tv_nsec: time.nanos.into() };
    let times = Timestamps { last_access: timespec(attr.atime), last_modification: timespec(attr.mtime) };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

struct Reader<'a> {
    fs: &'a mut dyn FileSystem,
    ino: Ino,
    offset: u64,
    transfer: Transfer<'a>,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fs.read(self.ino, self.offset, buffer).map_err(io::Error::other)?;
        self.offset += count as u64;
        (self.transfer.progress)(count as u64);
        Ok(count)
    }
}

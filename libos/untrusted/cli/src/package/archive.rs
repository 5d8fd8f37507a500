//! Writes a compressed tar archive.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Cursor, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use object::LittleEndian;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use occlum_fs_tools::atomic::NewFile;

use crate::build::progress;
use crate::files::PathContext;
use crate::text::quoted;

pub struct Member {
    pub name: PathBuf,
    pub header: tar::Header,
    pub contents: Box<dyn Read>,
}

impl Member {
    pub fn file(name: &Path, mode: u32, source: &Path) -> Result<Self> {
        File::open(source).and_then(|file| Self::open_file(name, mode, file)).cannot("read", source)
    }

    pub fn open_file(name: &Path, mode: u32, mut file: File) -> io::Result<Self> {
        file.rewind()?;
        let metadata = file.metadata()?;
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(metadata.len());
        header.set_mode(mode);
        header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
        header.set_uid(0);
        header.set_gid(0);
        Ok(Self { name: name.to_owned(), header, contents: Box::new(file.take(metadata.len())) })
    }

    /// A program of the host, without its debugging data, which is most of the file and names the checkout.
    pub fn program(name: &Path, source: &Path) -> Result<Self> {
        let mut bytes = fs::read(source).cannot("read", source)?;
        strip(&mut bytes).with_context(|| format!("{} is not a program; install Occlum again", quoted(source)))?;
        Ok(Self::file(name, 0o755, source)?.holding(bytes))
    }

    pub fn inside(self, directory: &Path) -> Self {
        Self { name: directory.join(&self.name), ..self }
    }

    /// The same member with other contents.
    pub fn holding(mut self, bytes: Vec<u8>) -> Self {
        self.header.set_size(bytes.len() as u64);
        Self { contents: Box::new(Cursor::new(bytes)), ..self }
    }
}

/// Keeps what Linux loads, and drops the table of sections with all else that follows.
fn strip(bytes: &mut Vec<u8>) -> Option<()> {
    type Header = FileHeader64<LittleEndian>;
    let segments = Header::parse(&bytes[..]).ok()?.program_headers(LittleEndian, &bytes[..]).ok()?;
    let ends = segments.iter().map(|segment| segment.file_range(LittleEndian)).map(|(start, size)| start + size);
    let end = ends.max()?;
    bytes.truncate(end as usize);
    let (header, _) = object::pod::from_bytes_mut::<Header>(bytes).ok()?;
    (header.e_shoff, header.e_shnum, header.e_shstrndx) = Default::default();
    Some(())
}

/// Puts the members in one `directory`. Replaces `archive` once the new one is whole, and returns its size.
pub fn write(archive: &Path, directory: &OsStr, members: Vec<Member>) -> io::Result<u64> {
    let new = NewFile::create(archive, 0o666)?;
    let size = members.iter().map(|member| member.header.size()).sum::<io::Result<_>>()?;
    let progress = progress::bytes("Packing", size);
    // Most of the bytes are encrypted, and no effort would make them fewer.
    let mut tar = tar::Builder::new(GzEncoder::new(BufWriter::new(new.file()), Compression::fast()));
    for Member { name, mut header, contents } in members {
        tar.append_data(&mut header, Path::new(directory).join(name), progress.wrap_read(contents))?;
    }
    let size = tar.into_inner()?.finish()?.into_inner()?.metadata()?.len();
    new.replace().map(|()| size)
}

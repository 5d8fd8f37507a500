//! A mounted directory, and the files in it that the enclave holds.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use occlum_abi::PAGE;
use occlum_abi::hostfs::{Changes, Entry, Name, ROOT, Space, Status};
use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::node::{HANDLE, Identity, Node, harmless, status, swap};
use super::private::Private;

/// With the longest names, this many still fit in a reply.
const ENTRIES_PER_REPLY: usize = 200;

pub struct Directory {
    nodes: HashMap<u64, Node>,
    root_ino: u64,
    /// The host's file systems that have been met, the root's first.
    devices: Vec<u64>,
    private: Arc<Private>,
}

impl Directory {
    pub fn open(path: &Path, private: Arc<Private>) -> Result<Self> {
        let handle = fs::open(path, HANDLE | OFlags::DIRECTORY, Mode::empty())?;
        let stat = fs::fstat(&handle)?;
        let nodes = HashMap::from([(ROOT, Node::new(handle, &stat))]);
        Ok(Self { nodes, root_ino: stat.st_ino, devices: vec![stat.st_dev], private })
    }

    /// A file's number is the host's, so it stays the same from one lookup to the next, and in listings.
    fn number(&mut self, (device, ino): Identity) -> u64 {
        let index = self.devices.iter().position(|&known| known == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        });
        swap(ino ^ (index as u64).reverse_bits(), self.root_ino, ROOT)
    }

    pub fn node(&mut self, file: u64) -> Result<&mut Node> {
        self.nodes.get_mut(&file).ok_or(Errno::NOENT)
    }

    /// The directory of a name that cannot lead out of it.
    fn parent(&self, Name { dir, name }: Name) -> Result<&Node> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return Err(Errno::INVAL);
        }
        self.nodes.get(&dir).ok_or(Errno::NOENT)
    }

    /// The directory of a name that the enclave may add, remove or replace.
    fn parent_to_change(&self, name: Name, is_new: bool) -> Result<&OwnedFd> {
        let dir = self.parent(name)?;
        let existing = fs::statat(&dir.handle, name.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        match existing {
            _ if self.private.has_name(dir, name.name) => Err(Errno::ACCESS),
            Some(file) if self.private.has_file(&file) => Err(Errno::ACCESS),
            Some(file) if !is_new && self.private.is_pinned(&file) => Err(Errno::BUSY),
            _ => Ok(&dir.handle),
        }
    }

    fn hold(&mut self, handle: OwnedFd) -> Result<Status> {
        let stat = fs::fstat(&handle)?;
        if self.private.has_file(&stat) {
            return Err(Errno::NOENT);
        }
        let node = Node::new(handle, &stat);
        let identity = node.identity;
        let file = self.number(identity);
        if self.nodes.entry(file).or_insert(node).identity != identity {
            return Err(Errno::OVERFLOW);
        }
        Ok(status(file, &stat))
    }

    pub fn lookup(&mut self, name: Name) -> Result<Status> {
        let dir = self.parent(name)?;
        if self.private.has_name(dir, name.name) {
            return Err(Errno::NOENT);
        }
        self.hold(fs::openat(&dir.handle, name.name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?)
    }

    pub fn forget(&mut self, file: u64) -> Result<()> {
        self.nodes.remove(&file).map(drop).ok_or(Errno::NOENT)
    }

    pub fn status(&mut self, file: u64) -> Result<Status> {
        Ok(status(file, &fs::fstat(&self.node(file)?.handle)?))
    }

    pub fn create(&mut self, name: Option<Name>, mode: u32, (uid, gid): (u32, u32), target: &[u8]) -> Result<Status> {
        let kind = FileType::from_raw_mode(mode);
        let perm = harmless(kind, mode);
        let made = match (kind, name) {
            (FileType::RegularFile, _) => self.create_regular(name, perm)?,
            (FileType::Directory | FileType::Symlink | FileType::Fifo | FileType::Socket, Some(name)) => {
                let dir = self.parent_to_change(name, true)?;
                match kind {
                    FileType::Directory => fs::mkdirat(dir, name.name, perm)?,
                    FileType::Symlink => fs::symlinkat(target, dir, name.name)?,
                    _ => fs::mknodat(dir, name.name, kind, perm, 0)?,
                }
                self.lookup(name)?
            }
            _ => return Err(Errno::PERM),
        };
        // The host's umask has had its say, and the file is the host user's. Not every user or file system can mend
        // that.
        let perm =
            Some((made.mode & Mode::SGID.bits() | perm.bits()) as u16).filter(|&it| it != made.mode as u16 & 0o7777);
        let owner = Changes { uid: (uid != 0).then_some(uid), gid: (gid != 0).then_some(gid), ..Changes::default() };
        for changes in [Changes { perm, ..Changes::default() }, owner] {
            let _ = self.node(made.file)?.change(&changes);
        }
        self.status(made.file)
    }

    fn create_regular(&mut self, name: Option<Name>, perm: Mode) -> Result<Status> {
        let access = OFlags::RDWR | OFlags::CLOEXEC;
        let file = match name {
            Some(name) => {
                fs::openat(self.parent_to_change(name, true)?, name.name, access | OFlags::CREATE | OFlags::EXCL, perm)?
            }
            None => fs::openat(&self.node(ROOT)?.handle, ".", access | OFlags::TMPFILE, perm)?,
        };
        let made = self.hold(rustix::io::fcntl_dupfd_cloexec(&file, 0)?)?;
        self.node(made.file)?.keep_open(file);
        Ok(made)
    }

    pub fn link(&mut self, file: u64, name: Name) -> Result<()> {
        fs::linkat(CWD, self.node(file)?.path(), self.parent_to_change(name, true)?, name.name, AtFlags::SYMLINK_FOLLOW)
    }

    pub fn remove(&self, name: Name, is_directory: bool) -> Result<()> {
        fs::unlinkat(
            self.parent_to_change(name, false)?,
            name.name,
            if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        )
    }

    pub fn rename(&self, old: Name, new: Name, flags: RenameFlags) -> Result<()> {
        let flags = flags & (RenameFlags::NOREPLACE | RenameFlags::EXCHANGE);
        fs::renameat_with(
            self.parent_to_change(old, false)?,
            old.name,
            self.parent_to_change(new, false)?,
            new.name,
            flags,
        )
    }

    /// It is empty only at the end.
    pub fn list(&mut self, dir: u64, mut cookie: u64) -> Result<Vec<Entry>> {
        loop {
            let mut entries = self.read_entries(dir, cookie)?;
            let Some(last) = entries.last() else { return Ok(entries) };
            cookie = last.next_cookie;
            let node = &self.nodes[&dir];
            let suspects = self.private.suspects(entries.iter().map(|entry| entry.file));
            let is_private = |name: &[u8]| {
                fs::statat(&node.handle, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|file| self.private.has_file(&file))
            };
            entries.retain(|Entry { name, file, .. }| {
                !(self.private.has_name(node, name) || suspects.contains(file) && is_private(name))
            });
            let (device, _) = node.identity;
            if !entries.is_empty() {
                entries.iter_mut().for_each(|entry| entry.file = self.number((device, entry.file)));
                return Ok(entries);
            }
        }
    }

    /// Their numbers are still the host's.
    fn read_entries(&mut self, dir: u64, cookie: u64) -> Result<Vec<Entry>> {
        let node = self.node(dir)?;
        let mut listing = Dir::new(node.reopen(OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        listing.seek(cookie as i64)?;
        let mut entries = Vec::new();
        while entries.len() < ENTRIES_PER_REPLY {
            let Some(entry) = listing.read().transpose()? else { break };
            let mode = match entry.file_type() {
                FileType::Unknown => match fs::statat(listing.fd()?, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                    Err(Errno::NOENT) => continue,
                    stat => stat?.st_mode,
                },
                kind => kind.as_raw_mode(),
            };
            let (name, file) = (entry.file_name().to_bytes().to_vec(), entry.ino());
            entries.push(Entry { name, file, mode, next_cookie: entry.offset() as u64 });
        }
        Ok(entries)
    }

    pub fn space(&mut self) -> Result<Space> {
        let space = fs::fstatvfs(&self.node(ROOT)?.handle)?;
        let [blocks, free_blocks] =
            [space.f_blocks, space.f_bavail].map(|count| count.saturating_mul(space.f_frsize) / PAGE);
        Ok(Space { blocks, free_blocks, files: space.f_files, free_files: space.f_favail })
    }

    pub fn sync(&mut self) -> Result<()> {
        fs::syncfs(self.node(ROOT)?.reader()?)
    }
}

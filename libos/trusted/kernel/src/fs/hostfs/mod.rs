//! A directory of the host, in plaintext. Each operation is a host call, whose reply is checked.

mod replies;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;
use occlum_abi::call::Call;
use occlum_abi::hostfs::{self, Changes, DATA, MAX_DATA, Name, Request};
use occlum_fs::{
    Attr, DirEntry, Fallocate, FileSystem, Ino, MAX_FILE_SIZE, NewNode, ROOT, RenameMode, Result, Seek, SetAttr,
    StatFs, Timestamp,
};
use occlum_platform::host;
use serde::de::DeserializeOwned;

use self::replies::{IMPOSSIBLE, require};
use crate::vfs::host_quota::Share;

const _: () = assert!(hostfs::ROOT == ROOT);

pub(super) struct HostFs {
    /// Its place among the configuration's mounts.
    index: usize,
    held: BTreeMap<Ino, Held>,
}

/// A file that the host keeps for the enclave.
struct Held {
    opens: u64,
    _share: Share,
}

impl HostFs {
    pub fn boxed(index: usize) -> Box<Self> {
        let fs = Self { index, held: BTreeMap::new() };
        // If the host fails, so does the next request, which reports it.
        crate::vfs::host_quota::set_capacity(fs.ask(Request::Capacity).unwrap_or(0));
        Box::new(fs)
    }

    fn ask<Reply: DeserializeOwned>(&self, request: Request) -> Result<Reply> {
        let request = occlum_abi::encode(&request);
        host::put(0, &request);
        let arguments = [self.index as u64, request.len() as u64, 0, 0];
        let mut reply = vec![0; host::call(Call::HostFs, arguments, DATA as u64).map_err(replies::failure)? as usize];
        host::get(0, &mut reply);
        occlum_abi::decode(&reply).ok_or(IMPOSSIBLE)
    }

    /// Asks for a transfer of `length` bytes, and returns its count.
    fn transfer(&self, request: Request, length: usize) -> Result<usize> {
        let count: u64 = self.ask(request)?;
        require(count <= length as u64).and(Ok(count as usize))
    }

    fn make(&mut self, name: Option<Name>, node: &NewNode) -> Result<Attr> {
        let NewNode { kind, perm, uid, gid, target, .. } = *node;
        let mode = kind.mode_bits() | u32::from(perm);
        let share = Share::take()?;
        let attr = replies::child(self.ask(Request::Create { name, mode, uid, gid, target })?)?;
        require(attr.kind == kind)?;
        self.held.entry(attr.ino).or_insert(Held { opens: 0, _share: share });
        Ok(attr)
    }
}

impl FileSystem for HostFs {
    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr> {
        let attr = replies::child(self.ask(Request::Lookup(Name { dir, name }))?)?;
        if !self.held.contains_key(&attr.ino) {
            let share =
                Share::take().or_else(|error| self.ask::<()>(Request::Forget { file: attr.ino }).and(Err(error)))?;
            self.held.insert(attr.ino, Held { opens: 0, _share: share });
        }
        Ok(attr)
    }

    fn attr(&mut self, file: Ino) -> Result<Attr> {
        let attr = replies::attr(self.ask(Request::Status { file })?)?;
        require(attr.ino == file).and(Ok(attr))
    }

    fn set_attr(&mut self, file: Ino, changes: &SetAttr) -> Result<Attr> {
        let SetAttr { perm, uid, gid, size, atime, mtime } = *changes;
        let [atime, mtime] = [atime, mtime].map(|time| time.map(|Timestamp { secs, nanos }| (secs, nanos)));
        self.ask::<()>(Request::Change { file, changes: Changes { size, uid, gid, perm, atime, mtime } })?;
        self.attr(file)
    }

    fn read(&mut self, file: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        for part in buffer.chunks_mut(MAX_DATA) {
            let request = Request::Read { file, offset: offset + done as u64, length: part.len() as u64 };
            let count = self.transfer(request, part.len())?;
            host::get(DATA, &mut part[..count]);
            done += count;
            if count < part.len() {
                break;
            }
        }
        Ok(done)
    }

    fn write(&mut self, file: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        let data = &data[..data.len().min(MAX_DATA)];
        host::put(DATA, data);
        let count = self.transfer(Request::Write { file, offset, length: data.len() as u64 }, data.len())?;
        require(count > 0 || data.is_empty()).and(Ok(count))
    }

    fn fallocate(&mut self, file: Ino, offset: u64, length: u64, mode: Fallocate) -> Result<()> {
        let (mode, keep_size) = match mode {
            Fallocate::Allocate { keep_size } => (0, keep_size),
            Fallocate::ZeroRange { keep_size } => (linux::FALLOC_FL_ZERO_RANGE, keep_size),
            Fallocate::PunchHole => (linux::FALLOC_FL_PUNCH_HOLE, true),
        };
        let mode = mode | if keep_size { linux::FALLOC_FL_KEEP_SIZE } else { 0 };
        self.ask(Request::Allocate { file, offset, length, mode })
    }

    fn seek(&mut self, file: Ino, offset: u64, target: Seek) -> Result<u64> {
        let found = self.ask(Request::Seek { file, offset, hole: target == Seek::Hole })?;
        require((offset..=MAX_FILE_SIZE).contains(&found)).and(Ok(found))
    }

    fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr> {
        self.make(Some(Name { dir, name }), node)
    }

    fn create_unnamed(&mut self, node: &NewNode) -> Result<Attr> {
        self.make(None, node).inspect(|attr| self.open(attr.ino))
    }

    fn link(&mut self, file: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.ask::<()>(Request::Link { file, name: Name { dir, name } })?;
        self.attr(file)
    }

    fn unlink(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        self.ask(Request::Remove { name: Name { dir, name }, directory: false })
    }

    fn rmdir(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        self.ask(Request::Remove { name: Name { dir, name }, directory: true })
    }

    fn rename(&mut self, dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> Result<()> {
        let flags = match mode {
            RenameMode::Replace => 0,
            RenameMode::NoReplace => linux::RENAME_NOREPLACE,
            RenameMode::Exchange => linux::RENAME_EXCHANGE,
        };
        self.ask(Request::Rename { old: Name { dir, name }, new: Name { dir: new_dir, name: new_name }, flags })
    }

    fn read_link(&mut self, file: Ino) -> Result<Vec<u8>> {
        let target: Vec<u8> = self.ask(Request::ReadLink { file })?;
        replies::check_target(&target).and(Ok(target))
    }

    fn read_dir(&mut self, dir: Ino, mut cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        loop {
            let entries: Vec<hostfs::Entry> = self.ask(Request::List { dir, cookie })?;
            for entry in &entries {
                if !emit(replies::dir_entry(entry)?) {
                    return Ok(());
                }
            }
            let Some(last) = entries.last() else { return Ok(()) };
            cookie = last.next_cookie;
        }
    }

    fn open(&mut self, file: Ino) {
        self.held.entry(file).and_modify(|held| held.opens += 1);
    }

    fn release(&mut self, file: Ino) -> Result<()> {
        match self.held.get_mut(&file) {
            Some(Held { opens: opens @ 2.., .. }) => {
                *opens -= 1;
                Ok(())
            }
            _ => {
                self.held.remove(&file);
                self.ask(Request::Forget { file })
            }
        }
    }

    fn check_writable(&mut self, file: Ino) -> Result<()> {
        self.ask(Request::CheckWritable { file })
    }

    fn statfs(&mut self) -> Result<StatFs> {
        replies::statfs(self.ask(Request::Space)?)
    }

    fn sync(&mut self) -> Result<()> {
        self.ask(Request::Sync { file: None })
    }

    fn sync_file(&mut self, file: Ino) -> Result<()> {
        self.ask(Request::Sync { file: Some(file) })
    }
}

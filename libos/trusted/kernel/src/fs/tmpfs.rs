//! A file system in memory that charges each file to its owner.
//!
//! A file outlives the process that wrote it, and killing that process would not free it. So each user has an account
//! in each mount, which belongs to no process.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use occlum_cryptfs::MemoryFs;
use occlum_fs::Errno::{EEXIST, ENOSPC};
use occlum_fs::{
    Attr, BLOCK_SIZE, DirEntry, DirectSink, Fallocate, FileSystem, Ino, NewNode, RenameMode, Result, Seek, SetAttr,
    StatFs,
};

use crate::account::{Account, Charge};
use crate::vfs::metadata;

/// About what an inode takes, and each of its names.
const RECORD_SIZE: usize = 320;
/// About what an extended attribute takes beyond its name and value, if it is its file's first.
const XATTR_OVERHEAD: usize = 768;

/// Each block has its bookkeeping.
fn with_overhead(bytes: usize) -> usize {
    bytes.saturating_add(bytes / 32)
}

pub(super) struct TmpFs {
    fs: MemoryFs,
    accounts: BTreeMap<u32, Arc<Account>>,
    charges: BTreeMap<Ino, Charge>,
    /// What the extended attributes take, of each file that has had any.
    xattr_bytes: BTreeMap<Ino, usize>,
}

impl TmpFs {
    pub fn new(limit: u64) -> Self {
        let fs = MemoryFs::new(Box::new(metadata::now), Some(limit));
        Self { fs, accounts: BTreeMap::new(), charges: BTreeMap::new(), xattr_bytes: BTreeMap::new() }
    }

    fn account(&mut self, user: u32) -> &Arc<Account> {
        if !self.accounts.contains_key(&user) {
            self.accounts.retain(|_, account| account.held() > 0);
        }
        self.accounts.entry(user).or_insert_with(|| Account::new(user))
    }

    fn afford(&mut self, user: u32, bytes: usize) -> Result<()> {
        self.account(user).afford(bytes).map_err(|error| ENOSPC.because(error.reason))
    }

    /// Checks that the file's owner can pay for these of its bytes. Those that it has already cost nothing.
    fn afford_data(&mut self, ino: Ino, offset: u64, length: u64) -> Result<()> {
        let user = self.fs.attr(ino)?.uid;
        // Each end of the data may start a block.
        let result = self.afford(user, with_overhead((length as usize).saturating_add(2 * BLOCK_SIZE)));
        let end = offset.saturating_add(length);
        let is_present = |hole: u64| hole.next_multiple_of(BLOCK_SIZE as u64) >= end;
        result.or_else(|error| self.fs.seek(ino, offset, Seek::Hole).is_ok_and(is_present).then_some(()).ok_or(error))
    }

    /// Brings a file's charge up to date after a change, which may have been its end.
    fn settle(&mut self, ino: Ino) {
        let Ok(attr) = self.fs.attr(ino) else {
            self.xattr_bytes.remove(&ino);
            return drop(self.charges.remove(&ino));
        };
        let names = if attr.is_dir() { 1 } else { attr.nlink as usize };
        let xattrs = self.xattr_bytes.get(&ino).unwrap_or(&0);
        let bytes = with_overhead(attr.sectors as usize * 512) + (1 + names) * RECORD_SIZE + xattrs;
        match self.charges.get_mut(&ino).filter(|charge| charge.account().user() == attr.uid) {
            Some(charge) => charge.record(bytes),
            None => {
                let charge = self.account(attr.uid).record(bytes);
                self.charges.insert(ino, charge);
            }
        }
    }

    fn change<T>(&mut self, ino: Ino, change: impl FnOnce(&mut MemoryFs) -> Result<T>) -> Result<T> {
        let result = change(&mut self.fs);
        self.settle(ino);
        result
    }

    /// Runs `change`, by which whatever has `name` in `dir` loses it.
    fn displace(&mut self, dir: Ino, name: &[u8], change: impl FnOnce(&mut MemoryFs) -> Result<()>) -> Result<()> {
        match self.fs.lookup(dir, name) {
            Ok(file) => self.change(file.ino, change),
            Err(_) => change(&mut self.fs),
        }
    }

    fn add(&mut self, node: &NewNode, create: impl FnOnce(&mut MemoryFs) -> Result<Attr>) -> Result<Attr> {
        // A symbolic link takes a block.
        self.afford(node.uid, 2 * RECORD_SIZE + BLOCK_SIZE)?;
        create(&mut self.fs).inspect(|attr| self.settle(attr.ino))
    }
}

impl FileSystem for TmpFs {
    fn set_attr(&mut self, ino: Ino, changes: &SetAttr) -> Result<Attr> {
        self.change(ino, |fs| fs.set_attr(ino, changes))
    }

    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        let size = |value: Option<&[u8]>| value.map_or(0, |value| XATTR_OVERHEAD + name.len() + value.len());
        let (old, new, user) = (size(self.fs.xattr(ino, name)?.as_deref()), size(value), self.fs.attr(ino)?.uid);
        if new > old {
            self.afford(user, new - old)?;
        }
        self.fs.set_xattr(ino, name, value)?;
        let bytes = self.xattr_bytes.entry(ino).or_default();
        *bytes = *bytes + new - old;
        self.settle(ino);
        Ok(())
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        self.afford_data(ino, offset, data.len() as u64)?;
        self.change(ino, |fs| fs.write(ino, offset, data))
    }

    fn fallocate(&mut self, ino: Ino, offset: u64, length: u64, mode: Fallocate) -> Result<()> {
        if mode != Fallocate::PunchHole {
            self.afford_data(ino, offset, length)?;
        }
        self.change(ino, |fs| fs.fallocate(ino, offset, length, mode))
    }

    fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr> {
        let result = self.add(node, |fs| fs.create(dir, name, node));
        result
            .map_err(|error| if self.fs.lookup(dir, name).is_ok() { EEXIST.because("the name exists") } else { error })
    }

    fn create_unnamed(&mut self, node: &NewNode) -> Result<Attr> {
        self.add(node, |fs| fs.create_unnamed(node))
    }

    fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        let user = self.fs.attr(ino)?.uid;
        self.afford(user, RECORD_SIZE)?;
        self.change(ino, |fs| fs.link(ino, dir, name))
    }

    fn unlink(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        self.displace(dir, name, |fs| fs.unlink(dir, name))
    }

    fn rmdir(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        self.displace(dir, name, |fs| fs.rmdir(dir, name))
    }

    fn rename(&mut self, dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> Result<()> {
        self.displace(new_dir, new_name, |fs| fs.rename(dir, name, new_dir, new_name, mode))
    }

    fn release(&mut self, ino: Ino) -> Result<()> {
        self.change(ino, |fs| fs.release(ino))
    }

    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.fs.lookup(dir, name)
    }

    fn attr(&mut self, ino: Ino) -> Result<Attr> {
        self.fs.attr(ino)
    }

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.fs.xattr(ino, name)
    }

    fn xattr_names(&mut self, ino: Ino, emit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.fs.xattr_names(ino, emit)
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.fs.read(ino, offset, buffer)
    }

    fn read_direct(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<usize> {
        self.fs.read_direct(ino, offset, buffer, direct)
    }

    fn seek(&mut self, ino: Ino, offset: u64, target: Seek) -> Result<u64> {
        self.fs.seek(ino, offset, target)
    }

    fn read_link(&mut self, ino: Ino) -> Result<Vec<u8>> {
        self.fs.read_link(ino)
    }

    fn read_dir(&mut self, dir: Ino, cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        self.fs.read_dir(dir, cookie, emit)
    }

    fn open(&mut self, ino: Ino) {
        self.fs.open(ino);
    }

    fn check_writable(&mut self, ino: Ino) -> Result<()> {
        self.fs.check_writable(ino)
    }

    fn statfs(&mut self) -> Result<StatFs> {
        self.fs.statfs()
    }

    fn sync(&mut self) -> Result<()> {
        self.fs.sync()
    }
}

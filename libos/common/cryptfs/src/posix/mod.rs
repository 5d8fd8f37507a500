//! POSIX's rules, as Linux reads them, over any [`Store`].
//!
//! Each operation first checks all that can refuse it, and only then makes its change, so a refusal changes nothing.

mod data;
mod names;
mod rename;

use alloc::{boxed::Box, collections::BTreeMap, sync::Arc, vec, vec::Vec};

use crate::Errno::*;
use crate::store::{ALL_BYTES, Inode, Need, Store};
use crate::{
    Attr, CacheView, Clock, DirEntry, DirectSink, Error, Fallocate, FileSystem, Ino, Kind, NAME_MAX, NewNode, Obstacle,
    Remainder, RenameMode, Result, SYMLINK_MAX, Seek, SetAttr, StatFs, Wait, XATTR_SIZE_MAX,
};

pub const NOT_FOUND: Error = ENOENT.because("no such file or directory");
const NOT_A_DIRECTORY: Error = ENOTDIR.because("not a directory");
const IS_A_DIRECTORY: Error = EISDIR.because("is a directory");
/// Cookies 0 and 1 stand for `.` and `..`.
const FIRST_ENTRY_COOKIE: u64 = 2;

pub struct Posix<S> {
    pub(crate) store: S,
    clock: Box<dyn Clock>,
    open_counts: BTreeMap<Ino, u64>,
}

impl<S: Store> Posix<S> {
    pub(crate) fn over(store: S, clock: Box<dyn Clock>) -> Self {
        Self { store, clock, open_counts: BTreeMap::new() }
    }

    fn inode(&mut self, ino: Ino) -> Result<Inode> {
        self.store.inode(ino)?.ok_or(NOT_FOUND)
    }

    fn directory(&mut self, ino: Ino) -> Result<Inode> {
        Some(self.inode(ino)?).filter(|inode| inode.attr.is_dir()).ok_or(NOT_A_DIRECTORY)
    }

    fn regular_file(&mut self, ino: Ino) -> Result<Inode> {
        let inode = self.inode(ino)?;
        match inode.attr.kind {
            Kind::Regular => Ok(inode),
            Kind::Directory => Err(IS_A_DIRECTORY),
            _ => Err(EINVAL.because("not a regular file")),
        }
    }

    fn make_writable(&mut self, inode: &mut Inode) -> Result<()> {
        self.store.make_writable(inode, u64::MAX)
    }
}

impl<S: Store> FileSystem for Posix<S> {
    fn avoid_waits(&mut self) {
        self.store.avoid_waits(true);
    }

    fn take_obstacle(&mut self) -> Option<Obstacle> {
        self.store.avoid_waits(false);
        self.store.take_obstacle()
    }

    fn lookup(&mut self, dir: Ino, name: &[u8]) -> Result<Attr> {
        let inode = match name {
            b"." => self.directory(dir)?,
            b".." => {
                let parent = self.directory(dir)?.parent;
                self.inode(parent)?
            }
            _ => match self.child(dir, name)? {
                Some(inode) => inode,
                None => return self.directory(dir).and(Err(NOT_FOUND)),
            },
        };
        Ok(inode.attr)
    }

    fn attr(&mut self, ino: Ino) -> Result<Attr> {
        Ok(self.inode(ino)?.attr)
    }

    fn set_attr(&mut self, ino: Ino, changes: &SetAttr) -> Result<Attr> {
        let mut inode = if changes.size.is_some() { self.regular_file(ino)? } else { self.inode(ino)? };
        data::end_of(changes.size.unwrap_or(0), 0)?;
        if let Some(size) = changes.size {
            self.store.preload(&inode, size..ALL_BYTES.end)?;
        }
        self.store.make_writable(&mut inode, changes.size.unwrap_or(u64::MAX))?;
        let now = self.clock.now();
        self.store.change(Need::Nothing, |store| {
            if let Some(size) = changes.size {
                data::resize(store, &mut inode, size)?;
                inode.touch(now);
            }
            let attr = &mut inode.attr;
            attr.perm = changes.perm.unwrap_or(attr.perm) & 0o7777;
            attr.uid = changes.uid.unwrap_or(attr.uid);
            attr.gid = changes.gid.unwrap_or(attr.gid);
            attr.atime = changes.atime.unwrap_or(attr.atime);
            attr.mtime = changes.mtime.unwrap_or(attr.mtime);
            attr.ctime = now;
            store.put_inode(&inode)
        })?;
        Ok(inode.attr)
    }

    fn xattr(&mut self, ino: Ino, name: &[u8]) -> Result<Option<Vec<u8>>> {
        self.inode(ino)?;
        self.store.xattr(ino, name)
    }

    fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        if !(1..=NAME_MAX).contains(&name.len()) || value.is_some_and(|value| value.len() > XATTR_SIZE_MAX) {
            return Err(EINVAL.because("the attribute's name is empty, or its name or value is too long"));
        }
        let mut inode = self.inode(ino)?;
        // This loads what the change will touch.
        self.store.xattr(ino, name)?;
        self.make_writable(&mut inode)?;
        inode.attr.ctime = self.clock.now();
        self.store.change(value.map_or(Need::Nothing, |value| Need::Xattr(value.len())), |store| {
            store.set_xattr(ino, name, value)?;
            store.put_inode(&inode)
        })
    }

    fn xattr_names(&mut self, ino: Ino, emit: &mut dyn FnMut(&[u8]) -> bool) -> Result<()> {
        self.inode(ino)?;
        self.store.xattr_names(ino, emit)
    }

    fn read(&mut self, ino: Ino, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.read_direct(ino, offset, buffer, &mut DirectSink::none())
    }

    fn read_direct(&mut self, ino: Ino, offset: u64, buffer: &mut [u8], direct: &mut DirectSink) -> Result<usize> {
        let size = self.regular_file(ino)?.attr.size;
        let count = size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.store.read(ino, offset, &mut buffer[..count], direct)?;
        Ok(count)
    }

    fn start_read(
        &mut self,
        ino: Ino,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        view: Option<&Arc<CacheView>>,
    ) -> Result<(usize, Option<Remainder>)> {
        let file = self.regular_file(ino)?.attr;
        let count = file.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        Ok((count, self.store.start_read(&file, offset, &mut buffer[..count], direct, view)?))
    }

    fn write(&mut self, ino: Ino, offset: u64, data: &[u8]) -> Result<usize> {
        self.write_file(ino, offset, data)
    }

    fn fallocate(&mut self, ino: Ino, offset: u64, len: u64, mode: Fallocate) -> Result<()> {
        self.fallocate_file(ino, offset, len, mode)
    }

    fn seek(&mut self, ino: Ino, offset: u64, target: Seek) -> Result<u64> {
        self.seek_file(ino, offset, target)
    }

    fn create(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr> {
        self.create_named(dir, name, node)
    }

    fn create_unnamed(&mut self, node: &NewNode) -> Result<Attr> {
        if node.kind != Kind::Regular {
            return Err(EINVAL.because("only a regular file can be created without a name"));
        }
        let mut inode = Inode::new(0, 0, node, self.clock.now());
        inode.attr.nlink = 0;
        self.store.change(Need::Name, |store| {
            store.add_inode(&mut inode)?;
            store.set_orphan(inode.attr.ino, true)
        })?;
        self.open(inode.attr.ino);
        Ok(inode.attr)
    }

    fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        self.add_name(ino, dir, name)
    }

    fn unlink(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        match name {
            b"." | b".." => self.directory(dir).and(Err(IS_A_DIRECTORY)),
            _ => self.remove_name(dir, name, false),
        }
    }

    fn rmdir(&mut self, dir: Ino, name: &[u8]) -> Result<()> {
        match name {
            b"." => self.directory(dir).and(Err(EINVAL.because("cannot remove `.`"))),
            b".." => self.directory(dir).and(Err(names::NOT_EMPTY)),
            _ => self.remove_name(dir, name, true),
        }
    }

    fn rename(&mut self, dir: Ino, name: &[u8], new_dir: Ino, new_name: &[u8], mode: RenameMode) -> Result<()> {
        self.move_name((dir, name), (new_dir, new_name), mode)
    }

    fn read_link(&mut self, ino: Ino) -> Result<Vec<u8>> {
        let attr = self.attr(ino)?;
        if attr.kind != Kind::Symlink {
            return Err(EINVAL.because("not a symbolic link"));
        }
        let mut target = vec![0; attr.size.min(SYMLINK_MAX as u64) as usize];
        self.store.read(ino, 0, &mut target, &mut DirectSink::none())?;
        Ok(target)
    }

    fn read_dir(&mut self, dir: Ino, cookie: u64, emit: &mut dyn FnMut(DirEntry) -> bool) -> Result<()> {
        let parent = self.live_directory(dir)?.parent;
        for (next, name, ino) in [(1, &b"."[..], dir), (FIRST_ENTRY_COOKIE, b"..", parent)] {
            if cookie < next && !emit(DirEntry { name, ino, kind: Kind::Directory, next }) {
                return Ok(());
            }
        }
        self.store.entries(dir, cookie.saturating_sub(FIRST_ENTRY_COOKIE), &mut |position, name, link| {
            emit(DirEntry { name, ino: link.ino, kind: link.kind, next: FIRST_ENTRY_COOKIE + position + 1 })
        })
    }

    fn open(&mut self, ino: Ino) {
        *self.open_counts.entry(ino).or_default() += 1;
    }

    fn release(&mut self, ino: Ino) -> Result<()> {
        // It cannot be asked for a second time.
        self.store.avoid_waits(false);
        let count = self.open_counts.get_mut(&ino).ok_or(EINVAL.because("the file is not open"))?;
        *count -= 1;
        if *count > 0 {
            return Ok(());
        }
        self.open_counts.remove(&ino);
        if self.store.inode(ino)?.is_none_or(|inode| inode.attr.nlink > 0) {
            return Ok(());
        }
        self.store.change(Need::Nothing, |store| {
            store.set_orphan(ino, false)?;
            store.remove_inode(ino)
        })
    }

    fn check_writable(&mut self, ino: Ino) -> Result<()> {
        self.store.check_writable(ino)
    }

    fn is_in_image(&mut self, ino: Ino) -> Result<bool> {
        self.store.is_in_image(ino)
    }

    fn statfs(&mut self) -> Result<StatFs> {
        self.store.statfs()
    }

    fn sync(&mut self) -> Result<()> {
        self.store.sync()
    }

    fn start_sync(&mut self) -> Result<Option<Wait>> {
        self.store.start_sync()
    }

    fn continue_sync(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        self.store.continue_sync(waited)
    }

    fn sync_file(&mut self, _ino: Ino) -> Result<()> {
        self.store.sync()?;
        self.store.sync_inherited()
    }

    fn maintain(&mut self) -> Result<bool> {
        self.store.maintain()
    }

    fn close(&mut self) -> Result<()> {
        self.store.close()
    }
}

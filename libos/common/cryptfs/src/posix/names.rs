//! Giving and taking away names.

use super::{IS_A_DIRECTORY, NOT_A_DIRECTORY, NOT_FOUND, Posix};
use crate::Errno::*;
use crate::store::{ALL_BYTES, Inode, Need, Store};
use crate::{Attr, Error, Ino, Kind, NAME_MAX, NewNode, Result, SYMLINK_MAX, Timestamp};

pub const NOT_EMPTY: Error = ENOTEMPTY.because("the directory is not empty");
pub const EXISTS: Error = EEXIST.because("the name exists");
const SET_GROUP_ID: u16 = 0o2000;

pub fn is_dot(name: &[u8]) -> bool {
    matches!(name, b"." | b"..")
}

pub fn check_name(name: &[u8]) -> Result<()> {
    if name.is_empty() {
        Err(NOT_FOUND)
    } else if name.len() > NAME_MAX {
        Err(ENAMETOOLONG.because("a name is at most 255 bytes"))
    } else if name.iter().any(|byte| matches!(byte, b'/' | 0)) {
        Err(EINVAL.because("a name holds neither `/` nor NUL"))
    } else {
        Ok(())
    }
}

pub fn check_target(target: &[u8]) -> Result<()> {
    match target.len() {
        0 => Err(ENOENT.because("a symbolic link's target cannot be empty")),
        1..=SYMLINK_MAX => Ok(()),
        _ => Err(ENAMETOOLONG.because("a symbolic link's target is at most 4095 bytes")),
    }
}

fn one_more_link(attr: &Attr) -> Result<u32> {
    attr.nlink.checked_add(1).ok_or(EMLINK.because("too many links"))
}

/// An inode that is about to lose a name.
pub struct Victim {
    inode: Inode,
    /// Whether another name or an open file keeps it.
    survives: bool,
}

impl Victim {
    pub fn is_dir(&self) -> bool {
        self.inode.attr.is_dir()
    }

    pub fn drop_name(mut self, store: &mut impl Store, now: Timestamp) -> Result<()> {
        let attr = &mut self.inode.attr;
        if !self.survives {
            return store.remove_inode(attr.ino);
        }
        attr.nlink = if attr.is_dir() { 0 } else { attr.nlink.saturating_sub(1) };
        attr.ctime = now;
        if attr.nlink == 0 {
            store.set_orphan(attr.ino, true)?;
        }
        store.put_inode(&self.inode)
    }
}

impl<S: Store> Posix<S> {
    /// A directory that has not been removed.
    pub(super) fn live_directory(&mut self, ino: Ino) -> Result<Inode> {
        Some(self.directory(ino)?).filter(|dir| dir.attr.nlink > 0).ok_or(NOT_FOUND)
    }

    pub(super) fn child(&mut self, dir: Ino, name: &[u8]) -> Result<Option<Inode>> {
        check_name(name)?;
        self.store.entry(dir, name)?.map(|link| self.inode(link.ino)).transpose()
    }

    /// The directory, if it can take this name.
    fn vacancy(&mut self, dir: Ino, name: &[u8]) -> Result<Inode> {
        let parent = self.live_directory(dir)?;
        check_name(name)?;
        if is_dot(name) || self.store.entry(dir, name)?.is_some() {
            return Err(EXISTS);
        }
        self.store.check_writable(dir)?;
        Ok(parent)
    }

    pub(super) fn create_named(&mut self, dir: Ino, name: &[u8], node: &NewNode) -> Result<Attr> {
        let is_symlink = node.kind == Kind::Symlink;
        if is_symlink {
            check_target(node.target)?;
        }
        let mut parent = self.vacancy(dir, name)?;
        self.make_writable(&mut parent)?;
        let now = self.clock.now();
        let mut inode = Inode::new(0, dir, node, now);
        let inherited = parent.attr.perm & SET_GROUP_ID;
        if inherited != 0 {
            inode.attr.gid = parent.attr.gid;
        }
        if inode.attr.is_dir() {
            inode.attr.perm |= inherited;
            parent.attr.nlink = one_more_link(&parent.attr)?;
        }
        if is_symlink {
            inode.attr.size = node.target.len() as u64;
            inode.add_blocks(1);
        }
        parent.touch(now);
        self.store.change(Need::Name, |store| {
            store.add_inode(&mut inode)?;
            if is_symlink {
                store.write(inode.attr.ino, 0, node.target)?;
            }
            store.set_entry(dir, name, Some(inode.link()))?;
            store.put_inode(&parent)
        })?;
        Ok(inode.attr)
    }

    pub(super) fn add_name(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<Attr> {
        let mut inode = self.inode(ino)?;
        let mut parent = self.vacancy(dir, name)?;
        if inode.attr.is_dir() {
            return Err(EPERM.because("a directory has only one name"));
        }
        self.make_writable(&mut inode)?;
        self.make_writable(&mut parent)?;
        let now = self.clock.now();
        inode.attr.nlink = one_more_link(&inode.attr)?;
        inode.attr.ctime = now;
        parent.touch(now);
        self.store.change(Need::Name, |store| {
            if inode.attr.nlink == 1 {
                store.set_orphan(ino, false)?;
            }
            store.set_entry(dir, name, Some(inode.link()))?;
            store.put_inode(&inode)?;
            store.put_inode(&parent)
        })?;
        Ok(inode.attr)
    }

    /// Checks that an inode may lose a name, to an operation that is meant for a directory or for anything else.
    pub(super) fn victim(&mut self, mut inode: Inode, expect_dir: bool) -> Result<Victim> {
        let Attr { ino, nlink, .. } = inode.attr;
        if inode.attr.is_dir() != expect_dir {
            return Err(if expect_dir { NOT_A_DIRECTORY } else { IS_A_DIRECTORY });
        }
        self.store.check_writable(ino)?;
        let mut empty = true;
        if expect_dir {
            self.store.entries(ino, 0, &mut |_, _, _| {
                empty = false;
                false
            })?;
        }
        if !empty {
            return Err(NOT_EMPTY);
        }
        let survives = self.open_counts.contains_key(&ino) || (!expect_dir && nlink > 1);
        if survives {
            self.make_writable(&mut inode)?;
        } else {
            self.store.preload(&inode, ALL_BYTES)?;
        }
        Ok(Victim { inode, survives })
    }

    pub(super) fn remove_name(&mut self, dir: Ino, name: &[u8], expect_dir: bool) -> Result<()> {
        let mut parent = self.live_directory(dir)?;
        self.store.check_writable(dir)?;
        let inode = self.child(dir, name)?.ok_or(NOT_FOUND)?;
        let victim = self.victim(inode, expect_dir)?;
        self.make_writable(&mut parent)?;
        let now = self.clock.now();
        parent.attr.nlink = parent.attr.nlink.saturating_sub(expect_dir.into());
        parent.touch(now);
        self.store.change(Need::Nothing, |store| {
            store.set_entry(dir, name, None)?;
            victim.drop_name(store, now)?;
            store.put_inode(&parent)
        })
    }
}

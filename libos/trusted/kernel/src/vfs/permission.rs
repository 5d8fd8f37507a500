//! Who may do what to a file.

use linux_raw_sys::general as linux;
use occlum_fs::{Attr, Kind, NewNode};

use super::mount::Medium;
use super::{Inode, OpenFlags};
use crate::arg::flags;
use crate::prelude::*;
use crate::process::Credentials;

pub const SET_USER_ID: u16 = linux::S_ISUID as u16;
pub const SET_GROUP_ID: u16 = linux::S_ISGID as u16;
pub const STICKY: u16 = linux::S_ISVTX as u16;
const GROUP_EXECUTE: u16 = linux::S_IXGRP as u16;

flags! {
    /// Each is also the bit that grants it to others in a mode.
    pub struct Access {
        const R_OK = linux::R_OK;
        const W_OK = linux::W_OK;
        const X_OK = linux::X_OK;
    }
}

impl Access {
    pub fn for_opening(flags: OpenFlags) -> Self {
        let mut wanted = Self::empty();
        wanted.set(Self::R_OK, !flags.contains(OpenFlags::O_WRONLY) || flags.contains(OpenFlags::O_RDWR));
        wanted.set(Self::W_OK, flags.intersects(OpenFlags::O_WRONLY | OpenFlags::O_RDWR | OpenFlags::O_TRUNC));
        wanted
    }
}

pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    capabilities: Capability,
    credentials: Arc<Credentials>,
}

impl Identity {
    pub fn effective(task: &Task) -> Self {
        let credentials = task.process.credentials();
        let [uid, gid] = task.thread.file_ids(&credentials);
        Self { uid, gid, capabilities: task.thread.capabilities(&credentials), credentials }
    }

    pub fn real(task: &Task) -> Self {
        let credentials = task.process.credentials();
        let (uid, gid) = (credentials.user.real, credentials.group.real);
        Self { uid, gid, capabilities: credentials.capabilities.of_real_user(uid), credentials }
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability)
    }

    pub fn is_in_group(&self, gid: u32) -> bool {
        gid == self.gid || self.credentials.supplementary.contains(&gid)
    }

    pub fn acts_as_owner(&self, attr: &Attr) -> bool {
        self.can(Capability::FOWNER) || self.uid == attr.uid
    }

    pub fn check_owner(&self, attr: &Attr) -> Result<()> {
        if self.acts_as_owner(attr) { Ok(()) } else { Err(EPERM.because("the caller does not own the file")) }
    }

    /// Checks the file's mode.
    pub fn check(&self, attr: &Attr, wanted: Access) -> Result<()> {
        let granted = if self.can(Capability::DAC_OVERRIDE) {
            if attr.is_dir() || attr.perm & 0o111 != 0 { 0o7 } else { 0o6 }
        } else if self.uid == attr.uid {
            attr.perm >> 6
        } else if self.is_in_group(attr.gid) {
            attr.perm >> 3
        } else {
            attr.perm
        };
        let only_looks = if attr.is_dir() { !wanted.contains(Access::W_OK) } else { wanted == Access::R_OK };
        match Access::from_bits_truncate(granted.into()).contains(wanted)
            || only_looks && self.can(Capability::DAC_READ_SEARCH)
        {
            true => Ok(()),
            false => Err(EACCES.because("the file's mode does not allow it")),
        }
    }

    /// Checks the file's mode, and for writing also that the file can change at all.
    pub fn check_inode(&self, inode: &Inode, wanted: Access) -> Result<()> {
        if wanted.contains(Access::W_OK) && matches!(inode.kind, Kind::Regular | Kind::Directory | Kind::Symlink) {
            inode.mount.check_writable()?;
            if inode.mount.medium != Medium::Memory {
                inode.mount.lock_to_read().check_writable(inode.ino)?;
            }
        }
        if self.can(Capability::DAC_OVERRIDE) && !wanted.contains(Access::X_OK) {
            Ok(())
        } else {
            self.check(&inode.attr()?, wanted)
        }
    }

    /// Checks that a directory's sticky bit does not protect one of its files.
    pub fn check_sticky(&self, dir: &Attr, file: &Attr) -> Result<()> {
        match dir.perm & STICKY == 0 || self.acts_as_owner(file) || self.acts_as_owner(dir) {
            true => Ok(()),
            false => Err(EPERM.because("the directory is sticky, and the file is someone else's")),
        }
    }

    /// Checks that a file which the caller meant to create was not planted in a directory such as /tmp.
    pub fn check_not_planted(&self, dir: &Attr, file: &Attr) -> Result<()> {
        const SHARED: u16 = STICKY | linux::S_IWOTH as u16;

        match dir.perm & SHARED != SHARED || [self.uid, dir.uid].contains(&file.uid) {
            true => Ok(()),
            false => Err(EACCES.because("someone else has put a special file of that name in a sticky directory")),
        }
    }

    /// Checks that the file is the caller's, or one that is harmless to keep: Linux's `protected_hardlinks`.
    pub fn check_linkable(&self, file: &Attr) -> Result<()> {
        let is_privileged = file.perm & SET_USER_ID != 0 || !file.perm & (SET_GROUP_ID | GROUP_EXECUTE) == 0;
        let is_usable = file.kind == Kind::Regular && self.check(file, Access::R_OK | Access::W_OK).is_ok();
        match self.acts_as_owner(file) || is_usable && !is_privileged {
            true => Ok(()),
            false => Err(EPERM.because("the file is someone else's, and not a plain one that the caller can write")),
        }
    }

    /// A file that is this user's.
    pub fn new_node(&self, kind: Kind, perm: u16) -> NewNode<'static> {
        NewNode { uid: self.uid, gid: self.gid, ..NewNode::new(kind, perm) }
    }

    /// Gives `node` the group of a set-group-ID directory. It cannot then run as a group that its maker is not in.
    pub fn inherit_group(&self, dir: &Attr, node: &mut NewNode) {
        if dir.perm & SET_GROUP_ID != 0 {
            node.gid = dir.gid;
            if node.kind != Kind::Directory && node.perm & GROUP_EXECUTE != 0 && !self.may_set_group_id(dir.gid) {
                node.perm &= !SET_GROUP_ID;
            }
        }
    }

    pub fn may_set_group_id(&self, gid: u32) -> bool {
        self.can(Capability::FSETID) || self.is_in_group(gid)
    }

    /// The file's mode without the bits that a change of its owner or content takes away.
    pub fn without_privileges(&self, attr: &Attr) -> u16 {
        let keeps_group = attr.perm & GROUP_EXECUTE == 0 && self.may_set_group_id(attr.gid);
        attr.perm & !(SET_USER_ID | if keeps_group { 0 } else { SET_GROUP_ID })
    }
}

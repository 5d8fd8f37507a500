//! Changing a file's mode, owner and times.

use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::F_SEAL_EXEC;
use occlum_fs::{Attr, Kind, SetAttr, Timestamp};

use super::inotify::{self, Mask};
use super::permission::{Access, Identity, SET_GROUP_ID};
use super::walk::Target;
use super::{Entry, metadata};
use crate::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NewTime {
    Unchanged,
    Now,
    Given(Timestamp),
}

impl Entry {
    /// Makes the changes that `decide` picks in view of the present attributes.
    pub(super) fn change(&self, event: Mask, decide: impl Fn(&Attr) -> Result<SetAttr>) -> Result<()> {
        self.mount().check_writable()?;
        self.mount().change(|fs| {
            let changes = decide(&self.inode.attr_in(fs)?)?;
            fs.will_change(&self.inode);
            fs.set_attr(self.inode.ino, &changes)?;
            inotify::report(self, event);
            Ok(())
        })
    }

    /// A file that anyone without `CAP_FSETID` writes to stops being set-user-ID and set-group-ID.
    pub(super) fn drop_privileges(&self, task: &Task) -> Result<()> {
        let who = Identity::effective(task);
        if who.can(Capability::FSETID) || self.inode.attr().is_ok_and(|attr| who.without_privileges(&attr) == attr.perm)
        {
            return Ok(());
        }
        self.change(Mask::empty(), |attr| {
            Ok(SetAttr { perm: Some(who.without_privileges(attr)), ..SetAttr::default() })
        })
    }
}

impl Target {
    fn change(&self, event: Mask, decide: impl Fn(&Attr) -> Result<SetAttr>) -> Result<()> {
        let file = match self {
            Self::Entry(entry) => return entry.change(event, decide),
            Self::Anonymous(file) => file.file(),
        };
        let attr =
            &mut file.own_metadata().ok_or(EOPNOTSUPP.because("the file has no attributes of its own"))?.lock().attr;
        let changes = decide(attr)?;
        *attr = Attr {
            perm: changes.perm.unwrap_or(attr.perm),
            uid: changes.uid.unwrap_or(attr.uid),
            gid: changes.gid.unwrap_or(attr.gid),
            atime: changes.atime.unwrap_or(attr.atime),
            mtime: changes.mtime.unwrap_or(attr.mtime),
            ctime: metadata::now(),
            ..*attr
        };
        Ok(())
    }

    pub(super) fn change_mode(&self, task: &Task, mode: u32) -> Result<()> {
        let who = Identity::effective(task);
        self.change(Mask::IN_ATTRIB, |attr| {
            if attr.kind == Kind::Symlink {
                return Err(EOPNOTSUPP.because("a symbolic link has no mode of its own"));
            }
            who.check_owner(attr)?;
            let perm = mode as u16 & 0o7777 & !if who.may_set_group_id(attr.gid) { 0 } else { SET_GROUP_ID };
            let is_sealed = matches!(self, Self::Entry(entry) if entry.inode.seals.load(Relaxed) & F_SEAL_EXEC != 0);
            if is_sealed && (perm ^ attr.perm) & 0o111 != 0 {
                return Err(EPERM.because("the file's execute bits are sealed"));
            }
            Ok(SetAttr { perm: Some(perm), ..SetAttr::default() })
        })
    }

    pub(super) fn change_owner(&self, task: &Task, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        let who = Identity::effective(task);
        self.change(if uid.or(gid).is_some() { Mask::IN_ATTRIB } else { Mask::empty() }, |attr| {
            let perm = (!attr.is_dir()).then(|| who.without_privileges(attr)).filter(|&perm| perm != attr.perm);
            if perm.is_some() {
                who.check_owner(attr)?;
            }
            let gives_away = uid.is_some_and(|uid| uid != attr.uid)
                || gid.is_some_and(|gid| gid != attr.gid && !who.is_in_group(gid));
            if (gives_away || uid.or(gid).is_some() && who.uid != attr.uid) && !who.can(Capability::CHOWN) {
                return Err(EPERM.because("giving a file away, or changing another's, needs CAP_CHOWN"));
            }
            Ok(SetAttr { perm, uid, gid, ..SetAttr::default() })
        })
    }

    /// Sets the times of the last access and the last modification.
    pub(super) fn change_times(&self, task: &Task, times: [NewTime; 2]) -> Result<()> {
        let who = Identity::effective(task);
        let event = match times {
            [NewTime::Unchanged, _] => Mask::IN_MODIFY,
            [_, NewTime::Unchanged] => Mask::IN_ACCESS,
            _ => Mask::IN_ATTRIB,
        };
        self.change(event, |attr| {
            if times == [NewTime::Now; 2] && !who.acts_as_owner(attr) {
                who.check(attr, Access::W_OK)?;
            } else {
                who.check_owner(attr)?;
            }
            let now = metadata::now();
            let [atime, mtime] = times.map(|time| match time {
                NewTime::Unchanged => None,
                NewTime::Now => Some(now),
                NewTime::Given(time) => Some(time),
            });
            Ok(SetAttr { atime, mtime, ..SetAttr::default() })
        })
    }
}

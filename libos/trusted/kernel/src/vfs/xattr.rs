//! Who may read and change which extended attributes. The file systems keep them.

use linux_raw_sys::general::{XATTR_CREATE, XATTR_REPLACE};
use occlum_fs::{Attr, Kind, NO_XATTRS, XATTR_SIZE_MAX};

use super::Entry;
use super::inotify::{self, Mask};
use super::mount::Medium;
use super::permission::{Access, Identity, STICKY};
use super::walk::Target;
use crate::prelude::*;

const MISSING: Error = ENODATA.because("the file has no such attribute");

/// Checks that `who` may read or write the attribute `name`, by the rules of its namespace.
fn check(who: &Identity, file: &Attr, name: &[u8], wanted: Access) -> Result<()> {
    let writes = wanted == Access::W_OK;
    let refusal = if writes { EPERM.because("the caller may not set that attribute on this file") } else { MISSING };
    let (namespace, rest) = name.split_at(name.iter().position(|&byte| byte == b'.').map_or(0, |dot| dot + 1));
    let is_allowed = match namespace {
        b"user." if file.is_dir() => !writes || file.perm & STICKY == 0 || who.acts_as_owner(file),
        b"user." => file.kind == Kind::Regular,
        b"trusted." => who.can(Capability::SYS_ADMIN),
        // It would promise what `exec` does not do.
        b"security." if writes && rest == b"capability" => return Err(EOPNOTSUPP.because("no file has capabilities")),
        b"security." => !writes || who.can(Capability::SYS_ADMIN),
        _ => return Err(EOPNOTSUPP.because("the namespaces are user, trusted and security")),
    };
    if !is_allowed {
        return Err(refusal);
    }
    if namespace == b"user." {
        who.check(file, wanted)?;
    }
    if rest.is_empty() { Err(EINVAL.because("the name has only a namespace")) } else { Ok(()) }
}

impl Target {
    /// The file, if it can have attributes. As on Linux, a refusal to `who` comes before that answer.
    fn attribute_holder(&self, who: &Identity, name: &[u8], wanted: Access) -> Result<&Entry> {
        match self {
            Self::Entry(entry) if matches!(entry.mount().medium, Medium::Volume | Medium::Memory) => Ok(entry),
            _ => check(who, &self.metadata()?.attr, name, wanted).and(Err(NO_XATTRS.into())),
        }
    }

    pub(super) fn attribute(&self, task: &Task, name: &[u8]) -> Result<Vec<u8>> {
        let who = Identity::effective(task);
        let inode = &self.attribute_holder(&who, name, Access::R_OK)?.inode;
        inode.mount.query(|fs| {
            check(&who, &inode.attr_in(fs)?, name, Access::R_OK)?;
            fs.xattr(inode.ino, name)?.ok_or(MISSING)
        })
    }

    /// Sets an attribute, or without a value removes it.
    pub(super) fn set_attribute(&self, task: &Task, name: &[u8], value: Option<&[u8]>, flags: u32) -> Result<()> {
        let who = Identity::effective(task);
        let entry = self.attribute_holder(&who, name, Access::W_OK)?;
        let inode = &entry.inode;
        inode.mount.check_writable()?;
        inode.mount.change(|fs| {
            fs.check_writable(inode.ino)?;
            check(&who, &inode.attr_in(fs)?, name, Access::W_OK)?;
            match fs.xattr(inode.ino, name)? {
                Some(_) if flags & XATTR_CREATE != 0 => return Err(EEXIST.because("the file has that attribute")),
                None if flags & XATTR_REPLACE != 0 || value.is_none() => return Err(MISSING),
                _ => {}
            }
            fs.will_change(inode);
            fs.set_xattr(inode.ino, name, value)?;
            inotify::report(entry, Mask::IN_ATTRIB);
            Ok(())
        })
    }

    /// The names that the caller may know of, each with its terminator.
    pub(super) fn attribute_names(&self, task: &Task) -> Result<Vec<u8>> {
        let inode = match self {
            Self::Entry(entry) if !matches!(entry.mount().medium, Medium::Proc | Medium::Terminals) => &entry.inode,
            _ => return Ok(Vec::new()),
        };
        let sees_trusted = task.can(Capability::SYS_ADMIN);
        inode.mount.query(|fs| {
            let mut list = Vec::new();
            fs.xattr_names(inode.ino, &mut |name| {
                if sees_trusted || !name.starts_with(b"trusted.") {
                    list.extend(name.iter().chain([&0]));
                }
                list.len() <= XATTR_SIZE_MAX
            })?;
            if list.len() > XATTR_SIZE_MAX { Err(E2BIG.because("the names take more than 64 KiB")) } else { Ok(list) }
        })
    }
}

//! Extended attributes. Only files in memory have them, so they are kept here and not by a file system.

use alloc::collections::BTreeMap;

use linux_raw_sys::general::{XATTR_CREATE, XATTR_REPLACE};
use occlum_fs::{Attr, Kind, SetAttr};

use super::inode::FileId;
use super::inotify::Mask;
use super::mount::Medium;
use super::permission::{Access, Identity, STICKY};
use super::walk::Target;
use super::{Entry, Inode};
use crate::account::Charge;
use crate::prelude::*;

pub(super) const MAX_NAME: usize = 255;
/// Of a value, and of a list of names.
pub(super) const MAX_SIZE: usize = 64 << 10;
/// About what an attribute takes beyond its name and value, if it is its file's first.
const OVERHEAD: usize = 768;

const UNSUPPORTED: Error = EOPNOTSUPP.because("only files in a tmpfs have extended attributes");
const MISSING: Error = ENODATA.because("the file has no such attribute");

pub(super) struct Value {
    pub bytes: Vec<u8>,
    /// To whoever set it.
    _charge: Charge,
}

type Attributes = BTreeMap<Vec<u8>, Arc<Value>>;

/// Each file's map changes only under its file system's lock.
static FILES: SpinLock<BTreeMap<FileId, Attributes>> = SpinLock::new(BTreeMap::new());

/// It does not sleep.
pub(super) fn file_deleted(inode: &Inode) {
    if inode.mount.medium == Medium::Memory {
        let _attributes = FILES.lock().remove(&inode.id());
    }
}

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
            Self::Entry(entry) if entry.mount().medium == Medium::Memory => Ok(entry),
            _ => check(who, &self.metadata()?.attr, name, wanted).and(Err(UNSUPPORTED)),
        }
    }

    pub(super) fn attribute(&self, task: &Task, name: &[u8]) -> Result<Arc<Value>> {
        let who = Identity::effective(task);
        let inode = &self.attribute_holder(&who, name, Access::R_OK)?.inode;
        check(&who, &inode.attr()?, name, Access::R_OK)?;
        FILES.lock().get(&inode.id()).and_then(|attributes| attributes.get(name)).cloned().ok_or(MISSING)
    }

    /// Sets an attribute, or without a value removes it.
    pub(super) fn set_attribute(&self, task: &Task, name: &[u8], value: Option<Vec<u8>>, flags: u32) -> Result<()> {
        let who = Identity::effective(task);
        let entry = self.attribute_holder(&who, name, Access::W_OK)?;
        entry.change(Mask::IN_ATTRIB, |attr| {
            check(&who, attr, name, Access::W_OK)?;
            let id = entry.inode.id();
            match FILES.lock().get(&id).is_some_and(|attributes| attributes.contains_key(name)) {
                true if flags & XATTR_CREATE != 0 => return Err(EEXIST.because("the file has that attribute")),
                false if flags & XATTR_REPLACE != 0 || value.is_none() => return Err(MISSING),
                _ => {}
            }
            let pay = |bytes: Vec<u8>| {
                task.charge(OVERHEAD + name.len() + bytes.len()).map(|_charge| Value { bytes, _charge })
            };
            let value = value.clone().map(pay).transpose().map_err(|error| ENOSPC.because(error.reason))?;
            let mut files = FILES.lock();
            let attributes = files.entry(id).or_default();
            match value {
                Some(value) => attributes.insert(name.to_vec(), Arc::new(value)),
                None => attributes.remove(name),
            };
            if attributes.is_empty() {
                files.remove(&id);
            }
            Ok(SetAttr::default())
        })
    }

    /// The names that the caller may know of, each with its terminator.
    pub(super) fn attribute_names(&self, task: &Task) -> Result<Vec<u8>> {
        let id = match self {
            Self::Entry(entry) if matches!(entry.mount().medium, Medium::Volume | Medium::Host) => {
                return Err(UNSUPPORTED);
            }
            Self::Entry(entry) => entry.inode.id(),
            Self::Anonymous(_) => return Ok(Vec::new()),
        };
        let (sees_trusted, mut list) = (task.can(Capability::SYS_ADMIN), Vec::new());
        for name in FILES.lock().get(&id).into_iter().flat_map(BTreeMap::keys) {
            if sees_trusted || !name.starts_with(b"trusted.") {
                list.extend(name.iter().chain([&0]));
            }
            if list.len() > MAX_SIZE {
                return Err(E2BIG.because("the names take more than 64 KiB"));
            }
        }
        Ok(list)
    }
}

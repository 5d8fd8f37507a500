//! Giving files names and taking them away. Each operation checks and acts under one hold of the file system's lock,
//! and refuses in Linux's order. One that would wait for the disk starts again, with its checks.

use core::sync::atomic::Ordering::Relaxed;

use occlum_fs::{Kind, NewNode};

use super::entry::{self, check_length};
use super::inotify::{self, Mask};
use super::mount::{Locked, Medium};
use super::permission::{Access, Identity};
use super::walk::{AtFlags, Walk, resolve};
use super::{DirFd, Entry, Inode};
use crate::prelude::*;

pub(super) const EXISTS: Error = EEXIST.because("the name exists");
pub(super) const MOUNT_POINT: Error = EBUSY.because("a file system is mounted there");
const IS_A_DIRECTORY: Error = EISDIR.because("is a directory");

/// Checks that `who` may add names to `dir` and remove them.
pub(super) fn check_editable(fs: &mut Locked, who: &Identity, dir: &Entry) -> Result<()> {
    fs.mount.check_writable()?;
    if matches!(fs.mount.medium, Medium::Terminals | Medium::Proc) {
        return Err(EPERM.because("only the LibOS changes this directory"));
    }
    if who.can(Capability::DAC_OVERRIDE) {
        return Ok(());
    }
    fs.check_writable(dir.inode.ino)?;
    who.check(&dir.inode.attr_in(fs)?, Access::W_OK | Access::X_OK)
}

/// Checks that `who` may take `file`'s name in `dir` away.
pub(super) fn check_removable(fs: &mut Locked, who: &Identity, dir: &Entry, file: &Entry) -> Result<()> {
    check_editable(fs, who, dir)?;
    if who.can(Capability::FOWNER) || !file.mount().is(fs.mount) {
        return Ok(());
    }
    who.check_sticky(&dir.inode.attr_in(fs)?, &file.inode.attr_in(fs)?)
}

/// Checks that `file` is a directory if, and only if, the operation is meant for one.
pub(super) fn check_kind(file: &Entry, expect_dir: bool) -> Result<()> {
    match expect_dir {
        true => file.check_directory(),
        false if file.inode.is_dir() => Err(IS_A_DIRECTORY),
        false => Ok(()),
    }
}

impl Walk<'_> {
    /// Checks that the last name can be given to a file of this kind, which passes `check`.
    fn check_addable(&self, fs: &mut Locked, kind: Kind, check: impl FnOnce(&mut Locked) -> Result<()>) -> Result<()> {
        if !self.has_ordinary_name() {
            return Err(EXISTS);
        }
        let allowed = |fs: &mut Locked| {
            check_length(self.name())?;
            if self.has_trailing_slash() && kind != Kind::Directory {
                return Err(ENOENT.because("only a directory's name can end with a slash"));
            }
            if fs.mount.medium == Medium::Proc || self.dir.is_removed() {
                return Err(ENOENT.because("the directory is in /proc, or has been removed"));
            }
            fs.mount.check_writable()?;
            check(fs)?;
            check_editable(fs, &self.who, &self.dir)?;
            match kind {
                Kind::Directory => {
                    self.task.process.account.afford(entry::SIZE).map_err(|error| ENOSPC.because(error.reason))
                }
                _ => Ok(()),
            }
        };
        allowed(fs).map_err(|error| self.unless_it_exists(fs, error))
    }

    /// `EEXIST` comes before every other refusal. If there is none, the file system finds that out, which saves a
    /// lookup.
    fn unless_it_exists(&self, fs: &mut Locked, refusal: Error) -> Error {
        if self.dir.child_in(fs, self.name()).is_ok() { EXISTS } else { refusal }
    }

    /// Creates a file under the last name.
    pub fn create(&self, node: NewNode) -> Result<Arc<Entry>> {
        self.dir.mount().change(|fs| self.create_in(fs, node))
    }

    fn create_in(&self, fs: &mut Locked, mut node: NewNode) -> Result<Arc<Entry>> {
        self.check_addable(fs, node.kind, |_| Ok(()))?;
        if matches!(node.kind, Kind::CharDevice | Kind::BlockDevice) && !self.who.can(Capability::MKNOD) {
            return Err(self.unless_it_exists(fs, EPERM.because("creating a device needs CAP_MKNOD")));
        }
        if !self.who.can(Capability::FSETID) {
            self.who.inherit_group(&self.dir.inode.attr_in(fs)?, &mut node);
        }
        self.dir.create_in(fs, self.name(), &node)
    }

    /// Gives `file` the last name too.
    pub fn link(&self, file: &Arc<Inode>) -> Result<()> {
        self.dir.mount().change(|fs| self.link_in(fs, file))
    }

    fn link_in(&self, fs: &mut Locked, file: &Arc<Inode>) -> Result<()> {
        self.check_addable(fs, Kind::Regular, |fs| match file.mount.is(fs.mount) {
            true => self.who.check_linkable(&file.attr_in(fs)?),
            false => Err(EXDEV.because("the two paths are on different mounts")),
        })?;
        if file.nameless.load(Relaxed) && !file.linkable.load(Relaxed) && !file.is_dir() {
            return Err(self.unless_it_exists(fs, ENOENT.because("the file has been removed")));
        }
        fs.will_change(file);
        fs.will_change(&self.dir.inode);
        fs.link(file.ino, self.dir.inode.ino, self.name())?;
        file.linkable.store(false, Relaxed);
        file.nameless.store(false, Relaxed);
        inotify::report_on_self(file, Mask::IN_ATTRIB);
        inotify::report_name(&self.dir.inode, self.name(), file.kind, Mask::IN_CREATE, 0);
        Ok(())
    }

    pub fn unlink(&self) -> Result<()> {
        if self.has_ordinary_name() { self.remove(false) } else { Err(IS_A_DIRECTORY) }
    }

    pub fn remove_directory(&self) -> Result<()> {
        match self.name() {
            b"" => Err(EBUSY.because("the root cannot be removed")),
            b"." => Err(EINVAL.because("`.` cannot be removed")),
            b".." => Err(ENOTEMPTY.because("`..` cannot be removed")),
            _ => self.remove(true),
        }
    }

    fn remove(&self, expect_dir: bool) -> Result<()> {
        self.dir.mount().check_writable()?;
        self.dir.mount().change(|fs| {
            let file = self.dir.child_in(fs, self.name())?;
            if self.has_trailing_slash() && !expect_dir {
                return file.check_directory().and(Err(IS_A_DIRECTORY));
            }
            check_removable(fs, &self.who, &self.dir, &file)?;
            check_kind(&file, expect_dir)?;
            if !file.mount().is(fs.mount) {
                return Err(MOUNT_POINT);
            }
            self.dir.remove_in(fs, self.name(), file)
        })
    }
}

/// These check no permissions.
impl Entry {
    pub(super) fn create_in(self: &Arc<Self>, fs: &mut Locked, name: &[u8], node: &NewNode) -> Result<Arc<Self>> {
        fs.will_change(&self.inode);
        let attr = fs.create(self.inode.ino, name, node)?;
        let inode = fs.inode(&attr)?;
        inotify::report_name(&self.inode, name, attr.kind, Mask::IN_CREATE, 0);
        Ok(self.adopt(fs, name, inode))
    }

    /// Removes `file`, which is `name` in this directory.
    pub(super) fn remove_in(self: &Arc<Self>, fs: &mut Locked, name: &[u8], file: Arc<Self>) -> Result<()> {
        let (dir, kind) = (self.inode.ino, file.kind());
        let remove = |fs: &mut Locked| if kind == Kind::Directory { fs.rmdir(dir, name) } else { fs.unlink(dir, name) };
        self.displace(fs, name, &file, remove)?;
        if kind != Kind::Directory {
            inotify::report_on_self(&file.inode, Mask::IN_ATTRIB);
        }
        drop(file);
        fs.release_abandoned();
        inotify::report_name(&self.inode, name, kind, Mask::IN_DELETE, 0);
        Ok(())
    }

    /// Runs `change`, by which `file` loses its `name` in this directory. The caller has one reference to `file`.
    pub(super) fn displace(
        self: &Arc<Self>,
        fs: &mut Locked,
        name: &[u8],
        file: &Arc<Self>,
        change: impl FnOnce(&mut Locked) -> occlum_fs::Result<()>,
    ) -> Result<()> {
        let was_last_name = file.inode.is_dir() || file.inode.attr_in(fs)?.nlink <= 1;
        // From here on, whoever looks for the name waits for the lock, so the file can gain no new user.
        fs.mount.names.remove(self, name);
        if Arc::strong_count(file) > 1 || Arc::strong_count(&file.inode) > 1 {
            file.inode.pin(fs);
        }
        fs.will_change(&self.inode);
        fs.will_change(&file.inode);
        if let Err(error) = change(fs) {
            file.move_to(fs, self, name);
            return Err(error.into());
        }
        file.mark_removed();
        file.inode.nameless.store(was_last_name, Relaxed);
        Ok(())
    }
}

/// Makes the file to which a Unix socket is bound.
pub fn create_socket_node(task: &Task, path: &[u8]) -> Result<Arc<Inode>> {
    let walk = Walk::new(task, DirFd::CWD, path)?;
    let entry = walk.create(walk.who.new_node(Kind::Socket, task.process.directories.apply_umask(0o777)))?;
    Ok(entry.inode.clone())
}

/// Finds the file of a Unix socket to which the caller may connect.
pub fn find_socket_node(task: &Task, path: &[u8]) -> Result<Arc<Inode>> {
    let inode = resolve(task, DirFd::CWD, path, AtFlags::empty())?.entry_or(ECONNREFUSED)?.inode.clone();
    Identity::effective(task).check(&inode.attr()?, Access::W_OK)?;
    if inode.kind == Kind::Socket { Ok(inode) } else { Err(ECONNREFUSED.because("the file is not a socket")) }
}

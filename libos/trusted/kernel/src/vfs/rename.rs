//! `rename`, with its refusals in Linux's order.

use occlum_fs::RenameMode;

use super::Entry;
use super::inotify;
use super::mount::Locked;
use super::names::{EXISTS, MOUNT_POINT, check_editable, check_kind, check_removable};
use super::permission::Access;
use super::walk::Walk;
use crate::prelude::*;

const INTO_ITSELF: Error = EINVAL.because("a directory cannot move into itself");

struct Rename<'a> {
    from: &'a Walk<'a>,
    to: &'a Walk<'a>,
    mode: RenameMode,
    source: Arc<Entry>,
    target: Option<Arc<Entry>>,
}

pub(super) fn rename(from: &Walk, to: &Walk, mode: RenameMode) -> Result<()> {
    let mount = from.dir.mount();
    if !mount.is(to.dir.mount()) {
        return Err(EXDEV.because("the two paths are on different mounts"));
    }
    if from.has_ordinary_name() && !to.has_ordinary_name() && mode == RenameMode::NoReplace {
        return Err(EXISTS);
    }
    if !from.has_ordinary_name() || !to.has_ordinary_name() {
        return Err(EBUSY.because("`/`, `.` and `..` cannot be renamed"));
    }
    mount.check_writable()?;

    mount.change(|fs| {
        let source = from.dir.child_in(fs, from.name())?;
        let target = match to.dir.child_in(fs, to.name()) {
            Ok(_) if mode == RenameMode::NoReplace => return Err(EXISTS),
            Err(error) if error.errno == ENOENT && mode != RenameMode::Exchange && !to.dir.is_removed() => None,
            found => Some(found?),
        };
        let rename = Rename { from, to, mode, source, target };
        rename.check_shape()?;
        rename.check_slashes()?;
        if rename.target.as_ref().is_some_and(|target| Arc::ptr_eq(&target.inode, &rename.source.inode)) {
            return Ok(());
        }
        rename.check_allowed(fs)?;
        rename.perform(fs)
    })
}

impl Rename<'_> {
    /// The file that goes the other way.
    fn swapped(&self) -> Option<&Arc<Entry>> {
        self.target.as_ref().filter(|_| self.mode == RenameMode::Exchange)
    }

    fn changes_directory(&self) -> bool {
        !Arc::ptr_eq(&self.from.dir, &self.to.dir)
    }

    /// The tree of entries is checked here whatever the file system says, since a cycle in it would never end.
    fn check_shape(&self) -> Result<()> {
        if !self.changes_directory() {
            return Ok(());
        }
        if self.source.inode.is_dir() && self.to.dir.is_within(&self.source) {
            return Err(INTO_ITSELF);
        }
        match &self.target {
            Some(target) if target.inode.is_dir() && self.from.dir.is_within(target) => Err(match self.mode {
                RenameMode::Exchange => INTO_ITSELF,
                _ => ENOTEMPTY.because("the new name is a directory above the old one"),
            }),
            _ => Ok(()),
        }
    }

    fn check_slashes(&self) -> Result<()> {
        if self.from.has_trailing_slash() {
            self.source.check_directory()?;
        }
        if self.to.has_trailing_slash() {
            self.swapped().unwrap_or(&self.source).check_directory()?;
        }
        Ok(())
    }

    fn check_allowed(&self, fs: &mut Locked) -> Result<()> {
        let who = &self.from.who;
        check_removable(fs, who, &self.from.dir, &self.source)?;
        match &self.target {
            Some(target) => {
                check_removable(fs, who, &self.to.dir, target)?;
                check_kind(target, self.swapped().unwrap_or(&self.source).inode.is_dir())?;
            }
            None => check_editable(fs, who, &self.to.dir)?,
        }
        if self.target.iter().chain([&self.source]).any(|file| !file.mount().is(fs.mount)) {
            return Err(MOUNT_POINT);
        }
        // A directory that gets a new parent has its `..` rewritten.
        for moved in self.swapped().into_iter().chain([&self.source]) {
            if moved.inode.is_dir() && self.changes_directory() {
                who.check(&moved.inode.attr_in(fs)?, Access::W_OK)?;
            }
        }
        Ok(())
    }

    fn perform(self, fs: &mut Locked) -> Result<()> {
        let Self { from, to, mode, source, target } = &self;
        for changed in self.swapped().into_iter().chain([source, &from.dir, &to.dir]) {
            fs.will_change(&changed.inode);
        }
        // While neither name is cached, a lookup waits for the lock and so cannot see half of the change.
        fs.mount.names.remove(&from.dir, from.name());
        let change = |fs: &mut Locked| fs.rename(from.dir.inode.ino, from.name(), to.dir.inode.ino, to.name(), *mode);
        let result = match target {
            Some(target) if *mode == RenameMode::Replace => to.dir.displace(fs, to.name(), target, change),
            _ => change(fs).map_err(Error::from),
        };
        if result.is_err() {
            source.move_to(fs, &from.dir, from.name());
            return result;
        }
        source.move_to(fs, &to.dir, to.name());
        let (old, new) = ((&*from.dir.inode, from.name()), (&*to.dir.inode, to.name()));
        let replaced = target.as_ref().filter(|_| *mode == RenameMode::Replace).map(|target| &*target.inode);
        inotify::report_move(old, new, &source.inode, replaced);
        if let Some(swapped) = self.swapped() {
            swapped.move_to(fs, &from.dir, from.name());
            inotify::report_move(new, old, &swapped.inode, None);
        }
        drop(self);
        fs.release_abandoned();
        Ok(())
    }
}

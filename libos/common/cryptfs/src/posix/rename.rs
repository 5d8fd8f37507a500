//! `rename`, with its refusals in Linux's order.

use super::names::{EXISTS, NOT_EMPTY, Victim, is_dot};
use super::{NOT_FOUND, Posix};
use crate::Errno::*;
use crate::store::{Inode, Need, Store};
use crate::{Error, Ino, ROOT, RenameMode, Result};

const INTO_ITSELF: Error = EINVAL.because("a directory cannot move into itself");

/// A name in a directory.
type Place<'a> = (Ino, &'a [u8]);

impl<S: Store> Posix<S> {
    pub(super) fn move_name(&mut self, from: Place, to: Place, mode: RenameMode) -> Result<()> {
        let mut old_parent = self.live_directory(from.0)?;
        let mut new_parent = self.live_directory(to.0)?;
        let (mut source, target) = self.rename_operands(from, to, mode)?;
        if target.is_some_and(|target| target.attr.ino == source.attr.ino) {
            return Ok(());
        }
        self.store.check_writable(source.attr.ino)?;
        let (mut swapped, victim) = match target {
            Some(target) if mode != RenameMode::Exchange => (None, Some(self.victim(target, source.attr.is_dir())?)),
            _ => (target, None),
        };
        for inode in swapped.iter_mut().chain([&mut source, &mut old_parent, &mut new_parent]) {
            self.make_writable(inode)?;
        }

        // Each subdirectory's `..` is a link to its parent.
        let leaving = i32::from(source.attr.is_dir()) - i32::from(swapped.is_some_and(|inode| inode.attr.is_dir()));
        let moved = if from.0 == to.0 { 0 } else { leaving };
        let replaced = i32::from(victim.as_ref().is_some_and(Victim::is_dir));
        old_parent.attr.nlink = old_parent.attr.nlink.saturating_add_signed(-moved);
        new_parent.attr.nlink = new_parent.attr.nlink.saturating_add_signed(moved - replaced);

        let now = self.clock.now();
        self.store.change(if target.is_some() { Need::Nothing } else { Need::Name }, |store| {
            store.set_entry(to.0, to.1, Some(source.link()))?;
            store.set_entry(from.0, from.1, swapped.as_ref().map(Inode::link))?;
            for (mut inode, parent) in [(source, to.0)].into_iter().chain(swapped.map(|inode| (inode, from.0))) {
                inode.parent = parent;
                inode.attr.ctime = now;
                store.put_inode(&inode)?;
            }
            if let Some(victim) = victim {
                victim.drop_name(store, now)?;
            }
            // When the two are one directory, the second copy is the right one.
            for mut parent in [old_parent, new_parent] {
                parent.touch(now);
                store.put_inode(&parent)?;
            }
            Ok(())
        })
    }

    /// The inodes at the two places, if the names and the shape of the tree allow the move.
    fn rename_operands(&mut self, from: Place, to: Place, mode: RenameMode) -> Result<(Inode, Option<Inode>)> {
        if !is_dot(from.1) && is_dot(to.1) && mode == RenameMode::NoReplace {
            return Err(EXISTS);
        }
        if is_dot(from.1) || is_dot(to.1) {
            return Err(EBUSY.because("cannot rename `.` or `..`"));
        }
        self.store.check_writable(from.0)?;
        self.store.check_writable(to.0)?;
        let source = self.child(from.0, from.1)?.ok_or(NOT_FOUND)?;
        let target = self.child(to.0, to.1)?;
        match (mode, &target) {
            (RenameMode::NoReplace, Some(_)) => return Err(EXISTS),
            (RenameMode::Exchange, None) => return Err(NOT_FOUND),
            _ => {}
        }
        if self.contains(&source, to.0)? {
            return Err(INTO_ITSELF);
        }
        if let Some(target) = &target
            && self.contains(target, from.0)?
        {
            return Err(if mode == RenameMode::Exchange { INTO_ITSELF } else { NOT_EMPTY });
        }
        Ok((source, target))
    }

    /// Whether `dir` is `ancestor`, or lies below it.
    fn contains(&mut self, ancestor: &Inode, mut dir: Ino) -> Result<bool> {
        // A forged volume could have a loop of parents. The walk meets one of these landmarks again if so.
        let (mut steps, mut landmark) = (0_u64, ROOT);
        while ancestor.attr.is_dir() && dir != ROOT {
            if dir == ancestor.attr.ino {
                return Ok(true);
            }
            steps += 1;
            if steps.is_power_of_two() {
                landmark = dir;
            }
            dir = self.inode(dir)?.parent;
            if dir == landmark {
                return Err(EIO.because("a directory lies inside itself"));
            }
        }
        Ok(false)
    }
}

//! Commits, in steps between which the volume can be read. `docs/internals/storage.md` argues the protocol.
//!
//! It cannot be changed between them. The log holds the changes over one root, and from the start of a commit to its
//! end a crash may leave either of two.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::blocks::Blocks;
use super::crypto::Pointer;
use super::space::Map;
use super::{Disk, Role, Root, RootBlock, State};
use crate::Errno::{EBUSY, EINVAL, EIO};
use crate::{Error, Obstacle, Result, Syncs, Wait};

const SYNC_FAILED: Error = EIO.because("the host failed to store a commit: the volume is read-only until reopened");

pub struct Commit {
    root: Root,
    block: RootBlock,
    /// None if the root lists its changes instead.
    map: Option<Map>,
    /// None while the blocks are being written. The wait for the root then fills it in.
    has_readers: Option<Arc<AtomicBool>>,
}

impl Disk {
    pub(super) fn commit(&mut self) -> Result<()> {
        let mut next = self.start_commit()?;
        while let Some(wait) = next {
            next = self.continue_commit(wait())?;
        }
        Ok(())
    }

    /// Leaves the commit to the caller, if that avoids waits.
    pub(super) fn commit_before_change(&mut self) -> Result<()> {
        if self.changed && self.blocks().avoids_waits { self.blocks().give_up(Obstacle::Commit) } else { self.commit() }
    }

    pub(super) fn check_no_commit(&self) -> Result<()> {
        if self.commit.is_none() { Ok(()) } else { Err(EBUSY.because("a commit is under way")) }
    }

    pub(super) fn start_commit(&mut self) -> Result<Option<Wait>> {
        self.check_no_commit()?;
        if let State::Failed(error) = self.state {
            return Err(error);
        }
        if !self.changed {
            return Ok(None);
        }
        // A failure up to the first sync loses nothing: what was not written is still dirty.
        self.write_dirty_pages()?;
        let tree = self.tree.write_back()?;
        let (generation, size) = (self.root.generation + 1, self.blocks().space.size());
        let mut root = Root { generation, size, tree, ..self.root.clone() };
        let changes = self.blocks().space.changes().map(|changes| changes.iter().copied().collect::<Vec<_>>());
        let lists = changes.and_then(|changes| Some((self.list_new_blocks(&root, changes.len())?, changes)));
        let map = lists.is_none().then(|| self.blocks().write_map()).transpose()?;
        map.iter().for_each(|map| root.map.clone_from(&map.indexes));
        (root.new_blocks, root.map_changes) =
            lists.unwrap_or_else(|| (self.list_new_blocks(&root, 0).unwrap_or_default(), Vec::new()));
        let wait = self.blocks().start_flush()?;
        let block = root.encode(&mut self.blocks().keys);
        self.commit = Some(Box::new(Commit { root, block, map, has_readers: None }));
        Ok(Some(wait))
    }

    /// The list with which a commit needs only one sync, if it can have one. An opener may then have to take the last
    /// root instead, so the file must have the length that it had at that one.
    fn list_new_blocks(&self, root: &Root, map_changes: usize) -> Option<Vec<Pointer>> {
        let Blocks { written, space, .. } = &self.tree.pager.blocks;
        let mut list = written.clone().filter(|_| self.root.role == Role::Volume && self.root.size == space.size())?;
        list.retain(|pointer| space.is_used(pointer.address));
        root.has_room_for(list.len(), map_changes).then_some(list)
    }

    /// Takes the next step. A failure ends the commit.
    pub(super) fn continue_commit(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        let mut commit = self.commit.take().ok_or(EINVAL.because("no commit is under way"))?;
        self.fail_unless(waited)?;
        if let Some(has_readers) = commit.has_readers.take() {
            self.end_commit(*commit, has_readers.load(Relaxed));
            return Ok(None);
        }
        self.blocks().flush()?;
        let root = commit.block.0[..].try_into().expect("it is one block");
        let syncs = if commit.root.new_blocks.is_empty() { Syncs::Around } else { Syncs::Between };
        let stored = self.blocks().device.start_root(commit.root.home().first, root, syncs);
        let has_readers = commit.has_readers.insert(Arc::default()).clone();
        self.commit = Some(commit);
        Ok(Some(Box::new(move || stored().map(|answer| has_readers.store(answer, Relaxed)))))
    }

    fn end_commit(&mut self, Commit { root, block, map, .. }: Commit, has_readers: bool) {
        self.blocks().space.commit(map, has_readers);
        self.blocks().written = Some(Vec::new());
        self.has_unsynced_copy = !root.new_blocks.is_empty();
        self.log.note_commit();
        self.blocks().keys.reseed();
        (self.root, self.digest, self.changed) = (root, block.digest(), false);
    }

    /// Syncs the root that the volume was opened at: its writer may have been killed before doing so.
    pub(super) fn sync_opened_root(&mut self) -> Result<()> {
        if let State::Opened { synced, .. } = &mut self.state
            && self.root.generation > 0
            && !core::mem::replace(synced, true)
        {
            return self.sync_device();
        }
        Ok(())
    }

    /// Commits with a whole map, so that older releases can open the volume.
    pub(super) fn commit_map(&mut self) -> Result<()> {
        self.changed |= matches!(self.state, State::Writing) && !self.root.map_changes.is_empty();
        self.blocks().space.forget_changes();
        self.commit()
    }

    /// Makes the last root's second copy durable too.
    pub(super) fn sync_second_copy(&mut self) -> Result<()> {
        if core::mem::take(&mut self.has_unsynced_copy) { self.sync_device() } else { Ok(()) }
    }

    /// After a failed sync the host may have dropped any write, and a second try would not bring it back.
    pub(super) fn sync_device(&mut self) -> Result<()> {
        let synced = self.blocks().device.sync();
        self.fail_unless(synced)
    }

    fn fail_unless(&mut self, result: Result<()>) -> Result<()> {
        result.inspect_err(|_| self.state = State::Failed(SYNC_FAILED))
    }
}

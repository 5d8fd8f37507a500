//! Commits, in steps between which the volume can be read. `docs/internals/storage.md` argues the protocol.
//!
//! It cannot be changed between them. The log holds the changes over one root, and from the start of a commit to its
//! end a crash may leave either of two.

use alloc::boxed::Box;

use super::space::Map;
use super::{Disk, Root, RootBlock, State};
use crate::Errno::{EBUSY, EINVAL, EIO};
use crate::{Error, Obstacle, Result, Wait};

const SYNC_FAILED: Error = EIO.because("the host failed to store a commit: the volume is read-only until reopened");

/// What a commit is waiting for.
#[derive(Clone, Copy)]
enum Phase {
    WritingBlocks,
    SyncingBlocks,
    WritingRoot,
    SyncingRoot,
}

pub struct Commit {
    phase: Phase,
    root: Root,
    block: RootBlock,
    map: Map,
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
        let map = self.blocks().write_map()?;
        let wait = self.blocks().start_flush()?;

        let (generation, size) = (self.root.generation + 1, self.blocks().space.size());
        let root = Root { generation, size, tree, map: map.indexes.clone(), ..self.root.clone() };
        let block = root.encode(&mut self.blocks().keys);
        self.commit = Some(Box::new(Commit { phase: Phase::WritingBlocks, root, block, map }));
        Ok(Some(wait))
    }

    /// Takes the next step. A failure ends the commit.
    pub(super) fn continue_commit(&mut self, waited: Result<()>) -> Result<Option<Wait>> {
        let mut commit = self.commit.take().ok_or(EINVAL.because("no commit is under way"))?;
        self.fail_unless(waited)?;
        let (phase, wait) = match commit.phase {
            Phase::WritingBlocks => {
                self.blocks().flush()?;
                (Phase::SyncingBlocks, self.blocks().device.start_sync())
            }
            Phase::SyncingBlocks => {
                (Phase::WritingRoot, self.blocks().start_root(commit.root.home().first, &commit.block.0))
            }
            Phase::WritingRoot => {
                let written = self.blocks().finish_root();
                self.fail_unless(written)?;
                (Phase::SyncingRoot, self.blocks().device.start_sync())
            }
            Phase::SyncingRoot => {
                self.end_commit(*commit);
                return Ok(None);
            }
        };
        commit.phase = phase;
        self.commit = Some(commit);
        Ok(Some(wait))
    }

    fn end_commit(&mut self, Commit { root, block, map, .. }: Commit) {
        // A reader that comes after this question finds the new root.
        let has_readers = self.blocks().device.has_readers();
        self.blocks().space.commit(map, has_readers);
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

    /// After a failed sync the host may have dropped any write, and a second try would not bring it back.
    pub(super) fn sync_device(&mut self) -> Result<()> {
        let synced = self.blocks().device.sync();
        self.fail_unless(synced)
    }

    fn fail_unless(&mut self, result: Result<()>) -> Result<()> {
        result.inspect_err(|_| self.state = State::Failed(SYNC_FAILED))
    }
}

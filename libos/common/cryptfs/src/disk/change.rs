//! What comes before and after each change: space, and failure.
//!
//! Before each change the file has free, reserved blocks for all that is dirty and for the change itself. So a full
//! disk refuses the change, and never the commit of changes that were accepted.

use core::ops::Range;

use super::cache::SPILL;
use super::crypto::TAMPERED;
use super::items::{ORPHAN_KEYS, inode_keys};
use super::slots::{Keys, Slots};
use super::space::{MAX_BLOCKS, WORD_BLOCKS};
use super::tree::ItemKey;
use super::{Disk, State};
use crate::Errno::{EIO, ENOSPC, EROFS};
use crate::store::{BLOCK, Need, Store, pieces};
use crate::{BLOCK_SIZE, Error, Ino, Result, Run, Seek, StatFs};

/// The most nodes that one change dirties: a rename's eight items, each with a split at all of six levels.
const CHANGE_BLOCKS: u64 = 96;
/// Kept back from changes that add something, so that removing files from a full volume works.
const REMOVAL_BLOCKS: u64 = 64;
/// The file grows by an eighth of its size, within these bounds.
const MIN_GROWTH: u64 = 256;
const MAX_GROWTH: u64 = 16384;
/// A commit that frees fewer blocks than this, or than a quarter of the file, is not worth its syncs.
const WORTH_A_COMMIT: u64 = 2048;

const CHANGE_FAILED: Error = EIO.because("a change met a damaged block: the volume is read-only until reopened");

impl Disk {
    pub(super) fn check_state(&self) -> Result<()> {
        match self.state {
            State::ReadOnly => Err(EROFS.because("the image is read-only")),
            State::Failed(error) => Err(error),
            State::Opened { .. } | State::Writing => Ok(()),
        }
    }

    pub(super) fn begin_change(&mut self, need: Need) -> Result<()> {
        self.check_no_commit()?;
        self.start_writing()?;
        if need == Need::Name && self.blocks().avoids_waits {
            self.tree.preload(inode_keys(self.root.next_ino))?;
        }
        let data_blocks = match need {
            Need::Data { offset, len, .. } => pieces(offset, len).count(),
            // Its leaves may be only half full.
            Need::Xattr(len) => 2 * len / BLOCK as usize,
            Need::Nothing | Need::Name => 0,
        };
        // The next commit gives back what an overwrite takes, so it may borrow the blocks kept for removals.
        let is_short = self.shortfall(CHANGE_BLOCKS + REMOVAL_BLOCKS + data_blocks as u64) > 0;
        let need = if is_short && self.only_overwrites(need)? { Need::Nothing } else { need };
        self.make_ready(need, data_blocks as u64)?;
        self.begin_record(data_blocks)?;
        self.edits_at_begin = self.tree.pager.edits;
        self.avoid_waits(false);
        Ok(())
    }

    fn only_overwrites(&mut self, need: Need) -> Result<bool> {
        let Need::Data { ino, offset, len } = need else { return Ok(false) };
        let blocks = offset / BLOCK..(offset + len as u64).div_ceil(BLOCK);
        Ok(self.find_data_block(ino, blocks, Seek::Hole)?.is_none())
    }

    /// Makes room in memory and on the device for a change to this many blocks of data.
    pub(super) fn make_ready(&mut self, need: Need, data_blocks: u64) -> Result<()> {
        let spilled = if self.cache.has_too_many_dirty() { SPILL } else { 0 };
        self.blocks().expect_room(spilled + data_blocks as usize)?;
        if spilled > 0 {
            self.cache.note_spill();
            self.write_first_dirty_pages(spilled)?;
        }
        if self.tree.pager.dirty > self.tree.pager.limit / 2 {
            self.write_dirty_pages()?;
            self.tree.write_back()?;
        }
        let kept_back = if need == Need::Nothing { 0 } else { REMOVAL_BLOCKS };
        self.make_space(CHANGE_BLOCKS + kept_back + data_blocks)?;
        self.blocks().make_room(data_blocks as usize)
    }

    pub(super) fn end_change(&mut self, succeeded: bool) -> Result<()> {
        if succeeded {
            self.changed = true;
            return self.end_record();
        }
        if self.tree.pager.edits != self.edits_at_begin {
            self.state = State::Failed(CHANGE_FAILED);
        }
        Ok(())
    }

    /// This waits for the first change, so that a run which only reads never writes.
    fn start_writing(&mut self) -> Result<()> {
        if let State::Opened { .. } = self.state {
            self.avoid_waits(false);
            self.secure_root()?;
            self.remove_orphans()?;
        }
        self.check_state()
    }

    /// Makes the root durable in both homes before any block is reused.
    pub(super) fn secure_root(&mut self) -> Result<()> {
        let State::Opened { root, missing, unfinished, .. } = &self.state else { return Ok(()) };
        let device = self.tree.pager.blocks.device.as_mut();
        if !self.root.new_blocks.is_empty() {
            // A second copy says that these are durable. If its writer's sync failed, no other would write them again.
            let is_whole = self.root.has_new_blocks(device, |device, address, block| device.write(address, block))?;
            is_whole.then_some(()).ok_or(TAMPERED)?;
            device.sync()?;
        }
        for home in missing {
            device.write(*home, &root.0)?;
        }
        // It would pass for finished once a later commit has touched its second home.
        if let Some(home) = unfinished {
            device.write(*home, &[0; BLOCK_SIZE])?;
        }
        let digest = root.digest();
        self.sync_device()?;
        (self.digest, self.state) = (digest, State::Writing);
        if self.blocks().device.has_readers() {
            self.blocks().space.hold_all();
        }
        Ok(())
    }

    /// Removes what a crash left open.
    pub(super) fn remove_orphans(&mut self) -> Result<()> {
        // An orphan that cannot be removed now only wastes space until the next time.
        let mut keys = ORPHAN_KEYS;
        while let Ok(Some(key)) = self.first_key(&keys)
            && self.change(Need::Nothing, |disk| disk.remove_orphan(key as Ino)).is_ok()
        {
            keys.start = key + 1;
        }
        self.check_state()
    }

    fn first_key(&mut self, keys: &Range<ItemKey>) -> Result<Option<ItemKey>> {
        let mut first = None;
        self.tree.scan(keys.clone(), &mut |_, key, _| {
            first = Some(key).filter(|key| keys.contains(key));
            Ok(false)
        })?;
        Ok(first)
    }

    /// By how many blocks the free ones fall short of the dirty ones and `wanted` more.
    fn shortfall(&self, wanted: u64) -> u64 {
        let dirty = (self.cache.dirty.len() + self.tree.pager.dirty) as u64;
        (dirty + wanted).saturating_sub(self.tree.pager.blocks.space.free)
    }

    fn make_space(&mut self, wanted: u64) -> Result<()> {
        if self.shortfall(wanted) == 0 {
            return Ok(());
        }
        let size = self.blocks().space.size();
        let pinned = if self.defers_commits { 0 } else { self.blocks().space.pinned };
        if pinned >= WORTH_A_COMMIT.max(size / 4) {
            self.commit_for_space()?;
        }
        let step = (size / 8).clamp(MIN_GROWTH, MAX_GROWTH);
        let result = self.grow(wanted, step).or_else(|_| self.grow(wanted, 0));
        if result.is_err() && pinned > 0 {
            self.commit_for_space()?;
            return self.grow(wanted, 0);
        }
        result
    }

    fn commit_for_space(&mut self) -> Result<()> {
        // Only a commit frees the blocks that were held for a reader who has left.
        self.changed |= self.blocks().space.is_held && !self.blocks().device.has_readers();
        self.commit_before_change()
    }

    /// Covers any shortfall by growing the file, by at least `step` blocks.
    fn grow(&mut self, wanted: u64, step: u64) -> Result<()> {
        while let shortfall @ 1.. = self.shortfall(wanted) {
            let size = self.blocks().space.size();
            self.grow_to(size + shortfall.max(step))?;
        }
        Ok(())
    }

    /// Makes the file hold at least this many blocks.
    pub(super) fn grow_to(&mut self, size: u64) -> Result<()> {
        if size > MAX_BLOCKS {
            return Err(ENOSPC.because("the volume has reached its limit of 1 TiB"));
        }
        let blocks = self.blocks();
        let (first, end) = (blocks.space.size(), size.next_multiple_of(WORD_BLOCKS));
        if first < end {
            blocks.device.reserve(Run { first, count: (end - first) as u32 })?;
            blocks.space.grow(end);
        }
        Ok(())
    }

    /// Replaces the root key, unless exactly these keys wrap it already.
    pub fn rewrap(&mut self, keys: &mut Keys) -> Result<()> {
        if self.root.slots.are_for(keys) {
            return Ok(());
        }
        self.start_writing()?;
        self.make_space(0)?;
        let key = self.blocks().keys.secret("root key", &[]);
        self.root.slots = Slots::new(keys, &key, &mut self.blocks().keys)?;
        self.root.key = key;
        // The second commit overwrites the last root that the old keys open. Neither lists its blocks, since an
        // opener learns from the newest root which keys it needs.
        for _ in 0..2 {
            (self.changed, self.blocks().written) = (true, None);
            self.commit()?;
        }
        Ok(())
    }

    pub(super) fn usage(&mut self) -> Result<StatFs> {
        let files = self.root.files;
        if matches!(self.state, State::ReadOnly) {
            return Ok(StatFs { blocks: self.root.size, free_blocks: 0, files, free_files: 0, read_only: true });
        }
        let dirty = (self.cache.dirty.len() + self.tree.pager.dirty) as u64;
        let Self { tree, state, .. } = self;
        let blocks = &mut tree.pager.blocks;
        let growth = blocks.device.available()?.min(MAX_BLOCKS - blocks.space.size());
        let unused = growth + blocks.space.free + blocks.space.pinned;
        let free_blocks = unused.saturating_sub(dirty + CHANGE_BLOCKS + REMOVAL_BLOCKS);
        Ok(StatFs {
            blocks: blocks.space.size() + growth,
            free_blocks,
            files: files.saturating_add(free_blocks),
            free_files: free_blocks,
            read_only: matches!(state, State::Failed(_)),
        })
    }
}

//! Gives the space of a volume that is mostly unused back to the host: moves the blocks at the end of its file to free
//! places further down, and cuts the end off.
//!
//! A move changes nothing that a program sees, so it is not logged.

use alloc::{vec, vec::Vec};

use super::items::pointer_in;
use super::tree::ItemKey;
use super::{Disk, State};
use crate::store::Need;
use crate::{BLOCK_SIZE, Result};

/// The room that is left for changes, apart from an eighth of what is in use.
const SPARE_BLOCKS: u64 = 256;
/// A volume shrinks only by this much or more, and by half or more.
const MIN_GAIN: u64 = 1024;
/// How many blocks one step reads, about.
const STEP_BLOCKS: usize = 4096;
/// Closing takes at most this many steps. Later runs do the rest.
const CLOSING_STEPS: usize = 16;
const BLOCKS_PER_LEAF: u64 = 71;

#[derive(Clone, Copy)]
pub enum Shrinking {
    /// The items before this key have been moved.
    From(ItemKey),
    /// A block could not be moved.
    Stuck,
}

impl Disk {
    /// Commits and takes a step. Returns whether there are more to take.
    pub(super) fn commit_and_shrink(&mut self) -> Result<bool> {
        self.commit()?;
        let Shrinking::From(from) = self.shrinking else { return Ok(false) };
        if !matches!(self.state, State::Writing) {
            return Ok(false);
        }
        self.shrinking = Shrinking::From(0);
        if let Some(target) = self.shrink_target()
            && !self.blocks().device.has_readers()
        {
            // All that the volume holds is committed, so a failure here is no loss.
            self.shrinking = self.move_below(target, from).map_or(Shrinking::Stuck, Shrinking::From);
            self.commit()?;
            self.cut_to(target)?;
        }
        // A process that was killed, or a command that failed, may also have left the file longer than the volume.
        let (size, device) = (self.root.size, &mut self.tree.pager.blocks.device);
        if size > 0 && device.blocks()? > size && !device.has_readers() {
            device.truncate(size)?;
        }
        Ok(matches!(self.shrinking, Shrinking::From(1..)))
    }

    pub(super) fn commit_and_close(&mut self) -> Result<()> {
        self.commit_map()?;
        for _ in 0..CLOSING_STEPS {
            if !self.commit_and_shrink()? {
                break;
            }
        }
        self.commit_map()?;
        if matches!(self.state, State::Writing) {
            self.sync_second_copy()?;
            self.remove_log();
        }
        Ok(())
    }

    /// The size to shrink to, if that is worth it.
    fn shrink_target(&mut self) -> Option<u64> {
        let space = &self.blocks().space;
        let target = space.in_use() + space.in_use() / 8 + SPARE_BLOCKS;
        (space.size() >= target + target.max(MIN_GAIN)).then_some(target)
    }

    /// Drops the unused blocks beyond `target` from the volume, though not yet from its file.
    pub(super) fn cut_to(&mut self, target: u64) -> Result<()> {
        self.changed |= self.blocks().space.cut(target);
        self.commit()
    }

    /// Moves what lies at `limit` or beyond, for the items from `from` on. Returns where to go on, or 0 at the end.
    fn move_below(&mut self, limit: u64, mut from: ItemKey) -> Result<ItemKey> {
        if self.blocks().space.end_of_use() <= limit {
            return Ok(0);
        }
        self.blocks().space.rewind();
        let (mut contents, mut work) = (vec![0; BLOCK_SIZE], 0);
        while work < STEP_BLOCKS {
            self.make_ready(Need::Nothing, BLOCKS_PER_LEAF)?;
            self.changed = true;
            let end = self.tree.vacate_path(from, limit)?;
            let mut moving = Vec::new();
            self.tree.scan(from..end, &mut |_, key, value| {
                moving.extend(pointer_in(key, value)?.filter(|(_, pointer)| pointer.address >= limit));
                Ok(true)
            })?;
            self.blocks().prefetch(moving.iter().map(|(_, pointer)| *pointer));
            work += 1 + moving.len();
            for (key, pointer) in moving {
                self.blocks().read(&pointer, &mut contents)?;
                self.store_block(key, (!pointer.is_unwritten()).then_some(&contents))?;
            }
            if end == ItemKey::MAX {
                return Ok(0);
            }
            from = end;
        }
        Ok(from)
    }
}

//! Does again what a killed process had logged.
//!
//! After a power cut the log and the volume each hold any part of what was written to them. So the log ends before
//! the first record that is not authentic, or that points to a block which is not.

use alloc::{boxed::Box, vec::Vec};

use super::format::{Cursor, Records};
use super::step::Step;
use crate::Errno::EIO;
use crate::disk::cache::PageKey;
use crate::disk::codec::MALFORMED;
use crate::disk::crypto::{Pointer, TAMPERED};
use crate::disk::items::decode_inode;
use crate::disk::{Disk, State};
use crate::store::{BLOCK, Need, Store};
use crate::{BLOCK_SIZE, Block, Error, LogFile, Result};

const DAMAGED: Error = EIO.because(
    "the changes in its log meet a damaged block: save what is left with `occlum fs export`, or give them up by \
     removing run/volume.log",
);

/// The address and the contents of a block that only the log's buffers have.
type Unwritten = (u64, Box<Block>);

fn pointers<'a>(steps: &'a [Step]) -> impl Iterator<Item = (Pointer, u16)> + 'a {
    steps
        .iter()
        .filter_map(|step| if let Step::Block { pointer, slot, .. } = step { Some((*pointer, *slot)) } else { None })
}

impl Disk {
    fn log_file(&mut self) -> &mut dyn LogFile {
        self.blocks().device.log().expect("a log was found")
    }

    /// The log of the last commit, if it holds any change.
    pub(in crate::disk) fn find_log(&mut self) -> Result<Option<Cursor>> {
        let Some(file) = self.tree.pager.blocks.device.log() else { return Ok(None) };
        let Some(start) = Cursor::find(file, &self.root.key, &self.digest)? else { return Ok(None) };
        Ok(Records::from(start.clone()).next(file)?.map(|_| start))
    }

    /// Applies the log and commits. Until then nothing is written that the log or the last commit needs, so a replay
    /// that is cut short can be done again.
    pub(in crate::disk) fn recover(&mut self, start: Cursor) -> Result<()> {
        self.secure_root()?;
        let count = self.claim_logged_blocks(start.clone())?;
        self.replay(start, count).map_err(|error| if error == TAMPERED { DAMAGED } else { error })?;
        self.remove_orphans()?;
        self.changed = true;
        self.commit_map()?;
        self.remove_log();
        Ok(())
    }

    /// Keeps the allocator off the blocks that the log points to, and returns the number of records.
    fn claim_logged_blocks(&mut self, start: Cursor) -> Result<usize> {
        let (mut records, mut count) = (Records::from(start), 0);
        while let Some(record) = records.next(self.log_file())? {
            for (pointer, _) in pointers(&Step::decode_all(record)?) {
                self.grow_to(pointer.address.saturating_add(1))?;
                self.blocks().space.keep(pointer.address);
            }
            count += 1;
        }
        Ok(count)
    }

    /// Applies at most `count` records. A read-only volume keeps the changes in memory.
    pub(in crate::disk) fn replay(&mut self, start: Cursor, count: usize) -> Result<()> {
        let mut records = Records::from(start);
        for _ in 0..count {
            let Some(record) = records.next(self.log_file())? else { break };
            let steps = Step::decode_all(record)?;
            let Some(unwritten) = self.check_blocks(&steps)? else { break };
            if !matches!(self.state, State::ReadOnly) {
                let pages = unwritten.len() + steps.iter().filter(|step| matches!(step, Step::Write { .. })).count();
                self.make_ready(Need::Nothing, pages as u64)?;
            }
            for step in steps {
                self.apply(step, &unwritten).or_else(|error| self.skip(error))?;
            }
        }
        Ok(())
    }

    /// Returns the blocks that the volume lacks, or `None` if one is nowhere.
    fn check_blocks(&mut self, steps: &[Step]) -> Result<Option<Vec<Unwritten>>> {
        self.blocks().prefetch(pointers(steps).map(|(pointer, _)| pointer));
        let (mut block, mut unwritten) = (Box::new([0; BLOCK_SIZE]), Vec::new());
        for (pointer, slot) in pointers(steps) {
            match self.blocks().read(&pointer, &mut block[..]) {
                Ok(()) => continue,
                // The host may fail only for a moment, and the commit that follows would drop the rest for good.
                Err(error) if error != TAMPERED && !matches!(self.state, State::ReadOnly) => return Err(error),
                Err(_) => self.log_file().read(u64::from(slot) * BLOCK, &mut block[..])?,
            }
            if pointer.open(self.blocks().device.cipher(), &mut block).is_err() {
                return Ok(None);
            }
            unwritten.push((pointer.address, block.clone()));
        }
        Ok(Some(unwritten))
    }

    fn apply(&mut self, step: Step, unwritten: &[Unwritten]) -> Result<()> {
        match step {
            Step::AddInode(ino, value) => {
                self.set_next_ino(ino);
                self.add_inode(&mut decode_inode(ino, value)?)
            }
            Step::PutInode(ino, value) => self.put_inode(&decode_inode(ino, value)?),
            Step::RemoveInode(ino) => self.remove_inode(ino),
            Step::PutItem(key, value) => self.set_item(key, Some(value)),
            Step::RemoveItem(key) => self.set_item(key, None),
            Step::Write { ino, block, start, bytes } => self.write_page((ino, block), start, bytes).map(drop),
            Step::Block { ino, block, pointer, .. } => {
                match unwritten.iter().find(|(address, _)| *address == pointer.address) {
                    Some((_, contents)) => self.write_page((ino, block), 0, &contents[..]).map(drop),
                    None => self.adopt((ino, block), &pointer),
                }
            }
            Step::Discard(ino, blocks) => self.discard(ino, blocks).map(drop),
        }
    }

    fn adopt(&mut self, key: PageKey, pointer: &Pointer) -> Result<()> {
        if !matches!(self.state, State::ReadOnly) && !self.blocks().space.take(pointer.address) {
            return Err(MALFORMED);
        }
        self.cache.discard(key.0, key.1..key.1 + 1);
        self.set_pointer(key, pointer).map(drop)
    }
}

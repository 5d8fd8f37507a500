//! The intent log, by which a change survives the death of its process without waiting for a commit.
//!
//! A change is appended as one record before it counts as finished. The log always holds every change since the last
//! commit, so whenever it cannot take one, the volume commits instead. Whole blocks are logged by their pointers, and
//! are therefore not reused until the next commit.

mod format;
mod replay;
mod step;

use alloc::{vec, vec::Vec};

use self::format::Cursor;
pub(super) use self::format::PREFIX;
#[cfg(any(test, feature = "fuzzing"))]
pub(super) use self::format::Records;
pub use self::step::Step;
use super::Disk;
use super::cache::PageKey;
use super::crypto::Pointer;
use crate::store::BLOCK;
use crate::{BLOCK_SIZE, BlockDevice, LOG_SIZE, Result};

/// The file grows by this much at a time.
const GROWTH: u64 = 1 << 20;
/// Bounds what a change logs for each block of data, and for all else.
const BYTES_PER_BLOCK: usize = BLOCK_SIZE + 64;
const OTHER_BYTES: usize = 4 * BYTES_PER_BLOCK;
/// A change that can give up finds the log full this much earlier, so that those which cannot seldom do.
const HEADROOM: usize = 64 * BYTES_PER_BLOCK;

pub struct Log {
    pub is_on: bool,
    /// Where the next record goes. Without it, the file holds nothing that follows the last commit.
    cursor: Option<Cursor>,
    /// How many bytes of the file may be written.
    reserved: u64,
    /// The change under way.
    record: Vec<u8>,
    /// Whether that refers to blocks which the device may not have yet.
    has_blocks: bool,
}

impl Log {
    pub fn off() -> Self {
        Self { is_on: false, cursor: None, reserved: 0, record: vec![0; PREFIX], has_blocks: false }
    }

    #[inline(always)]
    pub fn note(&mut self, step: Step) {
        if self.is_on {
            step.encode(&mut self.record);
        }
    }

    pub fn note_commit(&mut self) {
        self.cursor = None;
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.cursor.as_ref().is_some_and(|cursor| cursor.offset + bytes as u64 <= self.reserved)
    }

    /// Says whether the file has room for this many bytes at `offset`.
    fn reserve(&mut self, device: &mut dyn BlockDevice, offset: u64, bytes: usize) -> bool {
        let wanted = (offset + bytes as u64).next_multiple_of(GROWTH);
        // The last of the host's disk is left to the volume.
        if (self.reserved + 1..=LOG_SIZE).contains(&wanted)
            && device.available().is_ok_and(|blocks| blocks >= 2 * wanted / BLOCK)
            && device.log().is_some_and(|file| file.reserve(wanted).is_ok())
        {
            self.reserved = wanted;
        }
        wanted <= self.reserved
    }
}

impl Disk {
    /// Logs a whole block of a file, which was just allocated.
    pub(super) fn log_block(&mut self, (ino, block): PageKey, pointer: Pointer) {
        if self.log.is_on {
            let slot = self.blocks().outgoing_slot(pointer.address).unwrap_or(0);
            self.blocks().space.keep(pointer.address);
            self.log.note(Step::Block { ino, block, pointer, slot });
            self.log.has_blocks = true;
        }
    }

    /// Readies the log for a change to this many blocks of data, if the host has room for it.
    #[inline]
    pub(super) fn begin_record(&mut self, data_blocks: usize) -> Result<()> {
        self.log.record.truncate(PREFIX);
        self.log.has_blocks = false;
        let headroom = if self.blocks().avoids_waits { HEADROOM } else { 0 };
        let bytes = data_blocks * BYTES_PER_BLOCK + OTHER_BYTES + headroom;
        if !self.log.is_on || self.log.has_room(bytes) { Ok(()) } else { self.extend_log(bytes) }
    }

    #[cold]
    fn extend_log(&mut self, bytes: usize) -> Result<()> {
        if let Some(Cursor { offset, .. }) = self.log.cursor
            && self.log.reserve(self.tree.pager.blocks.device.as_mut(), offset, bytes)
        {
            return Ok(());
        }
        // This also empties the outgoing buffers, which a new file replaces.
        self.commit_before_change()?;
        let blocks = &mut self.tree.pager.blocks;
        let salt = blocks.keys.secret("log salt", &[]);
        if self.log.reserve(blocks.device.as_mut(), Cursor::FIRST, bytes)
            && let Some(file) = blocks.device.log()
        {
            self.log.cursor = Cursor::start(file, &self.root.key, &self.digest, &salt).ok();
        }
        Ok(())
    }

    /// Makes the change that has just ended survive this process.
    pub(super) fn end_record(&mut self) -> Result<()> {
        if !self.log.is_on || self.append_record() {
            return Ok(());
        }
        self.log.cursor = None;
        self.commit()
    }

    fn append_record(&mut self) -> bool {
        let (log, blocks) = (&mut self.log, &mut self.tree.pager.blocks);
        if !log.has_room(Cursor::stored_size(log.record.len())) {
            return false;
        }
        if log.has_blocks && !blocks.device.log().is_some_and(|file| file.holds_buffers()) && blocks.flush().is_err() {
            return false;
        }
        let place = log.cursor.as_mut().zip(blocks.device.log());
        place.is_some_and(|(cursor, file)| cursor.append(file, &mut log.record).is_ok())
    }

    /// Removes the file, whose changes must all be committed.
    pub(super) fn remove_log(&mut self) {
        if let Some(file) = self.blocks().device.log() {
            file.remove();
        }
        (self.log.cursor, self.log.reserved) = (None, 0);
    }
}

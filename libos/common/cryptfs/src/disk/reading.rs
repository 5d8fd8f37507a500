//! Reads from files, and leaves the waits and the decryption for later if the caller wants that.
//!
//! A read takes all its pointers at one moment, and the rest needs nothing but those and the device's buffers. A block
//! may be freed and written again meanwhile. It then fails authentication, so a read gives what the file held at that
//! moment, or an error.

use alloc::{boxed::Box, sync::Arc, vec, vec::Vec};

use spin::RwLock;

use super::Disk;
use super::blocks::{Loans, Place};
use super::cache::PageKey;
use super::crypto::Pointer;
use super::items::Item;
use crate::store::{BLOCK, Piece, ZEROS, pieces};
use crate::{Attr, BLOCK_SIZE, CacheView, DirectSink, Ino, Remainder, Result};

/// A block that was decrypted for the cache.
pub struct Arrival {
    key: PageKey,
    pointer: Pointer,
    seen_before: bool,
    bytes: Vec<u8>,
}

/// Where such blocks wait for the next read, so that their reader does not need the file system again.
pub type Arrivals = Arc<RwLock<Vec<Arrival>>>;

/// The pieces of a read that are left for later, in order.
#[derive(Default)]
pub struct Deferred {
    loans: Loans,
    pieces: Vec<Missing>,
    /// The reader keeps the bytes itself, so nothing is cached or fetched ahead for it.
    is_once: bool,
}

struct Missing {
    piece: Piece,
    pointer: Pointer,
    place: Place,
    seen_before: bool,
}

fn skips_cache(piece: &Piece, seen_before: bool) -> bool {
    piece.in_block.len() == BLOCK_SIZE && !seen_before
}

impl Deferred {
    /// Fills the gaps in the buffer, and offers it to the sink from the first gap to the end of the last. Returns that
    /// end.
    fn fill(mut self, ino: Ino, buffer: &mut [u8], direct: &mut DirectSink, arrivals: &Arrivals) -> Result<usize> {
        self.loans.wait();
        let mut offered = self.pieces[0].piece.in_buffer.start;
        for Missing { piece, pointer, place, seen_before } in self.pieces {
            let target = &mut buffer[piece.in_buffer.clone()];
            if skips_cache(&piece, seen_before) {
                self.loans.read(place, &pointer, target)?;
            } else {
                let mut bytes = vec![0; BLOCK_SIZE];
                self.loans.read(place, &pointer, &mut bytes)?;
                target.copy_from_slice(&bytes[piece.in_block]);
                if !self.is_once {
                    arrivals.write().push(Arrival { key: (ino, piece.block), pointer, seen_before, bytes });
                }
            }
            direct.show(&buffer[offered..piece.in_buffer.end]);
            offered = piece.in_buffer.end;
        }
        Ok(offered)
    }
}

impl Disk {
    pub(super) fn start_reading(
        &mut self,
        file: &Attr,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        view: Option<&Arc<CacheView>>,
    ) -> Result<Option<Remainder>> {
        let (ino, blocks) = (file.ino, offset / BLOCK..(offset + buffer.len() as u64).div_ceil(BLOCK));
        if self.blocks().avoids_waits && !buffer.is_empty() && !self.cache.holds(ino, &blocks) {
            self.tree.preload(Item::Block.keys(ino, blocks.clone()))?;
            if view.is_some() {
                self.preload_ahead(ino, &blocks, file.size.div_ceil(BLOCK))?;
            }
        }
        let mut deferred = Deferred { is_once: view.is_none(), ..Deferred::default() };
        let outcome = self.read_data(ino, offset, buffer, direct, Some(&mut deferred));
        if let Some(view) = view {
            self.cache.show(ino, blocks, file.size, view);
        }
        if deferred.pieces.is_empty() {
            return outcome.map(|()| None);
        }
        let arrivals = self.arrivals.clone();
        Ok(Some(Box::new(move |buffer, direct| {
            let offered = deferred.fill(ino, buffer, direct, &arrivals)?;
            outcome.map(|()| direct.show(&buffer[offered..]))
        })))
    }

    pub(super) fn read_data(
        &mut self,
        ino: Ino,
        offset: u64,
        buffer: &mut [u8],
        direct: &mut DirectSink,
        mut deferred: Option<&mut Deferred>,
    ) -> Result<()> {
        self.admit_arrivals();
        let end = (offset + buffer.len() as u64).div_ceil(BLOCK);
        let mut none = DirectSink::none();
        let (mut direct, mut no_sink) = (direct, Some(&mut none));
        for piece in pieces(offset, buffer.len()) {
            let (key, target) = ((ino, piece.block), &mut buffer[piece.in_buffer.clone()]);
            if let Some(page) = self.cache.get(key) {
                direct.pass(&page[piece.in_block], target);
                continue;
            }
            let Some(pointer) = self.pointer(key)? else {
                direct.pass(&ZEROS[piece.in_block], target);
                continue;
            };
            let is_once = deferred.as_ref().is_some_and(|deferred| deferred.is_once);
            if !is_once {
                self.read_ahead(key, &pointer, end - piece.block);
            } else if self.blocks().needs_transfer(&pointer) {
                self.fetch(ino, piece.block..end);
            }
            let seen_before = !is_once && self.cache.seen_before(key);
            if let Some(deferred) = &mut deferred
                && let Some(place) = self.blocks().lend(&pointer, &mut deferred.loans)
            {
                deferred.pieces.reserve((end - piece.block) as usize);
                deferred.pieces.push(Missing { piece, pointer, place, seen_before });
                // The sink takes pieces in order, so those that follow have to wait in the buffer.
                direct = no_sink.take().unwrap_or(direct);
            } else if skips_cache(&piece, seen_before) {
                self.blocks().read(&pointer, target)?;
                direct.show(target);
            } else {
                self.load_page(key, Some(pointer), seen_before)?;
                direct.pass(&self.cache.get(key).expect("the page was just loaded")[piece.in_block], target);
            }
        }
        Ok(())
    }

    /// Caches the blocks that have arrived and that their files still have. Says whether any had arrived.
    pub(super) fn admit_arrivals(&mut self) -> bool {
        let arrivals = core::mem::take(&mut *self.arrivals.write());
        for Arrival { key, pointer, seen_before, bytes } in &arrivals {
            if !self.cache.contains(*key) && self.pointer(*key) == Ok(Some(*pointer)) {
                self.cache.insert(*key, *seen_before).copy_from_slice(bytes);
            }
        }
        !arrivals.is_empty()
    }

    /// Takes all of a file's pages out of its view.
    pub fn clear_view(&mut self, ino: Ino) {
        self.cache.clear_view(ino);
    }
}

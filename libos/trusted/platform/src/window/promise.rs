//! Pages that are in a window's page map before they exist, so that an idle virtual CPU can add them meanwhile.
//!
//! A promised page is writable and holds zeros from the moment that it is added, so a SIP may use it at once. The window
//! has the pages added before it touches them itself, and takes the promise back before it changes any.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use occlum_abi::PAGE;

use super::{Inaccessible, Page, Window};
use crate::backend;
use crate::pages::{self, OutOfMemory};

/// What a virtual CPU claims at a time. Another may have to wait for all of it.
const PIECE: u64 = 8 * PAGE;
/// A piece's state is the number of its pages that exist, from its start, with these bits.
const CLAIMED: u8 = 0x80;
const WITHDRAWN: u8 = 0x40;

pub struct Promise {
    base: u64,
    range: Range<u64>,
    is_downwards: bool,
    pieces: Box<[AtomicU8]>,
    /// How many pieces [`Self::add_next`] has come to.
    visited: AtomicUsize,
}

impl Promise {
    fn piece(&self, index: usize) -> Range<u64> {
        let start = self.range.start + index as u64 * PIECE;
        start..self.range.end.min(start + PIECE)
    }

    fn indices(&self, range: &Range<u64>) -> Range<usize> {
        let [start, end] =
            [range.start, range.end].map(|at| at.clamp(self.range.start, self.range.end) - self.range.start);
        if start < end { (start / PIECE) as usize..end.div_ceil(PIECE) as usize } else { 0..0 }
    }

    /// The pages that a piece in this state lacks.
    fn missing(&self, index: usize, state: u8) -> Range<u64> {
        let piece = self.piece(index);
        piece.start + u64::from(state & !(CLAIMED | WITHDRAWN)) * PAGE..piece.end
    }

    /// Adds what the host gives of a piece, and returns what it still lacks. `None` if it is another's or withdrawn.
    fn add(&self, index: usize) -> Option<Range<u64>> {
        let claim = |state| (state & (CLAIMED | WITHDRAWN) == 0).then_some(state | CLAIMED);
        let mut state = self.pieces[index].fetch_update(Acquire, Relaxed, claim).ok()?;
        for page in self.missing(index, state).step_by(PAGE as usize).map(|offset| self.base + offset) {
            // SAFETY: the page does not exist, and the claim keeps everyone else from adding it. The window does not
            // end, or change the page, before it has withdrawn this piece.
            match unsafe { backend::pages().add_zeroed(page..page + PAGE) } {
                Ok(()) => state += 1,
                Err(OutOfMemory) => break,
            }
        }
        self.pieces[index].store(state, Release);
        Some(self.missing(index, state))
    }

    /// Adds a few pages. Returns false once there are none left to try.
    pub fn add_next(&self) -> bool {
        let count = self.pieces.len();
        let Ok(visited) = self.visited.fetch_update(Relaxed, Relaxed, |it| (it < count).then_some(it + 1)) else {
            return false;
        };
        self.add(if self.is_downwards { count - 1 - visited } else { visited });
        true
    }

    /// Returns once the pages of `range` exist. Rather than wait for one piece, it adds another.
    #[inline(never)]
    pub(super) fn keep(&self, range: &Range<u64>) -> Result<(), Inaccessible> {
        let is_whole = |index: usize| self.missing(index, self.pieces[index].load(Acquire)).is_empty();
        self.indices(range).filter(|&index| !is_whole(index)).for_each(|index| _ = self.add(index));
        for index in self.indices(range) {
            while !is_whole(index) {
                match self.add(index) {
                    Some(missing) if missing.is_empty() || missing.start >= range.end => break,
                    Some(missing) => return Err(Inaccessible(missing.start.max(range.start))),
                    None if self.add_next() => {}
                    None => core::hint::spin_loop(),
                }
            }
        }
        Ok(())
    }

    /// The parts of `range` that have no pages yet, and so will hold zeros. A SIP can have written only to the others.
    pub(super) fn still_missing(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let settled = |index: usize| loop {
            match self.pieces[index].load(Acquire) {
                state if state & CLAIMED == 0 => break self.missing(index, state),
                _ => core::hint::spin_loop(),
            }
        };
        let parts = self.indices(range).map(settled).map(|it| it.start.max(range.start)..it.end.min(range.end));
        parts.filter(|part| !part.is_empty())
    }

    /// Returns the piece's pages that will now never exist.
    fn withdraw(&self, index: usize) -> Range<u64> {
        loop {
            let withdraw = |state| (state & CLAIMED == 0).then_some(state | WITHDRAWN);
            match self.pieces[index].fetch_update(Acquire, Relaxed, withdraw) {
                Ok(state) => return self.missing(index, state),
                Err(_) => core::hint::spin_loop(),
            }
        }
    }
}

impl Window {
    /// Puts writable pages in the page map at `range`, which must have none, not even parked ones. They count against
    /// the limit from now on. It withdraws any earlier promise.
    pub fn promise(&mut self, range: Range<u64>, is_downwards: bool) -> Result<Arc<Promise>, OutOfMemory> {
        self.withdraw_promise();
        assert!(backend::pages().has_demand_paging() && !self.data_addresses(&range).is_empty());
        assert!(!self.pages.overlaps(&range) && !self.parked.overlaps(&range) && !self.links.overlaps(&range));
        pages::charge(range.end - range.start)?;
        self.pages.insert(range.clone(), Page::WRITABLE);
        let pieces = (0..(range.end - range.start).div_ceil(PIECE)).map(|_| AtomicU8::new(0)).collect();
        let promise = Promise { base: self.domain.base(), range, is_downwards, pieces, visited: AtomicUsize::new(0) };
        Ok(self.promise.insert(Arc::new(promise)).clone())
    }

    /// For a fault at `offset`. If that page is promised, it adds up to `reach` bytes from there on. If the host refuses,
    /// the promise is withdrawn.
    pub fn keep_promise(&mut self, offset: u64, reach: u64) {
        let Some(promise) = self.promise.as_ref().filter(|promise| promise.range.contains(&offset)) else { return };
        let range =
            if promise.is_downwards { offset.saturating_sub(reach)..offset + 1 } else { offset..offset + reach };
        if promise.keep(&range).is_err() {
            self.withdraw_promise();
        }
    }

    /// Takes the pages that have not been added yet out of the page map, and returns whether there were any. It does not
    /// sleep.
    #[inline]
    pub fn withdraw_promise(&mut self) -> bool {
        let Some(promise) = self.promise.take() else { return false };
        let mut any = false;
        promise.visited.store(promise.pieces.len(), Relaxed);
        for missing in (0..promise.pieces.len()).map(|index| promise.withdraw(index)).filter(|it| !it.is_empty()) {
            pages::refund(missing.end - missing.start);
            self.pages.remove(missing);
            any = true;
        }
        any
    }

    #[inline]
    pub(super) fn is_promised(&self, range: &Range<u64>) -> bool {
        self.promise.as_ref().is_some_and(|promise| !promise.indices(range).is_empty())
    }
}

//! Access to a domain's memory on a SIP's behalf. Each function does all of its work or none, unless shared pages go
//! meanwhile.

use core::ops::Range;
use core::sync::atomic::{AtomicU32, Ordering};

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;

use super::{Inaccessible, Window};
use crate::copy::{occlum_fill, occlum_move};

type Result<T> = core::result::Result<T, Inaccessible>;

/// One of the two windows of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Target,
}

impl Window {
    /// The address of `length` bytes at `offset`, all of which are the window's own and have the `needed` rights.
    #[inline]
    fn check(&self, offset: u64, length: usize, needed: Rights) -> Result<*mut u8> {
        self.pages.check(offset, length, needed)?;
        self.promise.as_ref().map_or(Ok(()), |promise| promise.keep(&(offset..offset + length as u64)))?;
        Ok(self.domain.base().wrapping_add(offset) as *mut u8)
    }

    /// Calls `copy` with the address and the length of each piece of the range, and how many bytes came before it. The
    /// piece keeps the `needed` rights until that returns.
    #[inline(always)]
    fn each_piece(
        &self,
        offset: u64,
        length: usize,
        needed: Rights,
        mut copy: impl FnMut(*mut u8, usize, usize) -> Result<()>,
    ) -> Result<()> {
        match self.check(offset, length, needed) {
            Ok(address) => copy(address, length, 0),
            Err(first) => self.each_piece_beyond(first, offset, length, needed, &mut copy),
        }
    }

    /// The same where `first` is not the window's own.
    #[inline(never)]
    fn each_piece_beyond(
        &self,
        first: Inaccessible,
        offset: u64,
        length: usize,
        needed: Rights,
        copy: &mut dyn FnMut(*mut u8, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let in_one_piece = |address, size| (length as u64 <= size).then(|| copy(address, length, 0));
        if let Some(copied) = self.links.with_run(offset, needed, in_one_piece).flatten() {
            return copied;
        }
        if !self.links.overlaps(&(first.0..first.0.saturating_add(1))) {
            return Err(first);
        }
        self.each_shared_piece(offset, length, needed, &mut |_, _, _| Ok(()))?;
        self.each_shared_piece(offset, length, needed, copy)
    }

    fn each_shared_piece(
        &self,
        offset: u64,
        length: usize,
        needed: Rights,
        copy: &mut dyn FnMut(*mut u8, usize, usize) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        while done < length {
            let at = offset + done as u64;
            let mut piece = |address, size: u64| {
                let size = (length - done).min(size as usize);
                copy(address, size, done).and(Ok(size))
            };
            done += match self.pages.get_key_value(&at).filter(|(_, page)| page.rights().contains(needed)) {
                Some((run, _)) => {
                    let size = (run.end - at).min((length - done) as u64);
                    self.check(at, size as usize, needed).and_then(|address| piece(address, size))
                }
                None => self.links.with_run(at, needed, piece).unwrap_or(Err(Inaccessible(at))),
            }?;
        }
        Ok(())
    }

    /// Whether the byte at `offset` has a page, here or in shared memory, that allows such an access.
    pub fn allows(&self, offset: u64, needed: Rights) -> bool {
        self.check_access(offset, 1, needed).is_ok()
    }

    /// The same for `length` bytes.
    #[inline]
    pub fn check_access(&self, offset: u64, length: usize, needed: Rights) -> Result<()> {
        self.each_piece(offset, length, needed, |_, _, _| Ok(()))
    }

    #[inline]
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.each_piece(offset, bytes.len(), Rights::READ, |from, length, done| {
            // SAFETY: the piece is readable, and `bytes` has room for it.
            unsafe { occlum_move(bytes.as_mut_ptr().add(done), from, length) };
            Ok(())
        })
    }

    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.each_piece(offset, bytes.len(), Rights::WRITE, |to, length, done| {
            // SAFETY: as in `read`.
            unsafe { occlum_move(to, bytes.as_ptr().add(done), length) };
            Ok(())
        })
    }

    pub fn fill(&self, range: Range<u64>, byte: u8) -> Result<()> {
        self.each_piece(range.start, range.end.saturating_sub(range.start) as usize, Rights::WRITE, |to, length, _| {
            // SAFETY: the piece is writable.
            unsafe { occlum_fill(to, byte.into(), length) };
            Ok(())
        })
    }

    /// It adds no page that is only promised.
    pub fn zero(&self, range: Range<u64>) -> Result<()> {
        let mut done = range.start;
        for missing in self.promise.iter().flat_map(|promise| promise.still_missing(&range)) {
            self.fill(core::mem::replace(&mut done, missing.end)..missing.start, 0)?;
        }
        self.fill(done..range.end, 0)
    }

    /// Copies `length` bytes between two places that do not overlap.
    pub fn copy_within(&self, from: u64, to: u64, length: usize) -> Result<()> {
        self.copy_across(to, self, from, length).map_err(|(_, first)| first)
    }

    /// The same from any window. If the source lies in several pieces, a failure may come after part of the copy.
    #[inline]
    pub fn copy_across(
        &self,
        to: u64,
        other: &Self,
        from: u64,
        length: usize,
    ) -> core::result::Result<(), (Side, Inaccessible)> {
        let mut side = Side::Source;
        let result = other.each_piece(from, length, Rights::READ, |source, length, before| {
            self.each_piece(to + before as u64, length, Rights::WRITE, |target, length, done| {
                // SAFETY: the target is writable, and the source's piece has that many readable bytes left.
                unsafe { occlum_move(target, source.add(done), length) };
                Ok(())
            })
            .inspect_err(|_| side = Side::Target)
        });
        result.map_err(|first| (side, first))
    }

    /// Whether the page at `offset` is the window's own, is readable and holds only zeros.
    pub fn is_zeros(&self, offset: u64) -> bool {
        assert!(offset.is_multiple_of(PAGE));
        self.check(offset, PAGE as usize, Rights::READ).is_ok_and(|page| {
            // SAFETY: the words are aligned and readable, and volatile reads are sound even if the SIP writes
            // meanwhile.
            (0..PAGE as usize / 8).all(|index| unsafe { page.cast::<u64>().add(index).read_volatile() } == 0)
        })
    }

    /// Copies `range` of another window's own pages to the same place in this one.
    pub fn copy_from(&self, other: &Self, range: Range<u64>) -> Result<()> {
        let length = range.end.saturating_sub(range.start) as usize;
        let from = other.check(range.start, length, Rights::READ)?;
        let to = self.check(range.start, length, Rights::WRITE)?;
        // SAFETY: the pages have the rights, and keep them while the windows are borrowed.
        unsafe { occlum_move(to, from, length) };
        Ok(())
    }

    /// Replaces the aligned word at `offset` if it holds `expected`, and returns what it held.
    pub fn compare_exchange(&self, offset: u64, expected: u32, new: u32) -> Result<u32> {
        assert!(offset.is_multiple_of(4));
        let mut old = 0;
        self.each_piece(offset, 4, Rights::WRITE, |address, _, _| {
            // SAFETY: the word is aligned, and so in one piece. It is writable, and an atomic may change at any time.
            let word = unsafe { AtomicU32::from_ptr(address.cast()) };
            old = word.compare_exchange(expected, new, Ordering::SeqCst, Ordering::SeqCst).unwrap_or_else(|old| old);
            Ok(())
        })?;
        Ok(old)
    }
}

//! A code space: where code with window guards runs. It is as large as a window and as well aligned, so the low half of
//! RIP is an offset, and one copy of the code serves any number of windows.
//!
//! An object's place never changes, and its pages come one chunk at a time and stay. A page holds verified code from
//! the moment that it can be seen. So all that is left to get right is never to judge a place by bytes that are
//! [missing](Missing).

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_abi::layout::{CODE_SPACES, CODE_SPACES_END, WINDOW_SIZE};
use occlum_abi::sgx::Rights;
use rangemap::RangeSet;

use super::presence::Presence;
use super::{Code, INT3, Source};
use crate::bases::{Base, Bases};
use crate::domain::{ResumePoint, new_identity};
use crate::guards::{self, LABEL};
use crate::lock::SpinLock;
use crate::pages::{self, OutOfMemory};

/// The offsets at which code can lie.
pub const CODE_OFFSETS: Range<u64> = 0x2_0000..0x6000_0000;

static BASES: Bases = Bases::new(CODE_SPACES..CODE_SPACES_END);

/// The answer depends on the page at this offset, which has yet to be [loaded](CodeSpace::load).
#[derive(Clone, Copy, Debug)]
pub struct Missing(pub u64);

#[derive(Clone)]
struct Placed {
    pages: Range<u64>,
    code: Arc<Code>,
    /// The spaces that this one is copied from, in which the code has the same place.
    earlier_spaces: Vec<u64>,
}

pub struct CodeSpace {
    base: Base,
    identity: u64,
    /// In ascending order. Its lock is also held while pages are added.
    objects: SpinLock<Vec<Placed>>,
    present: Presence,
    size: AtomicU64,
}

fn find(objects: &[Placed], offset: u64) -> Option<&Placed> {
    let first_not_below = objects.partition_point(|placed| placed.pages.end <= offset);
    objects.get(first_not_below).filter(|placed| placed.pages.contains(&offset))
}

impl CodeSpace {
    pub fn new() -> Result<Self, OutOfMemory> {
        let (objects, present, size) = Default::default();
        Ok(Self { base: BASES.take()?, identity: new_identity(), objects, present, size })
    }

    /// How many more there can be.
    pub fn spare_count() -> usize {
        BASES.spare_count()
    }

    /// A space with no page yet, which has the objects whose code starts at an offset that it `keeps`. A thread that
    /// was stopped in one of those can go on in the copy.
    pub fn copy(&self, keeps: impl Fn(u64) -> bool) -> Result<Self, OutOfMemory> {
        let mut copy = Self::new()?;
        let mut objects = self.objects.lock().clone();
        objects.retain(|placed| keeps(placed.pages.start));
        objects.iter_mut().for_each(|placed| placed.earlier_spaces.push(self.identity));
        *copy.objects.get_mut() = objects;
        Ok(copy)
    }

    /// Puts `code` this far above its own addresses, if that is in range and a page or more above all other code. A
    /// label cannot then be spelt across two objects, and no instruction can run from one into the next.
    #[must_use]
    pub fn place(&self, code: &Arc<Code>, bias: u32) -> bool {
        let (addresses, bias) = (code.addresses(), u64::from(bias));
        let pages = addresses.start + bias..(addresses.end + bias).next_multiple_of(PAGE);
        let mut objects = self.objects.lock();
        let lowest = objects.last().map_or(CODE_OFFSETS.start, |last| last.pages.end + PAGE);
        let fits = bias.is_multiple_of(PAGE) && lowest <= pages.start && pages.end <= CODE_OFFSETS.end;
        let is_placed = fits && code.whole().is_none();
        objects.extend(is_placed.then(|| Placed { pages, code: code.clone(), earlier_spaces: Vec::new() }));
        is_placed
    }

    /// Adds the missing pages of `range`, as far as they belong to the object at its start. `source` has that object's
    /// file, and is read with no lock held.
    pub fn load<S: Source + ?Sized>(&self, range: Range<u64>, source: &S) -> Result<(), S::Error> {
        assert!(range.start.is_multiple_of(PAGE) && range.end.is_multiple_of(PAGE));
        let found = find(&self.objects.lock(), range.start).map(|placed| (placed.pages.clone(), placed.code.clone()));
        let Some((pages, code)) = found else { return Ok(()) };
        let range = range.start..range.end.min(pages.end);
        if self.runs_in(range.clone(), false).is_empty() {
            return Ok(());
        }
        let bias = pages.start - code.addresses().start;
        let mut bytes = code.read(source, range.start - bias..range.end - bias)?;
        bytes.resize((range.end - range.start) as usize, INT3);

        let _objects = self.objects.lock();
        for run in self.runs_in(range.clone(), false) {
            let part = &bytes[(run.start - range.start) as usize..(run.end - range.start) as usize];
            // SAFETY: these pages do not exist, and the lock keeps it so. They hold verified code or traps, and the
            // verifier's rules for window guards hold wherever code lies.
            unsafe { pages::add_filled(self.base() + run.start, part, Rights::READ_EXECUTE) }?;
            self.size.fetch_add(run.end - run.start, Relaxed);
            run.step_by(PAGE as usize).for_each(|page| self.present.add(page));
        }
        Ok(())
    }

    /// The pages of `range` that are present, or else those that are not.
    fn runs_in(&self, range: Range<u64>, are_present: bool) -> RangeSet<u64> {
        let pages = range.step_by(PAGE as usize).filter(|&page| self.present.has(page) == are_present);
        pages.map(|page| page..page + PAGE).collect()
    }

    /// Gives back the page that the driver has added for a guard's look at `offset`, where there is no code.
    pub fn remove_stray_page(&self, offset: u64) -> Result<(), OutOfMemory> {
        let (_objects, page) = (self.objects.lock(), self.base() + offset / PAGE * PAGE);
        if offset < WINDOW_SIZE && !self.present.has(offset) {
            // SAFETY: the page does not exist, the lock keeps it so, and it never has any rights.
            unsafe {
                pages::add_filled(page, &[0], Rights::NONE)?;
                pages::remove(page..page + PAGE);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn base(&self) -> u64 {
        self.base.address()
    }

    /// Bytes in its pages.
    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    #[inline]
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    /// The `length` bytes at `offset`, if they are present. They are at least one, and at most a page.
    #[inline]
    fn bytes(&self, offset: u64, length: u64) -> Option<&[u8]> {
        assert!((1..=PAGE).contains(&length));
        let is_present = self.present.has(offset) && self.present.has(offset + length - 1);
        // SAFETY: no SIP can write to these pages, the LibOS does not, and they stay until the space is dropped.
        is_present.then(|| unsafe { core::slice::from_raw_parts((self.base() + offset) as *const u8, length as usize) })
    }

    /// The part of `range` that is in the object at `offset`, with its start; empty if there is no object there. It
    /// takes the lock, and so sees every page that a thread can.
    #[cold]
    fn bytes_around(&self, offset: u64, range: Range<u64>) -> Result<(u64, &[u8]), Missing> {
        let Some(pages) = find(&self.objects.lock(), offset).map(|placed| placed.pages.clone()) else {
            return Ok((offset, &[]));
        };
        let (start, end) = (range.start.max(pages.start), range.end.min(pages.end));
        let missing = || Missing(if self.present.has(start) { end - 1 } else { start });
        self.bytes(start, end - start).map(|bytes| (start, bytes)).ok_or_else(missing)
    }

    /// Whether the code at `offset`, which a thread has just read or run, starts with `bytes`.
    pub(crate) fn has(&self, offset: u64, bytes: &[u8]) -> bool {
        self.bytes_around(offset, offset..offset + bytes.len() as u64).is_ok_and(|(_, found)| found == bytes)
    }

    /// The label at `offset`, if there is one.
    #[inline]
    pub(crate) fn label(&self, offset: u64) -> Result<Option<ResumePoint>, Missing> {
        let bytes = match self.bytes(offset, LABEL.len() as u64) {
            Some(bytes) => bytes,
            None => self.bytes_around(offset, offset..offset.saturating_add(LABEL.len() as u64))?.1,
        };
        Ok((bytes == LABEL).then(|| ResumePoint::new(offset, false, self.identity)))
    }

    /// The point at which to resume a thread that is about to run the instruction at `offset`.
    pub(crate) fn settle(&self, offset: u64) -> Result<ResumePoint, Missing> {
        let (start, code) = self.bytes_around(offset, offset.saturating_sub(guards::REACH)..offset + guards::REACH)?;
        if code.is_empty() {
            return Ok(ResumePoint::NOWHERE);
        }
        let (at, cuts_r11) = guards::settle(code, (offset - start) as usize);
        Ok(ResumePoint::new(start + at as u64, cuts_r11, self.identity))
    }

    /// Whether the code at `offset` is what the space with this identity has there.
    #[inline]
    pub(crate) fn agrees_with(&self, identity: u64, offset: u64) -> bool {
        identity == self.identity || self.has_inherited(identity, offset)
    }

    #[cold]
    fn has_inherited(&self, identity: u64, offset: u64) -> bool {
        find(&self.objects.lock(), offset).is_some_and(|placed| placed.earlier_spaces.contains(&identity))
    }
}

impl Drop for CodeSpace {
    fn drop(&mut self) {
        for placed in core::mem::take(self.objects.get_mut()) {
            for run in self.runs_in(placed.pages, true) {
                // SAFETY: `load` added these pages, and a thread holds the space while it runs, so no one is in them.
                unsafe { pages::remove(self.base() + run.start..self.base() + run.end) };
            }
        }
    }
}

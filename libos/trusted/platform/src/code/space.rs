//! A code space: where code with window guards runs. It is as large as a window and as well aligned, so the low half of
//! RIP is an offset, and one copy of the code serves any number of windows.
//!
//! An object's place never changes, and its pages come one chunk at a time and stay. A page holds verified code from
//! the moment that it can be seen. So all that is left to get right is never to judge a place by bytes that are
//! [missing](Missing).

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU32, AtomicU64};

use occlum_abi::PAGE;
use occlum_abi::layout::{CODE_SPACES, CODE_SPACES_END, WINDOW_SIZE};
use occlum_abi::sgx::Rights;
use rangemap::RangeSet;

use super::patches::{Patch, Patches, STUBS};
use super::{Code, INT3, Source};
use crate::bases::{Base, Bases};
use crate::domain::{ResumePoint, new_identity};
use crate::guards::{self, LABEL, REACH};
use crate::lock::SpinLock;
use crate::pages::{self, OutOfMemory};

/// The offsets at which code can lie.
pub const CODE_OFFSETS: Range<u64> = 0x2_0000..0x6000_0000;

static BASES: Bases = Bases::new(CODE_SPACES..CODE_SPACES_END, WINDOW_SIZE);

const KNOWN_LABELS: usize = 251;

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

/// The LibOS reads the code only through this, since a page is absent while it is [patched](super::patches).
pub(super) struct Contents {
    pub base: u64,
    /// In ascending order.
    objects: Vec<Placed>,
    present: RangeSet<u64>,
    pub patches: Patches,
}

/// The verified bytes on each side of an offset, as far as a guard can reach and the object goes.
pub(super) struct Around {
    start: u64,
    length: usize,
    bytes: [u8; 2 * REACH as usize],
}

impl Around {
    pub fn offsets(&self) -> Range<u64> {
        self.start..self.start + self.length as u64
    }

    pub fn from(&self, offset: u64) -> &[u8] {
        &self.bytes[(offset - self.start) as usize..self.length]
    }

    /// As [`guards::settle`].
    pub fn settle(&self, offset: u64) -> (u64, bool) {
        let (at, cuts_r11) = guards::settle(self.from(self.start), (offset - self.start) as usize);
        (self.start + at as u64, cuts_r11)
    }
}

impl Contents {
    fn object_at(&self, offset: u64) -> Option<&Placed> {
        let first_not_below = self.objects.partition_point(|placed| placed.pages.end <= offset);
        self.objects.get(first_not_below).filter(|placed| placed.pages.contains(&offset))
    }

    /// They must be present.
    pub fn bytes(&self, range: Range<u64>) -> &[u8] {
        assert!(self.present.get(&range.start).is_some_and(|run| range.start <= range.end && range.end <= run.end));
        // SAFETY: no SIP can write to these pages, and the LibOS changes them only through a mutable borrow.
        unsafe {
            core::slice::from_raw_parts((self.base + range.start) as *const u8, (range.end - range.start) as usize)
        }
    }

    /// The part of `range` that is in the object at `offset`, if there is one.
    fn read(&self, offset: u64, range: Range<u64>) -> Result<Option<Around>, Missing> {
        let Some(Placed { pages, .. }) = self.object_at(offset) else { return Ok(None) };
        let range = range.start.max(pages.start)..range.end.min(pages.end);
        if let Some(gap) = self.present.gaps(&range).next() {
            return Err(Missing(gap.start));
        }
        let mut around = Around { start: range.start, length: (range.end - range.start) as usize, bytes: [0; _] };
        around.bytes[..around.length].copy_from_slice(self.bytes(range));
        self.patches.undo(around.start, &mut around.bytes[..around.length]);
        Ok(Some(around))
    }

    pub fn around(&self, offset: u64) -> Result<Option<Around>, Missing> {
        self.read(offset, offset.saturating_sub(REACH)..offset.saturating_add(REACH))
    }

    fn has(&self, offset: u64, bytes: &[u8]) -> Result<bool, Missing> {
        let found = self.read(offset, offset..offset.saturating_add(bytes.len() as u64))?;
        Ok(found.is_some_and(|found| found.from(offset) == bytes))
    }

    /// # Safety
    ///
    /// The pages must not be present, and `bytes` must be as safe to run as verified code.
    pub unsafe fn add(&mut self, offset: u64, bytes: &[u8]) -> Result<(), OutOfMemory> {
        // SAFETY: by this function's contract.
        unsafe { pages::add_filled(self.base + offset, bytes, Rights::READ_EXECUTE) }?;
        self.present.insert(offset..offset + bytes.len() as u64);
        Ok(())
    }
}

pub struct CodeSpace {
    base: Base,
    identity: u64,
    contents: SpinLock<Contents>,
    /// Some offsets of labels, each at its remainder, so that a return from the gate needs no lock.
    known_labels: [AtomicU32; KNOWN_LABELS],
    size: AtomicU64,
}

impl CodeSpace {
    pub fn new() -> Result<Self, OutOfMemory> {
        let (base, (objects, present, patches, size)) = (BASES.take()?, Default::default());
        let contents = SpinLock::new(Contents { base: base.address(), objects, present, patches });
        // Zero has the remainder zero, so it is no label in any other entry.
        let known_labels = core::array::from_fn(|index| AtomicU32::new((index == 0).into()));
        Ok(Self { base, identity: new_identity(), contents, known_labels, size })
    }

    /// How many more there can be.
    pub fn spare_count() -> usize {
        BASES.spare_count()
    }

    /// A space with no page yet, which has the objects whose code starts at an offset that it `keeps`. A thread that
    /// was stopped in one of those can go on in the copy.
    pub fn copy(&self, keeps: impl Fn(u64) -> bool) -> Result<Self, OutOfMemory> {
        let mut copy = Self::new()?;
        let mut objects = self.contents.lock().objects.clone();
        objects.retain(|placed| keeps(placed.pages.start));
        objects.iter_mut().for_each(|placed| placed.earlier_spaces.push(self.identity));
        copy.contents.get_mut().objects = objects;
        Ok(copy)
    }

    /// Puts `code` this far above its own addresses, if that is in range and a page or more above all other code. A
    /// label cannot then be spelt across two objects, and no instruction can run from one into the next.
    #[must_use]
    pub fn place(&self, code: &Arc<Code>, bias: u32) -> bool {
        let (addresses, bias) = (code.addresses(), u64::from(bias));
        let pages = addresses.start + bias..(addresses.end + bias).next_multiple_of(PAGE);
        let objects = &mut self.contents.lock().objects;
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
        let contents = self.contents.lock();
        let Some(Placed { pages, code, .. }) = contents.object_at(range.start) else { return Ok(()) };
        let (range, code) = (range.start..range.end.min(pages.end), code.clone());
        let bias = pages.start - code.addresses().start;
        if contents.present.gaps(&range).next().is_none() {
            return Ok(());
        }
        drop(contents);
        let mut bytes = code.read(source, range.start - bias..range.end - bias)?;
        bytes.resize((range.end - range.start) as usize, INT3);

        let mut contents = self.contents.lock();
        while let Some(run) = contents.present.gaps(&range).next() {
            let part = &bytes[(run.start - range.start) as usize..(run.end - range.start) as usize];
            // SAFETY: they hold verified code or traps, and the rules for window guards hold wherever code lies.
            unsafe { contents.add(run.start, part) }?;
            self.size.fetch_add(run.end - run.start, Relaxed);
        }
        Ok(())
    }

    /// Gives back the page that the driver has added for a guard's look at `offset`, where there is no code.
    pub fn remove_stray_page(&self, offset: u64) -> Result<(), OutOfMemory> {
        let contents = self.contents.lock();
        if offset >= WINDOW_SIZE || contents.present.contains(&offset) {
            return Ok(());
        }
        // SAFETY: the page does not exist, and the lock keeps it so.
        unsafe { pages::remove_stray(self.base() + offset / PAGE * PAGE) }
    }

    #[inline]
    pub fn base(&self) -> u64 {
        self.base.address()
    }

    /// Bytes in the pages of its objects.
    pub fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    #[inline]
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    /// Whether the code at `offset`, which a thread has just read or run, starts with `bytes`.
    pub(crate) fn has(&self, offset: u64, bytes: &[u8]) -> bool {
        self.contents.lock().has(offset, bytes).unwrap_or(false)
    }

    /// The label at `offset`, if there is one.
    #[inline]
    pub(crate) fn label(&self, offset: u64) -> Result<Option<ResumePoint>, Missing> {
        let known = &self.known_labels[offset as u32 as usize % KNOWN_LABELS];
        let is_label = u64::from(known.load(Relaxed)) == offset || self.find_label(offset, known)?;
        Ok(is_label.then(|| ResumePoint::new(offset, false, self.identity)))
    }

    #[cold]
    fn find_label(&self, offset: u64, known: &AtomicU32) -> Result<bool, Missing> {
        let is_label = self.contents.lock().has(offset, &LABEL)?;
        if is_label {
            known.store(offset as u32, Relaxed);
        }
        Ok(is_label)
    }

    /// The point at which to resume a thread that is about to run the instruction at `offset`.
    pub(crate) fn settle(&self, offset: u64) -> Result<ResumePoint, Missing> {
        let settled = self.contents.lock().around(offset)?.map(|around| around.settle(offset));
        Ok(settled.map_or(ResumePoint::NOWHERE, |(at, cuts_r11)| ResumePoint::new(at, cuts_r11, self.identity)))
    }

    /// Whether the code at `offset` is what the space with this identity has there.
    #[inline]
    pub(crate) fn agrees_with(&self, identity: u64, offset: u64) -> bool {
        identity == self.identity || self.has_inherited(identity, offset)
    }

    #[cold]
    fn has_inherited(&self, identity: u64, offset: u64) -> bool {
        self.contents.lock().object_at(offset).is_some_and(|placed| placed.earlier_spaces.contains(&identity))
    }

    /// As [`Contents::patch`].
    pub(crate) fn patch(&self, offset: u64, may_jump: bool) -> Result<Option<Patch>, OutOfMemory> {
        let mut contents = self.contents.lock();
        let before = contents.patches.size();
        let patch = contents.patch(offset, may_jump);
        self.size.fetch_add(contents.patches.size() - before, Relaxed);
        patch
    }

    pub(crate) fn patch_at(&self, site: u64) -> Option<Patch> {
        self.contents.lock().patches.at(site)
    }

    /// The patch whose stub has this offset.
    pub(crate) fn stub_at(&self, offset: u64) -> Option<Patch> {
        STUBS.contains(&offset).then(|| self.contents.lock().patches.with_stub_at(offset)).flatten()
    }
}

impl Drop for CodeSpace {
    fn drop(&mut self) {
        let Contents { base, present, .. } = self.contents.get_mut();
        for run in present.iter() {
            // SAFETY: these pages were added, and a thread holds the space while it runs, so no one is in them.
            unsafe { pages::remove(*base + run.start..*base + run.end) };
        }
    }
}

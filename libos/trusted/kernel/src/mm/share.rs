//! The pages of a memory object that is *promoted*: one copy, outside every window, to which each mapping is linked.
//!
//! A file's pages are kept in step with it as they are in a window. Each is read-only until a store faults, and *dirty*
//! while it is writable.

use alloc::collections::btree_map::{BTreeMap, Entry};
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use occlum_platform::sharing::Extent;

use super::mappings::{Cause, Clean};
use super::{Backing, give_way, intersect, page_down, page_up, whole_pages, write_back};
use crate::base::*;
use crate::sched::MutexGuard;

/// The bytes that a fault adds if the page before is there.
const BATCH: u64 = 64 << 10;
/// An address space may keep one extent alive for each this many that are left.
const SPARE_FOR_EACH_HELD: usize = 8;

/// A memory object has these behind a mutex. Offsets are the object's.
#[derive(Default)]
pub(super) struct SharedPages {
    /// By their first offsets.
    extents: BTreeMap<u64, Arc<Extent>>,
    /// Alive while the object is promoted.
    share: Weak<Share>,
    /// Whether it is listed for [writing back](write_back).
    may_be_dirty: bool,
}

/// Keeps an object promoted. The last holder writes its pages back and frees them, which may sleep.
pub struct Share(Arc<dyn Backing>);

impl SharedPages {
    pub fn share(&self) -> Option<Arc<Share>> {
        self.share.upgrade()
    }

    /// Whether the last holder of the share has yet to write the pages back.
    pub fn is_ending(&self) -> bool {
        self.share.strong_count() == 0 && !self.extents.is_empty()
    }

    /// The last holder of an earlier share may have yet to free the pages, and then leaves them to this one.
    pub fn promote(&mut self, backing: &Arc<dyn Backing>) -> Arc<Share> {
        self.share().unwrap_or_else(|| {
            let share = Arc::new(Share(backing.clone().without_description()));
            self.share = Arc::downgrade(&share);
            if self.may_be_dirty {
                write_back::list_share(&share);
            }
            share
        })
    }

    /// The runs of pages at `offsets`: each one's extent, that one's first offset, its place there, and its rights.
    fn runs(&self, offsets: &Range<u64>) -> Vec<(&Extent, u64, Range<u64>, Rights)> {
        let mut runs = Vec::new();
        if !offsets.is_empty() {
            for (&start, extent) in self.extents.range(offsets.start / Extent::SIZE * Extent::SIZE..offsets.end) {
                let part =
                    page_down(offsets.start.max(start) - start)..page_up((offsets.end - start).min(Extent::SIZE));
                runs.extend(extent.pages_in(part).into_iter().map(|(run, rights)| (&**extent, start, run, rights)));
            }
        }
        runs
    }

    /// Writes the changed pages at `offsets` to `file`. One that cannot be written stays dirty, and the object keeps
    /// the error for the next sync.
    pub fn write_back(&self, file: &dyn Backing, offsets: Range<u64>, clean: Clean) -> Result<()> {
        let mut result = Ok(());
        for (extent, start, run, _) in self.runs(&offsets).into_iter().filter(|(.., rights)| *rights != Rights::READ) {
            result = result.and(write_back_run(file, extent, start, run, clean));
            give_way();
        }
        result
    }

    /// Brings `offsets` into line with a change to the file. A dirty page gets it from `write`, which is given the
    /// offset of a part and its place in an extent. A clean one is read again when it is next touched.
    pub fn show(&self, offsets: &Range<u64>, write: impl Fn(u64, &Extent, Range<u64>)) {
        for (extent, start, run, rights) in self.runs(offsets) {
            let part = intersect(&(start + run.start..start + run.end), offsets);
            match rights {
                Rights::READ => extent.remove(run),
                _ => write(part.start, extent, part.start - start..part.end - start),
            }
        }
    }

    /// The same after the file has lost its data there.
    pub fn show_hole(&self, offsets: &Range<u64>) {
        let whole = offsets.start.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX)..page_down(offsets.end);
        for (extent, _, run, _) in self.runs(&whole) {
            extent.remove(run);
            give_way();
        }
        self.show(offsets, |_, extent, part| extent.zero(part));
    }
}

fn write_back_run(file: &dyn Backing, extent: &Extent, start: u64, run: Range<u64>, clean: Clean) -> Result<()> {
    if clean == Clean::All {
        // This comes first, so that a store is either seen below or faults.
        extent.set_writable(run.clone(), false);
    }
    let (mut ours, mut theirs) = (vec![0; PAGE as usize], vec![0; PAGE as usize]);
    let (mut unchanged, mut result) = (rangemap::RangeSet::new(), Ok(()));
    for page in run.step_by(PAGE as usize) {
        extent.read(page, &mut ours);
        match file.write_back(start + page, &ours, &mut theirs) {
            Ok(false) if clean == Clean::Unchanged => unchanged.insert(page..page + PAGE),
            Ok(_) => {}
            Err(error) => {
                extent.set_writable(page..page + PAGE, true);
                result = Err(error);
            }
        }
    }
    unchanged.into_iter().try_for_each(|run| write_back_run(file, extent, start, run, Clean::All)).and(result)
}

impl Share {
    fn pages(&self) -> MutexGuard<'_, SharedPages> {
        self.0.object().shared_pages()
    }

    /// The extents for `offsets`, each with the part that it holds. The address space keeps `held` alive already. The
    /// caller links them, or else calls [`Self::tidy`], also after a failure.
    pub(super) fn extents(&self, offsets: Range<u64>, held: usize) -> Result<Vec<(Range<u64>, Arc<Extent>)>> {
        let (mut pages, mut found) = (self.pages(), Vec::new());
        for start in (offsets.start / Extent::SIZE * Extent::SIZE..offsets.end).step_by(Extent::SIZE as usize) {
            let extent = match pages.extents.entry(start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(_) if Extent::spare_count() <= SPARE_FOR_EACH_HELD * (held + found.len()) => {
                    return Err(ENOMEM.because("the addresses for shared memory that are left are kept for others"));
                }
                Entry::Vacant(place) => place.insert(Arc::new(Extent::new()?)),
            };
            found.push((intersect(&(start..start + Extent::SIZE), &offsets), extent.clone()));
        }
        Ok(found)
    }

    pub(super) fn extent_count(&self) -> usize {
        self.pages().extents.len()
    }

    /// Bytes in its pages, whether or not a window is linked to them.
    pub(super) fn size(&self) -> u64 {
        self.pages().extents.values().map(|extent| extent.size()).sum()
    }

    /// Gives the page at `offset`, which is linked, the rights that an access needs.
    pub(super) fn resolve(self: &Arc<Self>, offset: u64, needed: Rights) -> core::result::Result<(), Cause> {
        let mut pages = self.pages();
        let start = offset / Extent::SIZE * Extent::SIZE;
        let (extent, page) = (pages.extents[&start].clone(), whole_pages(&(offset - start..offset - start + 1)));
        if extent.pages_in(page.clone()).is_empty() {
            let is_in_order = page.start > 0 && !extent.pages_in(page.start - PAGE..page.start).is_empty();
            let batch = page.start..Extent::SIZE.min(page.start + BATCH);
            if !is_in_order || self.fill(&extent, start, batch).is_err() {
                self.fill(&extent, start, page.clone())?;
            }
        }
        if needed == Rights::WRITE && extent.pages_in(page.clone())[0].1 == Rights::READ {
            self.0.reserve(start + page.start).map_err(|_| Cause::NoData)?;
            extent.set_writable(page, true);
            if self.0.is_durable() && !core::mem::replace(&mut pages.may_be_dirty, true) {
                write_back::list_share(self);
            }
        }
        Ok(())
    }

    /// Adds the pages of `range` that have data, if the first does.
    fn fill(&self, extent: &Extent, start: u64, range: Range<u64>) -> core::result::Result<(), Cause> {
        let mut bytes = None;
        let length = match self.0.anonymous_size() {
            Some(size) => range.end.min(size.saturating_sub(start)).saturating_sub(range.start),
            None => {
                let bytes = bytes.insert(vec![0; (range.end - range.start) as usize]);
                page_up(self.0.read_at(start + range.start, bytes).unwrap_or(0) as u64)
            }
        };
        match length {
            0 => extent.remove_stray_page(range.start).map_err(Cause::from).and(Err(Cause::NoData)),
            _ => Ok(extent.add(range.start..range.start + length, bytes.as_deref())?),
        }
    }

    pub(super) fn write_back(&self, offsets: Range<u64>, clean: Clean) -> Result<()> {
        self.pages().write_back(&*self.0, offsets, clean)
    }

    /// Writes back on the timer, and returns whether any page is still dirty.
    pub(super) fn write_back_in_time(&self) -> bool {
        let mut pages = self.pages();
        let _ = pages.write_back(&*self.0, 0..u64::MAX, Clean::Unchanged);
        pages.may_be_dirty = pages.runs(&(0..u64::MAX)).iter().any(|(.., rights)| *rights != Rights::READ);
        pages.may_be_dirty
    }

    /// Frees what the file has too, at `offsets`, where no window is linked any more.
    pub(super) fn tidy(&self, offsets: Range<u64>) {
        let mut pages = self.pages();
        let first = offsets.start / Extent::SIZE * Extent::SIZE;
        let unlinked = pages.extents.range(first..offsets.end).filter(|(_, extent)| Arc::strong_count(extent) == 1);
        for start in unlinked.map(|(&start, _)| start).collect::<Vec<_>>() {
            let is_saved = match self.0.anonymous_size() {
                Some(_) => pages.extents[&start].size() == 0,
                None => pages.write_back(&*self.0, start..start + Extent::SIZE, Clean::None).is_ok(),
            };
            if is_saved {
                pages.extents.remove(&start);
                give_way();
            }
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut pages = self.pages();
        if pages.share.strong_count() == 0 {
            if self.0.anonymous_size().is_none() {
                // As on Linux, only a later sync can report a failure.
                let _ = pages.write_back(&*self.0, 0..u64::MAX, Clean::None);
            }
            while pages.extents.pop_first().is_some() {
                give_way();
            }
        }
    }
}

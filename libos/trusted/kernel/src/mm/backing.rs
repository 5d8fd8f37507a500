//! Mapped files. A page of a mapping is a copy, so shared ones are kept in step with their file by hand: dirty pages are
//! [written back](super::write_back) before the file is read or synced, and a change to the file updates or drops the
//! copies.
//!
//! That cannot keep two copies of one page in step while either can be written, so such a mapping is refused.
//!
//! An address space is locked before a file system, never after. Several are locked in the order of their addresses.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use occlum_platform::{Inaccessible, Page, Window, pool};

use super::region::View;
use super::space::Space;
use super::write_back::Clean;
use super::{EVERYWHERE, Memory, intersect, page_down, page_up};
use crate::prelude::*;
use crate::sched::MutexGuard;

/// A file that can be mapped. These methods must not call the hooks of [`SharedMappings`], or copy to or from a SIP.
pub trait Backing: Send + Sync {
    /// Fills `bytes`, or as much of it as the file has.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<usize>;

    /// Overwrites bytes that the file has. It never makes the file longer.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Claims the space that `write_at` will need for the page at `offset`.
    fn reserve(&self, offset: u64) -> Result<()>;

    /// Waits for the end of a write or a change of size that is under way. The caller must hold no lock.
    fn await_changes(&self);

    /// Makes earlier writes durable.
    fn sync(&self) -> Result<()>;

    /// The same for every `Backing` of one file.
    fn shared_mappings(&self) -> &SharedMappings;

    /// For `/proc/self/maps`.
    fn path(&self) -> Vec<u8>;
}

/// The address spaces that have shared mappings of one file. The file system calls the hooks with neither its own lock
/// nor a SIP's memory held.
#[derive(Default)]
pub struct SharedMappings {
    /// In the order of their addresses.
    spaces: SpinLock<Vec<Weak<Mutex<Space>>>>,
    any: AtomicBool,
    /// Why a write-back has failed since the last sync.
    failure: SpinLock<Option<Error>>,
}

/// One mapping of part of a file.
struct Mapped {
    addresses: Range<u64>,
    view: View,
    writable: bool,
}

impl View {
    /// Lets the file know that `memory` has this shared view, or is about to. The caller must hold no lock.
    pub(super) fn register(&self, memory: &Memory) {
        let mappings = self.backing.shared_mappings();
        let mut spaces = mappings.spaces.lock();
        spaces.retain(|space| space.strong_count() > 0);
        if let Err(place) = spaces.binary_search_by_key(&Arc::as_ptr(&memory.space), Weak::as_ptr) {
            spaces.insert(place, Arc::downgrade(&memory.space));
        }
        mappings.any.store(true, Ordering::SeqCst);
        drop(spaces);
        // A change that began earlier may not have found this address space.
        self.backing.await_changes();
    }
}

impl SharedMappings {
    #[inline]
    fn spaces(&self) -> Vec<Arc<Mutex<Space>>> {
        match self.any.load(Ordering::SeqCst) {
            true => self.spaces.lock().iter().filter_map(Weak::upgrade).collect(),
            false => Vec::new(),
        }
    }

    /// The mappings of `offsets` that `space` has, cut down to those.
    fn mapped_in(&self, space: &Space, offsets: &Range<u64>) -> Vec<Mapped> {
        let cut = |Mapped { addresses, view, writable }| {
            let part = intersect(offsets, &(view.offset_of(addresses.start)..view.offset_of(addresses.end)));
            let addresses = part.start.wrapping_sub(view.bias)..part.end.wrapping_sub(view.bias);
            let is_ours = core::ptr::eq(view.backing.shared_mappings(), self) && !part.is_empty();
            is_ours.then_some(Mapped { addresses, view, writable })
        };
        space.shared_in(EVERYWHERE).filter_map(cut).collect()
    }

    /// Calls `visit` for each mapping of `offsets`, and returns the first error.
    #[inline]
    fn each(&self, offsets: Range<u64>, mut visit: impl FnMut(&mut Space, Mapped) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        for space in self.spaces() {
            let mut space = space.lock();
            for mapped in self.mapped_in(&space, &offsets) {
                result = result.and(visit(&mut space, mapped));
            }
        }
        result
    }

    /// Runs `change`, which returns the offsets that it has changed, and then `show` for each mapping of those. No page
    /// is written back in between, which would undo the change.
    #[inline]
    fn change(
        &self,
        change: impl FnOnce() -> Result<Range<u64>>,
        show: impl Fn(&mut Space, Mapped),
    ) -> Result<Range<u64>> {
        if !self.any.load(Ordering::SeqCst) {
            return change();
        }
        let spaces = self.spaces();
        let locked: Vec<_> = spaces.iter().map(|space| space.lock()).collect();
        let offsets = change()?;
        for mut space in locked {
            self.mapped_in(&space, &offsets).into_iter().for_each(|mapped| show(&mut space, mapped));
        }
        Ok(offsets)
    }

    /// Writes back what the mappings have changed at `offsets`. Call it before reading those.
    #[inline]
    pub fn before_read(&self, offsets: Range<u64>) -> Result<()> {
        self.each(offsets, |space, mapped| space.write_back(whole_pages(&mapped.addresses), Clean::None))
    }

    /// Writes back all that the mappings have changed, and reports any failure to do so since the last sync.
    pub fn before_sync(&self) -> Result<()> {
        let written = self.each(0..u64::MAX, |space, mapped| space.write_back(mapped.addresses, Clean::All));
        self.take_failure().and(written)
    }

    pub(super) fn note_failure(&self, error: Error) {
        *self.failure.lock() = Some(error);
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Runs `write`, which gives the file some of `bytes` at `offset` and returns how many, and shows the mappings.
    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8], write: impl FnOnce() -> Result<usize>) -> Result<usize> {
        let show = |space: &mut Space, Mapped { addresses, view, .. }| {
            space.show(addresses, |window, part| {
                let start = (view.offset_of(part.start) - offset) as usize;
                window.write(part.start, &bytes[start..][..(part.end - part.start) as usize])
            });
        };
        let written = self.change(|| Ok(offset..offset + write()? as u64), show)?;
        Ok((written.end - written.start) as usize)
    }

    /// Runs `discard`, which leaves the file with no data at `offsets`, and shows the mappings.
    pub fn discard(&self, offsets: Range<u64>, discard: impl FnOnce() -> Result<()>) -> Result<()> {
        let show = |space: &mut Space, Mapped { addresses, .. }| {
            // The pages at the two ends may hold stores that are to be kept.
            if !pool::is_used() {
                space.drop_pages(page_up(addresses.start)..page_down(addresses.end), Window::park);
            }
            space.show(addresses, Window::zero);
        };
        self.change(|| discard().and(Ok(offsets)), show).map(drop)
    }

    /// Whether any mapping can write to the file, or could be allowed to.
    pub fn is_writable(&self) -> bool {
        self.each(0..u64::MAX, |_, mapped| if mapped.view.may_write { Err(EPERM.because("found one")) } else { Ok(()) })
            .is_err()
    }

    /// Checks that a mapping of `offsets`, which replaces what `memory` has at `replaced`, could be kept in step with
    /// the others. The caller holds [`admission`] until it has made the mapping.
    pub(super) fn admit(
        &self,
        offsets: Range<u64>,
        writable: bool,
        memory: &Memory,
        replaced: &Range<u64>,
    ) -> Result<()> {
        self.each(offsets, |owner, other| {
            let is_own = owner.this.as_ptr() == Arc::as_ptr(&memory.space);
            let goes_away = is_own && intersect(&other.addresses, replaced) == other.addresses;
            match (writable || other.writable) && !goes_away {
                true => {
                    Err(ENODEV.because("MAP_SHARED cannot give a second view of a file's pages while one is writable"))
                }
                false => Ok(()),
            }
        })
    }
}

pub(super) fn admission() -> MutexGuard<'static, ()> {
    static ADMISSION: Mutex<()> = Mutex::new(());
    ADMISSION.lock()
}

pub(super) fn whole_pages(addresses: &Range<u64>) -> Range<u64> {
    page_down(addresses.start)..page_up(addresses.end)
}

impl Memory {
    /// The shared mappings of files in `range`.
    pub(super) fn shared_views(&self, range: Range<u64>) -> Vec<(Range<u64>, View)> {
        self.space.lock().shared_in(range).map(|mapped| (mapped.addresses, mapped.view)).collect()
    }
}

impl Space {
    fn shared_in(&self, range: Range<u64>) -> impl Iterator<Item = Mapped> {
        self.regions.overlapping(range.clone()).filter_map(move |(whole, region)| {
            let view = region.shared_view()?.clone();
            Some(Mapped { addresses: intersect(whole, &range), view, writable: region.is_writable() })
        })
    }

    /// Brings a mapping's `addresses` into line with a change to their file. A dirty page gets it from `write`, which
    /// leaves the stores to its other bytes alone, and a clean one is read again when it is next touched.
    fn show(
        &mut self,
        addresses: Range<u64>,
        write: impl Fn(&Window, Range<u64>) -> core::result::Result<(), Inaccessible>,
    ) {
        for (run, page) in self.window.pages_in(whole_pages(&addresses)) {
            let part = intersect(&run, &addresses);
            if pool::is_used() || page == Page::WRITABLE {
                self.overwrite(&part, |window| write(window, part.clone()));
            } else {
                self.drop_pages(run, Window::park);
            }
        }
    }
}

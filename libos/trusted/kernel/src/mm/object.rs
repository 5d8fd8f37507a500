//! Memory objects: what mappings map.
//!
//! An enclave cannot map one page at two addresses. So at first an object's pages lie in the windows that map them, and
//! a file's are copies, which the object keeps in step with the file: dirty ones are written back before the file is
//! read or synced, and a change to the file updates or drops them. That cannot work for two copies of one page while
//! either can be written. The object is then *promoted*, and holds [one copy](super::share) itself.
//!
//! Address spaces are locked in the order of their addresses, then an object's pages, and then a file system.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use occlum_platform::backend;
use spin::Once;

use super::futex::Futexes;
use super::locks::lock_all;
use super::mappings::{Clean, Mapped, Mappings};
use super::region::View;
use super::share::{Share, SharedPages};
use super::{EVERYWHERE, intersect, whole_pages};
use crate::base::*;
use crate::sched::{self, Mutex, MutexGuard};
use crate::time::Deadline;

/// A file that can be mapped. These methods must not call the hooks of [`MemoryObject`], or copy to or from a SIP.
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

    /// Makes a hole in the file. Unlike the others this calls the hooks, so the caller must hold no lock.
    fn punch(&self, _offsets: Range<u64>) -> Result<()> {
        Err(EOPNOTSUPP.because("the file cannot have holes"))
    }

    /// Its size, if it is no file. None of the methods above is called then, but `await_changes`.
    fn anonymous_size(&self) -> Option<u64> {
        None
    }

    /// Whether it outlasts the run, so that stores must reach it in time.
    fn is_durable(&self) -> bool;

    /// The same file, without keeping a description of it open.
    fn without_description(self: Arc<Self>) -> Arc<dyn Backing>;

    /// The same for every `Backing` of one file.
    fn object(&self) -> &MemoryObject;

    /// For `/proc/self/maps`.
    fn path(&self) -> Vec<u8>;
}

/// A file's mapped pages, shared anonymous memory, or a process's private memory. The file system calls the hooks with
/// neither its own lock nor a SIP's memory held.
#[derive(Default)]
pub struct MemoryObject {
    /// The address spaces that share it and so may hold its pages, in the order of their addresses.
    spaces: SpinLock<Vec<Weak<Mutex<Mappings>>>>,
    any: AtomicBool,
    /// Its own pages, and which are dirty. It has none unless it is promoted.
    pages: Once<Box<Mutex<SharedPages>>>,
    /// Why a write-back has failed since the last sync.
    failure: SpinLock<Option<Error>>,
    futexes: Once<Arc<Futexes>>,
}

impl View {
    /// Lets the file know that `space` has this shared view, or is about to. The caller must hold no lock.
    pub(super) fn register(&self, space: &Arc<Mutex<Mappings>>) {
        let object = self.backing.object();
        let mut spaces = object.spaces.lock();
        spaces.retain(|space| space.strong_count() > 0);
        if let Err(place) = spaces.binary_search_by_key(&Arc::as_ptr(space), Weak::as_ptr) {
            spaces.insert(place, Arc::downgrade(space));
        }
        object.any.store(true, Ordering::SeqCst);
        drop(spaces);
        // A change that began earlier may not have found this address space.
        self.backing.await_changes();
    }
}

impl dyn Backing + '_ {
    /// Gives the file the `page` at `offset` if that differs, and returns whether it did. A failure also sticks to the
    /// object until the next sync. `scratch` is as long as a page.
    pub(super) fn write_back(&self, offset: u64, page: &[u8], scratch: &mut [u8]) -> Result<bool> {
        let outcome = self.read_at(offset, scratch).and_then(|length| {
            let has_changed = page[..length] != scratch[..length];
            if has_changed { self.write_at(offset, &page[..length]) } else { Ok(()) }.and(Ok(has_changed))
        });
        outcome.inspect_err(|error| *self.object().failure.lock() = Some(*error))
    }
}

impl MemoryObject {
    pub(super) fn futexes(&self) -> &Arc<Futexes> {
        self.futexes.call_once(Arc::default)
    }

    pub(super) fn shared_pages(&self) -> MutexGuard<'_, SharedPages> {
        self.pages.call_once(Box::default).lock()
    }

    /// If there is none, the file has all that an earlier one held.
    fn share(&self) -> Option<Arc<Share>> {
        const NAP: u64 = 50_000;

        loop {
            let pages = self.pages.get()?.lock();
            match pages.share() {
                None if pages.is_ending() => drop(pages),
                share => return share,
            }
            sched::sleep_until(Deadline::after(NAP));
        }
    }

    /// How many mappings it has, in all address spaces.
    pub fn mapping_count(&self) -> usize {
        let mut count = 0;
        let _ = self.each(0..u64::MAX, |_, _| {
            count += 1;
            Ok(())
        });
        count
    }

    #[inline]
    fn spaces(&self) -> Vec<Arc<Mutex<Mappings>>> {
        match self.any.load(Ordering::SeqCst) {
            true => self.spaces.lock().iter().filter_map(Weak::upgrade).collect(),
            false => Vec::new(),
        }
    }

    /// The mappings of `offsets` that `space` has, cut down to those.
    fn mapped_in(&self, space: &Mappings, offsets: &Range<u64>) -> Vec<Mapped> {
        let cut = |Mapped { addresses, view, writable }| {
            let part = intersect(offsets, &(view.offset_of(addresses.start)..view.offset_of(addresses.end)));
            let addresses = part.start.wrapping_sub(view.bias)..part.end.wrapping_sub(view.bias);
            let is_ours = core::ptr::eq(view.backing.object(), self) && !part.is_empty();
            is_ours.then_some(Mapped { addresses, view, writable })
        };
        space.shared_in(EVERYWHERE).filter_map(cut).collect()
    }

    /// Calls `visit` for each mapping of `offsets`, and returns the first error.
    #[inline]
    fn each(&self, offsets: Range<u64>, mut visit: impl FnMut(&mut Mappings, Mapped) -> Result<()>) -> Result<()> {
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
        show: impl Fn(&mut Mappings, Mapped),
        show_own: impl Fn(&SharedPages, &Range<u64>),
    ) -> Result<Range<u64>> {
        if !self.any.load(Ordering::SeqCst) {
            return change();
        }
        let spaces = self.spaces();
        let locked = lock_all(&spaces.iter().map(Arc::as_ref).collect::<Vec<_>>());
        let own = self.pages.get().map(|pages| pages.lock());
        let offsets = change()?;
        own.inspect(|own| show_own(own, &offsets));
        for mut space in locked {
            self.mapped_in(&space, &offsets).into_iter().for_each(|mapped| show(&mut space, mapped));
        }
        Ok(offsets)
    }

    /// Writes back what the mappings have changed at `offsets`. Call it before reading those.
    #[inline]
    pub fn before_read(&self, offsets: Range<u64>) -> Result<()> {
        if !self.any.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.write_back(offsets, Clean::None)
    }

    pub(super) fn write_back(&self, offsets: Range<u64>, clean: Clean) -> Result<()> {
        let written =
            self.each(offsets.clone(), |space, mapped| space.write_back(whole_pages(&mapped.addresses), clean));
        let Some(share) = self.share() else { return written };
        written.and(share.write_back(offsets, clean))
    }

    /// Writes back all that the mappings have changed, and reports any failure to do so since the last sync.
    pub fn before_sync(&self) -> Result<()> {
        let written = self.write_back(0..u64::MAX, Clean::All);
        self.take_failure().and(written)
    }

    pub(super) fn take_failure(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Runs `write`, which gives the file some of `bytes` at `offset` and returns how many, and shows the mappings.
    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8], write: impl FnOnce() -> Result<usize>) -> Result<usize> {
        let show = |space: &mut Mappings, Mapped { addresses, view, .. }| {
            space.show(addresses, |window, part| {
                let start = (view.offset_of(part.start) - offset) as usize;
                window.write(part.start, &bytes[start..][..(part.end - part.start) as usize])
            });
        };
        let show_own = |own: &SharedPages, written: &Range<u64>| {
            own.show(written, |start, extent, part| {
                extent.write(part.start, &bytes[(start - offset) as usize..][..(part.end - part.start) as usize]);
            });
        };
        let written = self.change(|| Ok(offset..offset + write()? as u64), show, show_own)?;
        Ok((written.end - written.start) as usize)
    }

    /// Runs `discard`, which leaves the file with no data at `offsets`, and shows the mappings.
    pub fn discard(&self, offsets: Range<u64>, discard: impl FnOnce() -> Result<()>) -> Result<()> {
        let show = |space: &mut Mappings, mapped: Mapped| space.show_hole(mapped.addresses);
        self.change(|| discard().and(Ok(offsets)), show, SharedPages::show_hole).map(drop)
    }

    /// Whether any mapping can write to the file, or could be allowed to.
    pub fn is_writable(&self) -> bool {
        self.each(0..u64::MAX, |_, mapped| if mapped.view.may_write { Err(EPERM.because("found one")) } else { Ok(()) })
            .is_err()
    }
}

impl View {
    /// Readies the object for a mapping of `offsets` through this view, which replaces what `space` has at `replaced`.
    /// Returns the share that it must have, if any. The caller holds [`admission`] until it has made the mapping.
    pub(super) fn admit(
        &self,
        offsets: Range<u64>,
        writable: bool,
        space: &Mutex<Mappings>,
        replaced: &Range<u64>,
    ) -> Result<Option<Arc<Share>>> {
        let (object, mut has_conflict) = (self.backing.object(), false);
        let share = object.share();
        // Anonymous memory has no file from which to make a second copy.
        let is_exclusive = writable || self.backing.anonymous_size().is_some();
        object.each(offsets, |owner, other| {
            let goes_away = owner.are_in(space) && intersect(&other.addresses, replaced) == other.addresses;
            has_conflict |=
                other.view.share.is_none() && (share.is_some() || (is_exclusive || other.writable) && !goes_away);
            Ok(())
        })?;
        if has_conflict { self.promote().map(Some) } else { Ok(share) }
    }

    /// Moves the object's pages out of all windows. The caller holds [`admission`], and no other lock. After a failure
    /// some may be left in a window, where no other mapping has them.
    pub(super) fn promote(&self) -> Result<Arc<Share>> {
        if !backend::guards().has_relative_pointers() {
            return Err(ENODEV.because("with MPX guards there is no second view of shared pages while one is writable"));
        }
        let object = self.backing.object();
        let spaces = object.spaces();
        let mut locked = lock_all(&spaces.iter().map(Arc::as_ref).collect::<Vec<_>>());
        let share = object.shared_pages().promote(&self.backing);
        for space in &mut locked {
            for mapped in object.mapped_in(space, &(0..u64::MAX)).into_iter().filter(|it| it.view.share.is_none()) {
                space.promote(mapped.addresses, &share)?;
            }
        }
        Ok(share)
    }

    /// A view of `backing` that is promoted from the start, and keeps its pages while it has no mapping.
    pub fn promoted(backing: Arc<dyn Backing>) -> Result<Self> {
        let (view, _admission) = (Self::new(backing, 0, true, true), admission());
        Ok(Self { share: Some(view.promote()?), ..view })
    }

    pub fn read_only(self) -> Self {
        Self { may_write: false, ..self }
    }
}

pub(super) fn admission() -> MutexGuard<'static, ()> {
    static ADMISSION: Mutex<()> = Mutex::new(());
    ADMISSION.lock()
}

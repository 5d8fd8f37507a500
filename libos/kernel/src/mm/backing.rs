//! Mapped files. A page of a mapping is a copy, so shared ones are kept in step with their file by hand: dirty pages are
//! written back before the file is read or synced, and a write to the file updates or drops the copies.
//!
//! That cannot keep two copies of one page in step while either can be written, so such a mapping is refused.
//!
//! An address space is locked before a file system, never after.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use occlum_abi::PAGE;
use occlum_platform::{Page, pool};

use super::region::View;
use super::space::Space;
use super::{EVERYWHERE, Memory, intersect, page_down};
use crate::prelude::*;
use crate::sched::MutexGuard;

/// A file that can be mapped. These methods must not call the hooks of [`SharedMappings`], or copy to or from a SIP.
pub trait Backing: Send + Sync {
    /// Fills `bytes`, or as much of it as the file has.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<usize>;

    /// Overwrites bytes that the file has. It never makes the file longer.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Makes earlier writes durable.
    fn sync(&self) -> Result<()>;

    /// The same for every `Backing` of one file.
    fn shared_mappings(&self) -> &SharedMappings;

    /// For `/proc/self/maps`.
    fn path(&self) -> Vec<u8>;
}

/// The address spaces that have shared mappings of one file. The file system calls the hooks with no lock held.
#[derive(Default)]
pub struct SharedMappings {
    memories: SpinLock<Vec<Weak<Memory>>>,
    any: AtomicBool,
}

/// One mapping of part of a file.
struct Mapped {
    addresses: Range<u64>,
    view: View,
    writable: bool,
}

impl SharedMappings {
    pub(super) fn register(&self, memory: &Arc<Memory>) {
        let mut memories = self.memories.lock();
        memories.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(memory));
        memories.push(Arc::downgrade(memory));
        self.any.store(true, Ordering::SeqCst);
    }

    /// Calls `visit` for each mapping of `offsets`, cut down to those.
    fn each(
        &self,
        offsets: Range<u64>,
        mut visit: impl FnMut(&Memory, &mut Space, Mapped) -> Result<()>,
    ) -> Result<()> {
        if !self.any.load(Ordering::SeqCst) {
            return Ok(());
        }
        let memories = self.memories.lock().clone();
        for memory in memories.iter().filter_map(Weak::upgrade) {
            let mut space = memory.space.lock();
            for Mapped { addresses, view, writable } in space.shared_in(EVERYWHERE) {
                let part = intersect(&offsets, &(view.offset_of(addresses.start)..view.offset_of(addresses.end)));
                if core::ptr::eq(view.backing.shared_mappings(), self) && !part.is_empty() {
                    let addresses = part.start.wrapping_sub(view.bias)..part.end.wrapping_sub(view.bias);
                    visit(&memory, &mut space, Mapped { addresses, view, writable })?;
                }
            }
        }
        Ok(())
    }

    /// Writes back what the mappings have changed at `offsets`. Call it before reading those, and before a sync.
    pub fn before_read(&self, offsets: Range<u64>) -> Result<()> {
        self.each(offsets, |_, space, mapped| space.write_back(whole_pages(&mapped.addresses)))
    }

    /// Shows the mappings that the file now has `bytes` at `offset`.
    pub fn after_write(&self, offset: u64, bytes: &[u8]) {
        let _ = self.each(offset..offset.saturating_add(bytes.len() as u64), |_, space, mapped| {
            for (run, page) in space.window.pages_in(whole_pages(&mapped.addresses)) {
                let part = intersect(&run, &mapped.addresses);
                let bytes =
                    &bytes[(mapped.view.offset_of(part.start) - offset) as usize..][..(part.end - part.start) as usize];
                if pool::is_used() {
                    space.overwrite(&part, |window| window.write(part.start, bytes));
                } else if page != Page::WRITABLE || space.window.write(part.start, bytes).is_err() {
                    space.window.remove(run);
                }
            }
            Ok(())
        });
    }

    /// Shows the mappings that the file has no data at `offsets` any more: it was truncated, or has a hole there.
    pub fn after_discard(&self, offsets: Range<u64>) {
        let _ = self.each(offsets, |_, space, mapped| {
            if pool::is_used() {
                space.overwrite(&mapped.addresses, |window| window.zero(mapped.addresses.clone()));
                return Ok(());
            }
            // The pages at the two ends may hold changes that are to be kept.
            space.zero(mapped.addresses.clone());
            space.write_back_quietly(whole_pages(&mapped.addresses));
            space.window.remove(whole_pages(&mapped.addresses));
            Ok(())
        });
    }

    /// Whether any mapping can write to the file, or could be allowed to.
    pub fn is_writable(&self) -> bool {
        self.each(
            0..u64::MAX,
            |_, _, mapped| if mapped.view.may_write { Err(EPERM.because("found one")) } else { Ok(()) },
        )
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
        self.each(offsets, |owner, _, other| {
            let goes_away = core::ptr::eq(owner, memory) && intersect(&other.addresses, replaced) == other.addresses;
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
    page_down(addresses.start)..super::page_up(addresses.end)
}

impl Memory {
    /// Lets the files know of the mappings that a forked child has inherited.
    pub(super) fn register_shared_views(self: &Arc<Self>) {
        for mapped in self.space.lock().shared_in(EVERYWHERE) {
            mapped.view.backing.shared_mappings().register(self);
        }
    }

    /// The shared mappings of files in `range`.
    pub(super) fn shared_views(&self, range: Range<u64>) -> Vec<(Range<u64>, View)> {
        self.space.lock().shared_in(range).into_iter().map(|mapped| (mapped.addresses, mapped.view)).collect()
    }
}

impl Space {
    fn shared_in(&self, range: Range<u64>) -> Vec<Mapped> {
        let shared = self.regions.overlapping(&range).filter_map(|(whole, region)| {
            let view = region.shared_view()?.clone();
            Some(Mapped { addresses: intersect(whole, &range), view, writable: region.is_writable() })
        });
        shared.collect()
    }

    /// Writes the changed pages of shared mappings in `range` to their files.
    pub fn write_back(&self, range: Range<u64>) -> Result<()> {
        for Mapped { addresses, view, .. } in self.shared_in(range).into_iter().filter(|mapped| mapped.writable) {
            let (mut ours, mut theirs) = (vec![0; PAGE as usize], vec![0; PAGE as usize]);
            let dirty = self.window.pages_in(addresses).into_iter().filter(|(_, page)| *page == Page::WRITABLE);
            for address in dirty.flat_map(|(run, _)| run.step_by(PAGE as usize)) {
                // A page stays writable once written back, so only its bytes tell whether it has changed again.
                self.window.read(address, &mut ours).expect("the page is writable");
                let length = view.backing.read_at(view.offset_of(address), &mut theirs)?;
                if ours[..length] != theirs[..length] {
                    view.backing.write_at(view.offset_of(address), &ours[..length])?;
                }
            }
        }
        Ok(())
    }

    /// For unmapping, which on Linux cannot report a failure to write either. Only `msync` and `fsync` can.
    pub fn write_back_quietly(&self, range: Range<u64>) {
        let _ = self.write_back(range);
    }
}

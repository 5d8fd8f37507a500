//! A piece of shared memory, outside every window.

use alloc::vec::Vec;
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::layout::{ARENA, ENCLAVE_SIZE, EXTENT_SIZE, EXTENT_STRIDE};
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;
use spin::RwLock;

use crate::backend;
use crate::bases::{Base, Bases};
use crate::copy::{occlum_fill, occlum_move};
use crate::pages::{self, OutOfMemory};

static BASES: Bases = Bases::new(ARENA..ENCLAVE_SIZE, EXTENT_STRIDE);

/// Offsets count from its start, and ranges of pages are whole. Nothing here sleeps.
pub struct Extent {
    base: Base,
    /// A page is readable or writable for every window that is linked to it. A copy holds this for reading.
    pages: RwLock<RangeMap<u64, Rights>>,
}

fn clip(run: &Range<u64>, to: &Range<u64>) -> Range<u64> {
    run.start.max(to.start)..run.end.min(to.end)
}

impl Extent {
    pub const SIZE: u64 = EXTENT_SIZE;

    pub fn new() -> Result<Self, OutOfMemory> {
        Ok(Self { base: BASES.take()?, pages: RwLock::default() })
    }

    /// How many more there can be.
    pub fn spare_count() -> usize {
        BASES.spare_count()
    }

    pub(super) fn address(&self) -> u64 {
        self.base.address()
    }

    fn addresses(&self, range: &Range<u64>) -> Range<u64> {
        assert!((range.start | range.end).is_multiple_of(PAGE) && range.start < range.end && range.end <= Self::SIZE);
        self.address() + range.start..self.address() + range.end
    }

    /// The parts of `range` that have pages.
    pub fn pages_in(&self, range: Range<u64>) -> Vec<(Range<u64>, Rights)> {
        self.pages.read().overlapping(&range).map(|(run, &rights)| (clip(run, &range), rights)).collect()
    }

    /// Bytes in its pages.
    pub fn size(&self) -> u64 {
        self.pages.read().iter().map(|(run, _)| run.end - run.start).sum()
    }

    /// Adds pages where `range` has none. They are read-only and hold `bytes`, or else are writable and hold zeros.
    pub fn add(&self, range: Range<u64>, bytes: Option<&[u8]>) -> Result<(), OutOfMemory> {
        let mut pages = self.pages.write();
        for gap in pages.gaps(&range).collect::<Vec<_>>() {
            let addresses = self.addresses(&gap);
            let part = bytes.map(|bytes| &bytes[(gap.start - range.start) as usize..(gap.end - range.start) as usize]);
            // SAFETY: the pages are this extent's, and do not exist.
            unsafe {
                match part {
                    Some(part) => pages::add_filled(addresses.start, part, Rights::READ),
                    None => pages::add_zeroed(addresses),
                }
            }?;
            pages.insert(gap, if part.is_some() { Rights::READ } else { Rights::READ_WRITE });
        }
        Ok(())
    }

    /// On return no CPU has the old rights.
    pub fn set_writable(&self, range: Range<u64>, is_writable: bool) {
        let (mut pages, new) = (self.pages.write(), if is_writable { Rights::READ_WRITE } else { Rights::READ });
        let others = pages.overlapping(&range).filter(|(_, old)| **old != new);
        for (run, old) in others.map(|(run, &old)| (clip(run, &range), old)).collect::<Vec<_>>() {
            // SAFETY: the pages exist, hold data and have the old rights.
            unsafe { backend::pages().change_rights(self.addresses(&run), old, new) };
            pages.insert(run, new);
        }
    }

    pub fn remove(&self, range: Range<u64>) {
        let mut pages = self.pages.write();
        for (run, _) in pages.overlapping(&range) {
            // SAFETY: the pages exist, and the lock keeps every copy out.
            unsafe { pages::remove(self.addresses(&clip(run, &range))) };
        }
        pages.remove(range);
    }

    /// Gives back the page that the driver has added for an access to `offset`, which is to have none.
    pub fn remove_stray_page(&self, offset: u64) -> Result<(), OutOfMemory> {
        let (pages, page) = (self.pages.write(), offset / PAGE * PAGE);
        if pages.contains_key(&page) {
            return Ok(());
        }
        // SAFETY: the page is this extent's, does not exist, and the lock keeps it so.
        unsafe { pages::remove_stray(self.addresses(&(page..page + PAGE)).start) }
    }

    /// Calls `copy` with the address of `offset` and how many bytes from there have the rights, if any does.
    pub(super) fn with_run<T>(&self, offset: u64, needed: Rights, copy: impl FnOnce(*mut u8, u64) -> T) -> Option<T> {
        let pages = self.pages.read();
        let (run, _) = pages.get_key_value(&offset).filter(|(_, rights)| rights.contains(needed))?;
        Some(copy((self.address() + offset) as *mut u8, run.end - offset))
    }

    /// The same for a range that must lie in one run of pages.
    fn with_all(&self, offset: u64, length: usize, needed: Rights, copy: impl FnOnce(*mut u8)) {
        let copied = self.with_run(offset, needed, |address, size| (length as u64 <= size).then(|| copy(address)));
        copied.flatten().expect("the pages have the rights");
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) {
        // SAFETY: the pages are readable, and stay so meanwhile.
        self.with_all(offset, bytes.len(), Rights::READ, |from| unsafe {
            occlum_move(bytes.as_mut_ptr(), from, bytes.len());
        });
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) {
        // SAFETY: as in `read`.
        self.with_all(offset, bytes.len(), Rights::WRITE, |to| unsafe {
            occlum_move(to, bytes.as_ptr(), bytes.len());
        });
    }

    pub fn zero(&self, range: Range<u64>) {
        let length = (range.end - range.start) as usize;
        // SAFETY: as in `read`.
        self.with_all(range.start, length, Rights::WRITE, |to| unsafe {
            occlum_fill(to, 0, length);
        });
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        self.remove(0..Self::SIZE);
    }
}

//! A window's two tables: one for loads, and one for all other accesses.
//!
//! The index is the sum of the numbers of the pages with an access's first and last byte. So an even entry is for one
//! page, and an odd one for the end of a page and the start of the next. An entry is what to add to the offset. Zero
//! leaves the access in the window, where it faults if it touches a hole.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_abi::layout::{TABLES, TABLES_SIZE, WINDOW_SIZE, WINDOWS};
use occlum_abi::sgx::Rights;
use rangemap::RangeSet;

use crate::cpu;
use crate::pages::{self, OutOfMemory};

/// How far the second table lies from the first.
pub const WRITES: u64 = TABLES_SIZE / 2;
/// The bytes of a table for each page of the window.
const PAIR: u64 = 16;

const _: () = assert!(WINDOW_SIZE / PAGE * PAIR == WRITES);

/// The address of the tables of the window at `base`.
#[inline]
pub fn address_for(base: u64) -> u64 {
    let enclave = cpu::enclave_base();
    enclave + TABLES + (base - enclave - WINDOWS) / WINDOW_SIZE * TABLES_SIZE
}

/// What to add for an access to the pages from this first offset to this last one, which needs these rights.
/// Gives nothing unless the same goes for every access in between.
pub trait Entries: Fn(u64, u64, Rights) -> Option<u64> {}

impl<F: Fn(u64, u64, Rights) -> Option<u64>> Entries for F {}

/// Their pages are added when a stub first faults on them, and are kept up to date from then on.
pub struct Tables {
    window: u64,
    /// By their distances from the start of the first table.
    pages: RangeSet<u64>,
}

impl Tables {
    pub fn new(window: u64) -> Self {
        Self { window, pages: RangeSet::new() }
    }

    /// Bytes in their pages.
    pub fn size(&self) -> u64 {
        self.pages.iter().map(|run| run.end - run.start).sum()
    }

    /// Adds the page at this distance. A stub that finds it still empty faults in the window, and is run again.
    pub fn add_page(&mut self, distance: u64, entries: impl Entries) -> Result<(), OutOfMemory> {
        let page = distance % TABLES_SIZE / PAGE * PAGE;
        if !self.pages.contains(&page) {
            let start = address_for(self.window) + page;
            // SAFETY: the page is this window's, and does not exist.
            unsafe { pages::add_zeroed(start..start + PAGE) }?;
            self.pages.insert(page..page + PAGE);
            self.write(page..page + PAGE, &entries);
        }
        Ok(())
    }

    /// Brings the entries that have to do with the pages of `offsets` up to date.
    pub fn update(&self, offsets: &Range<u64>, entries: impl Entries) {
        let (first, end) =
            ((offsets.start / PAGE).saturating_sub(1) * PAIR, offsets.end.min(WINDOW_SIZE) / PAGE * PAIR);
        for range in [first..end, WRITES + first..WRITES + end] {
            for run in self.pages.overlapping(&range) {
                self.write(run.start.max(range.start)..run.end.min(range.end), &entries);
            }
        }
    }

    /// `distances` must have pages, and lie in one table.
    fn write(&self, distances: Range<u64>, entries: &impl Entries) {
        let (first, last) = (distances.start % WRITES / 8, (distances.end - 8) % WRITES / 8);
        let needed = if distances.start < WRITES { Rights::READ } else { Rights::WRITE };
        let value = match entries(first / 2 * PAGE, last.div_ceil(2) * PAGE, needed) {
            None if first < last => {
                let middle = distances.start + (last - first).div_ceil(2) * 8;
                self.write(distances.start..middle, entries);
                return self.write(middle..distances.end, entries);
            }
            value => value.unwrap_or(0),
        };
        for distance in distances.step_by(8) {
            // SAFETY: the word is aligned and in a writable page, which stubs only read.
            unsafe { AtomicU64::from_ptr((address_for(self.window) + distance) as *mut u64) }.store(value, Relaxed);
        }
    }

    pub fn remove_pages(&mut self) {
        for run in core::mem::take(&mut self.pages) {
            let start = address_for(self.window);
            // SAFETY: the pages exist, and no reference into them is left.
            unsafe { pages::remove(start + run.start..start + run.end) };
        }
    }
}

//! Which parts of a window stand for shared memory.

use alloc::sync::Arc;
use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

use super::Extent;
use super::table::Tables;
use crate::OutOfMemory;

#[derive(Clone)]
struct Link {
    extent: Arc<Extent>,
    /// The offset in the extent less that in the window.
    bias: u64,
    rights: Rights,
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.extent, &other.extent) && (self.bias, self.rights) == (other.bias, other.rights)
    }
}

impl Eq for Link {}

/// A thread may have loaded an entry and be held by the host before its access. So whoever takes a link away, or a
/// right from it, must first have stopped the window's other threads.
pub struct Links {
    window: u64,
    links: RangeMap<u64, Link>,
    tables: Tables,
}

/// As [`Entries`](super::table::Entries).
fn entry(links: &RangeMap<u64, Link>, window: u64, first: u64, last: u64, needed: Rights) -> Option<u64> {
    match links.overlapping(first..last + 1).next() {
        Some((range, _)) if first < range.start || range.end <= last => None,
        Some((_, link)) if link.rights.contains(needed) => {
            Some(link.extent.address().wrapping_add(link.bias).wrapping_sub(window))
        }
        _ => Some(0),
    }
}

impl Links {
    pub(crate) fn new(window: u64) -> Self {
        Self { window, links: RangeMap::new(), tables: Tables::new(window) }
    }

    /// Makes the pages of `range` stand for those of `extent` from `start` on.
    pub(crate) fn insert(&mut self, range: Range<u64>, extent: Arc<Extent>, start: u64, rights: Rights) {
        assert!(start.is_multiple_of(PAGE) && start <= Extent::SIZE && range.end - range.start <= Extent::SIZE - start);
        self.links.insert(range.clone(), Link { extent, bias: start.wrapping_sub(range.start), rights });
        self.update(&range);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some(part) = self.first_in(&range) {
            // The extent stays until no entry leads to it.
            let _link = self.links.get(&part.start).cloned();
            self.links.remove(part.clone());
            self.update(&part);
        }
    }

    fn first_in(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (first, _) = if range.is_empty() { None } else { self.links.overlapping(range).next() }?;
        Some(first.start.max(range.start)..first.end.min(range.end))
    }

    fn update(&self, range: &Range<u64>) {
        self.tables.update(range, |first, last, needed| entry(&self.links, self.window, first, last, needed));
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.first_in(range).is_some()
    }

    pub fn count(&self) -> usize {
        self.links.len()
    }

    /// Adds the page of the tables on which a stub has faulted.
    pub fn add_table_page(&mut self, distance: u64) -> Result<(), OutOfMemory> {
        self.tables.add_page(distance, |first, last, needed| entry(&self.links, self.window, first, last, needed))
    }

    /// Whether a stub takes an access to `range` to shared memory, with no help.
    pub fn leads_on(&self, range: &Range<u64>, needed: Rights) -> bool {
        entry(&self.links, self.window, range.start, range.end - 1, needed).is_some_and(|entry| entry != 0)
    }

    /// Bytes in the tables' pages.
    pub(crate) fn size(&self) -> u64 {
        self.tables.size()
    }

    pub(crate) fn clear(&mut self) {
        self.tables.remove_pages();
        self.links.clear();
    }

    /// Calls `copy` with the address that `offset` stands for and how many bytes from there have the rights, if any
    /// does.
    pub(crate) fn with_run<T>(&self, offset: u64, needed: Rights, copy: impl FnOnce(*mut u8, u64) -> T) -> Option<T> {
        let (range, link) = self.links.get_key_value(&offset).filter(|(_, link)| link.rights.contains(needed))?;
        let start = offset.wrapping_add(link.bias);
        link.extent.with_run(start, needed, |address, size| copy(address, size.min(range.end - offset)))
    }
}

//! Which pages a window has, and whether they allow an access.

use core::cell::Cell;
use core::ops::{Deref, Range};

use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

use crate::window::{Inaccessible, Page};

/// The ends and the rights of a run.
type Run = (u64, u64, Rights);

/// Enough for a stack, constants, data and a heap.
const NO_RUNS: [Run; 4] = [(0, 0, Rights::NONE); _];

pub(crate) struct PageMap {
    runs: RangeMap<u64, Page>,
    /// The runs that were last looked up, the latest first. Every change to `runs` forgets them.
    last: Cell<[Run; NO_RUNS.len()]>,
}

impl PageMap {
    pub fn with_fixed(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        Self { runs: ranges.into_iter().map(|range| (range, Page::Fixed)).collect(), last: Cell::new(NO_RUNS) }
    }

    pub fn insert(&mut self, range: Range<u64>, page: Page) {
        self.last.set(NO_RUNS);
        self.runs.insert(range, page);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        self.last.set(NO_RUNS);
        self.runs.remove(range);
    }

    /// Succeeds if each of the `length` bytes at `offset` has the rights.
    #[inline]
    pub fn check(&self, offset: u64, length: usize, needed: Rights) -> Result<(), Inaccessible> {
        let allows = |&(start, end, rights): &Run| {
            (start..end).contains(&offset) && length as u64 <= end - offset && rights.contains(needed)
        };
        if allows(&self.last.get()[0]) { Ok(()) } else { self.look_up(offset, length, needed, allows) }
    }

    #[inline(never)]
    fn look_up(
        &self,
        offset: u64,
        length: usize,
        needed: Rights,
        allows: impl Fn(&Run) -> bool,
    ) -> Result<(), Inaccessible> {
        if self.last.get().iter().any(allows) {
            return Ok(());
        }
        let end = offset.saturating_add(length as u64);
        let mut next = offset;
        while next < end || (length != 0 && next == offset) {
            match self.runs.get_key_value(&next) {
                Some((run, page)) if page.rights().contains(needed) => {
                    self.last.update(|[a, b, c, _]| [(run.start, run.end, page.rights()), a, b, c]);
                    next = run.end;
                }
                _ => return Err(Inaccessible(next)),
            }
        }
        Ok(())
    }
}

impl Deref for PageMap {
    type Target = RangeMap<u64, Page>;

    fn deref(&self) -> &Self::Target {
        &self.runs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 4;

    fn ranges() -> impl Iterator<Item = Range<u64>> {
        (0..SIZE).flat_map(|start| (start + 1..=SIZE).map(move |end| start..end))
    }

    #[test]
    fn an_access_that_was_allowed_says_nothing_about_the_next() {
        let changes = [None, Some(Page::Constant), Some(Page::Hidden), Some(Page::Released), Some(Page::WRITABLE)];
        for (changed, change) in ranges().flat_map(|range| changes.map(|change| (range.clone(), change))) {
            for (access, needed) in ranges().flat_map(|range| [(range.clone(), Rights::READ), (range, Rights::WRITE)]) {
                let mut map = PageMap::with_fixed([]);
                map.insert(0..SIZE, Page::WRITABLE);
                map.check(0, 1, Rights::WRITE).unwrap();
                match change {
                    Some(page) => map.insert(changed.clone(), page),
                    None => map.remove(changed.clone()),
                }

                let is_refused = |at: &u64| !map.get(at).is_some_and(|page| page.rights().contains(needed));
                for earlier in [SIZE].into_iter().chain(0..SIZE) {
                    let _ = map.check(earlier, 1, Rights::READ);
                    let refused = map.check(access.start, (access.end - access.start) as usize, needed).err();
                    assert_eq!(refused.map(|refused| refused.0), access.clone().find(is_refused));
                }
            }
        }
    }

    #[test]
    fn a_length_that_wraps_is_refused() {
        let map = PageMap::with_fixed(Some(8..16));
        map.check(8, 8, Rights::READ).unwrap();
        assert!(map.check(12, usize::MAX - 1, Rights::READ).is_err() && map.check(u64::MAX, 10, Rights::READ).is_err());
    }
}

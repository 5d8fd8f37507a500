//! Which pages a window has, and whether they allow an access.

use core::ops::{Deref, Range};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::PAGE;
use occlum_abi::sgx::Rights;
use rangemap::RangeMap;

use crate::cpu::{load, store};
use crate::window::{Inaccessible, Page};

/// Once the hints are all in use, only one search in this many replaces one. Threads that use more runs than there are
/// hints would otherwise all write to them at each copy.
const SEARCHES_FOR_A_HINT: u64 = 32;

/// Whole pages that have certain rights, in one word: the numbers of the first and of the one after, and the rights.
#[derive(Clone, Copy)]
struct Hint(u64);

impl Hint {
    const NONE: Self = Self(0);
    const MAX_PAGE: u64 = (1 << 28) - 1;

    fn of(run: &Range<u64>, rights: Rights) -> Self {
        let [first, end] = [run.start.div_ceil(PAGE), run.end / PAGE].map(|page| page.min(Self::MAX_PAGE));
        Self(first << 36 | end << 8 | rights.bits())
    }

    #[inline]
    fn allows(self, offset: u64, length: usize, needed: Rights) -> bool {
        let (start, end) = ((self.0 >> 36) * PAGE, (self.0 >> 8 & Self::MAX_PAGE) * PAGE);
        (start..end).contains(&offset) && length as u64 <= end - offset && Rights::from_bits(self.0).contains(needed)
    }
}

pub(crate) struct PageMap {
    runs: RangeMap<u64, Page>,
    /// Runs that were looked up, the latest first: enough for a stack, constants, data and a heap. Each is true by itself,
    /// so readers may write them in any order. Every change to `runs` forgets them.
    hints: [AtomicU64; 4],
}

impl PageMap {
    pub fn with_fixed(ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        Self { runs: ranges.into_iter().map(|range| (range, Page::Fixed)).collect(), hints: Default::default() }
    }

    pub fn insert(&mut self, range: Range<u64>, page: Page) {
        self.hints = Default::default();
        self.runs.insert(range, page);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        self.hints = Default::default();
        self.runs.remove(range);
    }

    /// Succeeds if each of the `length` bytes at `offset` has the rights.
    #[inline]
    pub fn check(&self, offset: u64, length: usize, needed: Rights) -> Result<(), Inaccessible> {
        let is_allowed = Hint(self.hints[0].load(Relaxed)).allows(offset, length, needed);
        if is_allowed { Ok(()) } else { self.look_up(offset, length, needed) }
    }

    fn remember(&self, hint: Hint) {
        let [a, b, c, d] = self.hints.each_ref().map(|hint| hint.load(Relaxed));
        store!(page_searches, load!(page_searches).wrapping_add(1));
        if d == Hint::NONE.0 || load!(page_searches).is_multiple_of(SEARCHES_FOR_A_HINT) {
            self.hints.iter().zip([hint.0, a, b, c]).for_each(|(place, hint)| place.store(hint, Relaxed));
        }
    }

    #[inline(never)]
    fn look_up(&self, offset: u64, length: usize, needed: Rights) -> Result<(), Inaccessible> {
        if self.hints[1..].iter().any(|hint| Hint(hint.load(Relaxed)).allows(offset, length, needed)) {
            return Ok(());
        }
        let end = offset.saturating_add(length as u64);
        let mut next = offset;
        while next < end || (length != 0 && next == offset) {
            match self.runs.get_key_value(&next) {
                Some((run, page)) if page.rights().contains(needed) => {
                    self.remember(Hint::of(run, page.rights()));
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

    const SIZE: u64 = 4 * PAGE;

    fn ranges() -> impl Iterator<Item = Range<u64>> {
        (0..SIZE / PAGE).flat_map(|start| (start + 1..=SIZE / PAGE).map(move |end| start * PAGE..end * PAGE))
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
                for earlier in [SIZE].into_iter().chain((0..SIZE).step_by(PAGE as usize)) {
                    let _ = map.check(earlier, 1, Rights::READ);
                    let refused = map.check(access.start, (access.end - access.start) as usize, needed).err();
                    assert_eq!(
                        refused.map(|refused| refused.0),
                        access.clone().step_by(PAGE as usize).find(is_refused)
                    );
                }
            }
        }
    }

    #[test]
    fn a_hint_allows_no_more_than_its_run() {
        let far = Hint::MAX_PAGE * PAGE;
        for run in [8..16, 8..3 * PAGE - 8, PAGE..2 * PAGE, far - PAGE..far + PAGE, far << 1..far << 2] {
            let hint = Hint::of(&run, Rights::READ);
            assert!(!hint.allows(run.start - 1, 1, Rights::READ) && !hint.allows(run.end - 1, 2, Rights::READ));
            assert!(!hint.allows(run.start, 1, Rights::WRITE) && !hint.allows(0, 1, Rights::READ));
        }
        assert!(Hint::of(&(PAGE..2 * PAGE), Rights::READ).allows(PAGE, PAGE as usize, Rights::READ));
    }

    #[test]
    fn a_length_that_wraps_is_refused() {
        let map = PageMap::with_fixed(Some(PAGE..2 * PAGE));
        map.check(PAGE, 8, Rights::READ).unwrap();
        assert!(map.check(PAGE + 4, usize::MAX - 1, Rights::READ).is_err());
        assert!(map.check(u64::MAX, 10, Rights::READ).is_err());
    }
}

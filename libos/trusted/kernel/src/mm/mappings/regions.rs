//! The regions of an address space by their addresses, and the search for a free range between them.

use alloc::collections::BTreeSet;
use core::ops::{Deref, Range};

use rangemap::{RangeMap, RangeSet};

use crate::base::*;
use crate::mm::intersect;
use crate::mm::region::Region;

/// Up to this many regions, walking over them costs less than keeping an index.
const FEW: usize = 64;
/// What the LibOS's heap holds for a gap, in two trees whose nodes may be half empty.
const GAP_BYTES: usize = 96;

pub(super) struct Regions<T = Region> {
    map: RangeMap<u64, T>,
    /// Made by the first search among many regions.
    gaps: Option<Box<Gaps>>,
}

/// The free ranges within `bounds`.
struct Gaps {
    bounds: Range<u64>,
    by_address: RangeSet<u64>,
    /// The size and the start of each.
    by_size: BTreeSet<(u64, u64)>,
}

impl<T: Clone + Eq> Regions<T> {
    pub fn new(map: RangeMap<u64, T>) -> Self {
        Self { map, gaps: None }
    }

    pub fn insert(&mut self, range: Range<u64>, region: T) {
        if let Some(gaps) = &mut self.gaps {
            gaps.change(&range, RangeSet::remove);
        }
        self.map.insert(range, region);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        if let Some(gaps) = &mut self.gaps {
            gaps.change(&range, RangeSet::insert);
        }
        self.map.remove(range);
    }

    pub fn clear(&mut self) {
        self.map.clear();
        self.gaps = None;
    }

    pub fn index_bytes(&self) -> usize {
        self.gaps.as_ref().map_or(0, |gaps| gaps.by_size.len() * GAP_BYTES)
    }

    /// The highest free range of `size` bytes that lies within `bounds`, and above some region there.
    pub fn find_free(&mut self, size: u64, bounds: Range<u64>) -> Option<Range<u64>> {
        self.gaps.take_if(|gaps| gaps.bounds != bounds);
        let top = if self.gaps.is_none() && self.map.len() <= FEW {
            self.walk_to_gap(size, bounds)
        } else {
            self.gaps.get_or_insert_with(|| Box::new(Gaps::new(&self.map, bounds))).highest_end(size)
        };
        top.map(|top| top - size..top)
    }

    fn walk_to_gap(&self, size: u64, bounds: Range<u64>) -> Option<u64> {
        let mut top = bounds.end;
        for (range, _) in self.map.overlapping(bounds).rev() {
            if top.saturating_sub(range.end) >= size {
                return Some(top);
            }
            top = range.start;
        }
        None
    }
}

impl<T> Deref for Regions<T> {
    type Target = RangeMap<u64, T>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}

impl Gaps {
    fn new<T: Clone + Eq>(regions: &RangeMap<u64, T>, bounds: Range<u64>) -> Self {
        let by_address: RangeSet<u64> = regions.gaps(&bounds).collect();
        Self { bounds, by_size: by_address.iter().map(size_and_start).collect(), by_address }
    }

    fn change(&mut self, range: &Range<u64>, change: fn(&mut RangeSet<u64>, Range<u64>)) {
        let range = intersect(range, &self.bounds);
        if range.is_empty() {
            return;
        }
        // The gaps that only touch the range may be joined to it, or be what is left of one that it splits.
        let around = range.start.saturating_sub(1)..range.end + 1;
        for gap in self.by_address.overlapping(&around) {
            self.by_size.remove(&size_and_start(gap));
        }
        change(&mut self.by_address, range);
        self.by_size.extend(self.by_address.overlapping(&around).map(size_and_start));
    }

    /// This looks at one gap of each size that is enough. A window has room for fewer than 1,500 different sizes.
    fn highest_end(&self, least: u64) -> Option<u64> {
        let highest_below = |size: u64| self.by_size.range(..(size, 0)).next_back();
        core::iter::successors(self.by_size.last(), |&&(size, _)| highest_below(size))
            .take_while(|&&(size, _)| size >= least)
            .filter(|&&(_, start)| start != self.bounds.start)
            .map(|&(size, start)| start + size)
            .max()
    }
}

fn size_and_start(gap: &Range<u64>) -> (u64, u64) {
    (gap.end - gap.start, gap.start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_finds_what_a_walk_finds() {
        const BOUNDS: Range<u64> = 10..1990;
        let mut state = 1u64;
        let mut below = |limit: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) % limit
        };
        let mut regions = Regions::new(RangeMap::new());
        for _ in 0..20_000 {
            let start = below(2000);
            let range = start..start + 1 + below(12);
            if below(3) == 0 {
                regions.remove(range)
            } else {
                regions.insert(range, below(3))
            }
            let size = 1 + below(30);
            let walked = regions.walk_to_gap(size, BOUNDS).map(|top| top - size..top);
            assert_eq!(regions.find_free(size, BOUNDS), walked);
        }
        let gaps = regions.gaps.as_ref().expect("there are many regions");
        assert_eq!(gaps.by_size, Gaps::new(&regions.map, BOUNDS).by_size);
    }
}

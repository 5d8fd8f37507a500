//! How many pages to add along with one that is touched.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_platform::Page;
use rangemap::RangeMap;

use crate::mm::{intersect, page_down};

/// The most bytes that a thread adds for one fault of its own.
pub(super) const MAX_BATCH: u64 = 256 << 10;
/// A batch's range that has this many runs of pages is being filled in no order, and so is filled at once.
const MANY_RUNS: usize = 8;

/// Up to `most` bytes of `room` that have no pages, `page` among them, and whether the program is moving downwards.
///
/// A run of pages grows by half when the program touches that far beyond it, and by a quarter once that is more than a
/// batch. So one that works its way through a region gets more at a time, and one that touches a page here and there does
/// not.
pub(super) fn around(
    pages: &RangeMap<u64, Page>,
    page: &Range<u64>,
    room: &Range<u64>,
    most: u64,
) -> (Range<u64>, bool) {
    let near = intersect(&(page.end.saturating_sub(most)..page.start + most), room);
    let gap = pages.gaps(&near).find(|gap| gap.contains(&page.start)).unwrap_or(page.clone());
    let size = |range: &Range<u64>| range.end.saturating_sub(range.start);
    let growth_of_run_at = |address: u64| {
        let run = pages.get_key_value(&address).map_or(0, |(run, _)| size(&intersect(run, room)));
        (page_down(run / 2) + PAGE).min(MAX_BATCH).max(page_down(run / 4)).min(most)
    };
    let upwards = (gap.start..gap.start + growth_of_run_at(gap.start - 1), false);
    let downwards = (gap.end.saturating_sub(growth_of_run_at(gap.end))..gap.end, true);
    let growths = [upwards, downwards].into_iter().filter(|(growth, _)| growth.contains(&page.start));

    let batch = page.start / MAX_BATCH * MAX_BATCH..page.end.next_multiple_of(MAX_BATCH);
    let scattered = (pages.overlapping(&batch).count() >= MANY_RUNS).then_some((batch, false));
    let (wanted, is_downwards) =
        scattered.or_else(|| growths.max_by_key(|(growth, _)| size(growth))).unwrap_or((page.clone(), false));
    (intersect(&wanted, &gap), is_downwards)
}

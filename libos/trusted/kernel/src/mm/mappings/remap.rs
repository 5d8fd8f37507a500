//! `mremap`. Enclave pages cannot be moved, so a region that cannot grow where it is has its contents copied.

use core::ops::Range;

use occlum_abi::sgx::Rights;

use super::{Clean, Mappings, ahead};
use crate::base::*;
use crate::mm::region::{Kind, Region};
use crate::mm::{intersect, steps};
use crate::sched;

const CHUNK: u64 = 64 << 10;
/// From this size on, adding a region's pages costs more than a search of the page map.
const LARGE: u64 = 256 << 10;

/// Where a region may end up.
#[derive(Clone, Copy)]
pub enum Destination {
    Stay,
    Anywhere,
    At(u64),
}

impl Mappings {
    /// The one region that holds all of `range`.
    pub fn region_holding(&self, range: &Range<u64>) -> Result<Region> {
        match self.regions.get_key_value(&range.start) {
            Some((whole, region)) if range.end <= whole.end && !region.is_code() => Ok(region.clone()),
            _ => Err(EFAULT.because("the range is not within one mapping of data")),
        }
    }

    /// Gives `old`, which lies in `region`, a new size, and returns its address.
    pub fn remap(&mut self, old: Range<u64>, mut region: Region, size: u64, destination: Destination) -> Result<u64> {
        let in_place = old.start..old.start + size;
        if matches!(region.kind, Kind::Segment(_)) {
            return Err(EINVAL.because("an object's segments cannot be remapped"));
        }
        let new = match destination {
            Destination::At(address) => address..address + size,
            _ if in_place.end <= old.end => {
                self.unmap(in_place.end..old.end);
                return Ok(old.start);
            }
            _ if self.is_free(&(old.end..in_place.end)) => {
                self.map(old.end..in_place.end, region)?;
                return Ok(old.start);
            }
            Destination::Stay => return Err(ENOMEM.because("there is no room to grow in place")),
            Destination::Anywhere => {
                let start = self.place_grown(old.end - old.start, size);
                start.map(|start| start..start + size).ok_or(ENOMEM.because("the domain has no room"))?
            }
        };
        if !self.is_changeable(&new) || !intersect(&new, &old).is_empty() {
            return Err(EINVAL.because("the new range overlaps the old one, or cannot be mapped"));
        }

        self.copy_deferred(&old)?;
        self.window.withdraw_promise();
        // A store to a page that has been copied already would be lost.
        let _pause = self.threads.pause();
        self.write_back(old.clone(), Clean::None)?;
        if let Some(view) = region.view_mut() {
            view.bias = view.offset_of(old.start).wrapping_sub(new.start);
        }
        self.replace(new.clone(), region.clone());
        if region.copied_view().is_none() && region.hole().is_none() {
            let kept = old.start..old.end.min(in_place.end);
            self.copy_within(kept, new.start, region.rights).inspect_err(|_| self.unmap(new.clone()))?;
        }
        self.populate(new.clone())?;
        self.unmap(old);
        Ok(new.start)
    }

    /// What has grown once tends to grow again. Unless it grows by half at a time it needs room for that, or each small
    /// step would copy it all.
    fn place_grown(&mut self, old_size: u64, size: u64) -> Option<u64> {
        let is_leap = size >= LARGE && size - old_size >= old_size / 2;
        let place = if is_leap { self.find_free_on_kept_pages(size) } else { None };
        place.or_else(|| self.find_free(2 * size)).or_else(|| self.find_free(size)).map(|free| free.start)
    }

    /// A free range, half of which or more has pages from an earlier mapping. It keeps well clear of the heap's.
    fn find_free_on_kept_pages(&self, size: u64) -> Option<Range<u64>> {
        let bounds = self.heap.end.midpoint(self.mappings_top)..self.mappings_top;
        let runs = self.window.pages().overlapping(&bounds);
        let kept = runs.filter(|(run, page)| page.is_set_aside() && bounds.contains(&run.start)).map(|(run, _)| run);
        let run = kept.max_by_key(|run| run.end - run.start).filter(|run| run.end - run.start >= size / 2)?;
        [run.start..run.start + size, run.end.saturating_sub(size)..run.end]
            .into_iter()
            .find(|place| bounds.start <= place.start && place.end <= bounds.end && self.is_free(place))
    }

    /// Copies the pages that exist in `from`, which have these `rights`.
    fn copy_within(&mut self, from: Range<u64>, to: u64, rights: Rights) -> Result<()> {
        let mut buffer = vec![0; CHUNK as usize];
        for run in self.window.pages_in(from.clone()).into_iter().flat_map(|(run, _)| steps(run)) {
            sched::give_way()?;
            let target = run.start - from.start + to..run.end - from.start + to;
            ahead::start(&mut self.window, target.clone(), false);
            self.window.add_zeroed(target.clone())?;
            self.window.set_rights(run.clone(), rights | Rights::READ);
            let copied = (0..run.end - run.start).step_by(CHUNK as usize).try_for_each(|offset| {
                let chunk = &mut buffer[..CHUNK.min(run.end - run.start - offset) as usize];
                self.window.read(run.start + offset, chunk).expect("the pages are readable");
                self.window.write(target.start + offset, chunk)
            });
            self.window.set_rights(run, rights);
            copied.map_err(|_| ENOMEM.because("the host refused a page that was promised"))?;
            self.window.set_rights(target.clone(), rights);
            self.checked.remove(target);
        }
        Ok(())
    }
}

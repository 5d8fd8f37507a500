//! `mremap`. Enclave pages cannot be moved, so a region that cannot grow where it is has its contents copied.

use core::ops::Range;

use occlum_abi::sgx::Rights;

use super::{Clean, Mappings};
use crate::base::*;
use crate::mm::region::{Kind, Region};
use crate::mm::{intersect, steps};
use crate::sched;

const CHUNK: u64 = 64 << 10;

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
            // What has grown once tends to grow again, and without room for that each step would copy it all.
            Destination::Anywhere => {
                let free = self.find_free(2 * size).or_else(|| self.find_free(size));
                free.map(|free| free.start..free.start + size).ok_or(ENOMEM.because("the domain has no room"))?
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

    /// Copies the pages that exist in `from`, which have these `rights`.
    fn copy_within(&mut self, from: Range<u64>, to: u64, rights: Rights) -> Result<()> {
        let mut buffer = vec![0; CHUNK as usize];
        for run in self.window.pages_in(from.clone()).into_iter().flat_map(|(run, _)| steps(run)) {
            sched::give_way()?;
            let target = run.start - from.start + to..run.end - from.start + to;
            self.window.add_zeroed(target.clone())?;
            self.window.set_rights(run.clone(), rights | Rights::READ);
            for offset in (0..run.end - run.start).step_by(CHUNK as usize) {
                let chunk = &mut buffer[..CHUNK.min(run.end - run.start - offset) as usize];
                self.window.read(run.start + offset, chunk).expect("the pages are readable");
                self.window.write(target.start + offset, chunk).expect("the pages are writable");
            }
            self.window.set_rights(run, rights);
            self.window.set_rights(target.clone(), rights);
            self.checked.remove(target);
        }
        Ok(())
    }
}

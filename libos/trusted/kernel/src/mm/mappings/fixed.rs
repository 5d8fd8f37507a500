//! AddressSpace in a domain of the fixed pool.
//!
//! There only the host's page tables can make a page fault, and the host is not trusted. If a page got its contents on
//! first touch, a host that let the touch through would have the SIP read something else, or lose what it wrote. So
//! every page of a region holds its contents, and has the region's rights, from the moment that it is mapped.

use core::ops::Range;

use occlum_abi::layout::MAX_STACK;
use occlum_abi::pool::MARGIN;
use occlum_abi::sgx::Rights;
use occlum_platform::Page;
use occlum_platform::backend::DomainSizes;
use rangemap::RangeMap;

use super::{MIN_STACK, Mappings, has_demand_paging};
use crate::base::*;
use crate::loader::Opened;
use crate::mm::domain::Lease;
use crate::mm::region::{Kind, Region};
use crate::mm::{EVERYWHERE, LoadedObject, STACK_GAP, give_way, page_down, page_up};

/// The most bytes of a file or a program that pass through the LibOS's heap at a time.
const CHUNK: u64 = 1 << 20;

impl Mappings {
    pub(super) fn load_in_pool(
        opened: Opened,
        stack_size: u64,
        sizes: DomainSizes,
    ) -> Result<(Self, Arc<LoadedObject>)> {
        let program = &opened.object;
        let (code, data_start) = (&program.segments[0].pages, program.data_start());
        let stack_size = page_down(stack_size.min(MAX_STACK).min(sizes.data / 2).max(MIN_STACK));
        if data_start - MARGIN - code.start > sizes.code {
            return Err(ENOMEM.because("the code is larger than domain_pool.code_size; raise that in Occlum.json"));
        }
        if program.end() - data_start + STACK_GAP + stack_size > sizes.data {
            return Err(ENOMEM
                .because("the data and the stack are larger than domain_pool.data_size; raise that in Occlum.json"));
        }
        let window = Lease::in_pool(program)
            .ok_or(EAGAIN.because("every domain is in use; raise domain_pool.num_of_domains in Occlum.json"))?;

        let mappings_top = window.domain().usable().end - stack_size - STACK_GAP;
        let mut space = Self::new(window, RangeMap::new(), 0..0, mappings_top);
        let program = LoadedObject::new(opened, space.mappable().start - data_start, None);
        for (pages, rights) in program.segments() {
            space.regions.insert(pages, Region::new(rights, Kind::Segment(program.clone())));
        }
        space.regions.insert(space.stack_range(stack_size), Region::new(Rights::READ_WRITE, Kind::Stack));
        space.heap = program.end()..program.end();
        space.populate(EVERYWHERE)?;
        Ok((space, program))
    }

    /// Links the holes in `range`, or without demand paging fills its mapped pages that have no contents yet. If that
    /// fails it unmaps the range.
    pub(super) fn populate(&mut self, range: Range<u64>) -> Result<()> {
        if has_demand_paging() {
            let is_hole = self.regions.get(&range.start).is_some_and(|region| region.hole().is_some());
            return if is_hole { self.link(range.clone()).inspect_err(|_| self.unmap(range)) } else { Ok(()) };
        }
        for (part, region) in self.regions_in(range.clone()) {
            for gap in self.window.pages().gaps(&part).collect::<Vec<_>>() {
                self.refill(gap, &region).inspect_err(|_| self.unmap(range.clone()))?;
            }
            if region.is_writable() && region.copied_view().is_some() {
                self.note_dirty();
            }
        }
        Ok(())
    }

    /// Gives `range`, which lies in `region`, the contents with which that starts. Past a file's end those are zeros.
    pub(super) fn refill(&mut self, range: Range<u64>, region: &Region) -> Result<()> {
        let mut next = range.start;
        while next < range.end {
            let bytes = self.first_contents(next..range.end.min(next + CHUNK), &region.kind)?;
            self.window.add_filled(next, &bytes, Page::Data(region.rights))?;
            next += page_up(bytes.len() as u64);
            give_way();
            if (bytes.len() as u64) < CHUNK {
                break;
            }
        }
        if next < range.end {
            self.window.remove(next..range.end);
            self.window.add_zeroed(next..range.end)?;
            self.window.set_rights(next..range.end, region.rights);
        }
        Ok(())
    }

    /// What `range` starts as. It is short only if nothing but zeros follows, in the range or after it.
    fn first_contents(&self, range: Range<u64>, kind: &Kind) -> Result<Vec<u8>> {
        let size = (range.end - range.start) as usize;
        match kind {
            Kind::Segment(loaded) if loaded.has_bytes_in(&(range.start..loaded.end())) => loaded.contents(&range),
            Kind::File(view) => {
                let mut bytes = vec![0; size];
                let length = view.backing.read_at(view.offset_of(range.start), &mut bytes)?;
                bytes.truncate(length);
                Ok(bytes)
            }
            _ => Ok(Vec::new()),
        }
    }
}

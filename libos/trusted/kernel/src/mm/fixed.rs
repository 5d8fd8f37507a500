//! Memory in a domain of the fixed pool.
//!
//! There only the host's page tables can make a page fault, and the host is not trusted. If a page got its contents on
//! first touch, a host that let the touch through would have the SIP read something else, or lose what it wrote. So
//! every page of a region holds its contents, and has the region's rights, from the moment that it is mapped.

use core::ops::Range;

use occlum_abi::layout::MAX_STACK;
use occlum_abi::pool::MARGIN;
use occlum_abi::sgx::Rights;
use occlum_platform::{Inaccessible, Page, Window, pool};
use rangemap::RangeMap;

use super::backing::whole_pages;
use super::region::{Kind, Region};
use super::space::{MIN_STACK, Space};
use super::warm::Lease;
use super::{EVERYWHERE, STACK_GAP, page_down, page_up};
use crate::loader::{Program, Segment};
use crate::prelude::*;

/// The most bytes of a file or a program that pass through the LibOS's heap at a time.
const CHUNK: u64 = 1 << 20;

impl Space {
    pub fn load_in_pool(program: &Arc<Program>, stack_size: u64) -> Result<Self> {
        let sizes = pool::get().expect("the instance has a pool");
        let (code, data_start) = (&program.segments[0].pages, program.data_start());
        let stack_size = page_down(stack_size.min(MAX_STACK).min(sizes.data_size / 2).max(MIN_STACK));
        if data_start - MARGIN - code.start > sizes.code_size {
            return Err(ENOMEM.because("the code is larger than domain_pool.code_size; raise that in Occlum.json"));
        }
        if program.end() - data_start + STACK_GAP + stack_size > sizes.data_size {
            return Err(ENOMEM
                .because("the data and the stack are larger than domain_pool.data_size; raise that in Occlum.json"));
        }
        let window = Lease::in_pool(program)
            .ok_or(EAGAIN.because("every domain is in use; raise domain_pool.num_of_domains in Occlum.json"))?;

        let mappings_top = window.domain().usable().end - stack_size - STACK_GAP;
        let mut space = Self::new(window, RangeMap::new(), 0..0, mappings_top);
        let bias = space.bias();
        for segment in &program.segments {
            let pages = segment.pages.start + bias..segment.pages.end + bias;
            space.regions.insert(pages, Region::of_segment(segment.rights));
        }
        space.regions.insert(space.stack_range(stack_size), Region::new(Rights::READ_WRITE, Kind::Stack));
        space.heap = program.end() + bias..program.end() + bias;
        space.populate(EVERYWHERE)?;
        Ok(space)
    }

    /// How far the program lies above its own addresses.
    pub fn bias(&self) -> u64 {
        if pool::is_used() { self.mappable().start - self.window.program().data_start() } else { 0 }
    }

    /// In the pool, fills the mapped pages of `range` that have no contents yet. If that fails it unmaps the range.
    pub fn populate(&mut self, range: Range<u64>) -> Result<()> {
        if !pool::is_used() {
            return Ok(());
        }
        for (part, region) in self.regions_in(range.clone()) {
            for gap in self.window.pages().gaps(&part).collect::<Vec<_>>() {
                self.refill(gap, &region).inspect_err(|_| self.unmap(range.clone()))?;
            }
            if region.is_writable() && region.shared_view().is_some() {
                self.note_dirty();
            }
        }
        Ok(())
    }

    /// Gives `range`, which lies in `region`, the contents with which that starts. Past a file's end those are zeros.
    pub fn refill(&mut self, range: Range<u64>, region: &Region) -> Result<()> {
        let mut next = range.start;
        while next < range.end {
            let bytes = self.first_contents(next..range.end.min(next + CHUNK), &region.kind)?;
            self.window.add_filled(next, &bytes, Page::Data(region.rights))?;
            next += page_up(bytes.len() as u64);
            super::give_way();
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
            Kind::Program => {
                let (program, bias) = (self.window.program(), self.bias());
                let mut bytes = program.biased_bytes_in(&range, bias);
                let is_later = |segment: &Segment| !segment.bytes.is_empty() && segment.pages.start + bias >= range.end;
                if program.segments.iter().any(is_later) {
                    bytes.resize(size, 0);
                }
                Ok(bytes)
            }
            Kind::File(view) => {
                let mut bytes = vec![0; size];
                let length = view.backing.read_at(view.offset_of(range.start), &mut bytes)?;
                bytes.truncate(length);
                Ok(bytes)
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Lets `write` change `range`, which lies in one region, whatever rights that has.
    pub fn overwrite(
        &mut self,
        range: &Range<u64>,
        write: impl FnOnce(&Window) -> core::result::Result<(), Inaccessible>,
    ) {
        let rights = self.regions.get(&range.start).expect("the range is mapped").rights;
        self.window.set_rights(whole_pages(range), Rights::READ_WRITE);
        write(&self.window).expect("the pages are writable");
        self.window.set_rights(whole_pages(range), rights);
    }
}

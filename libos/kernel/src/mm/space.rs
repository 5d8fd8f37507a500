//! Mapping, unmapping and protecting.
//!
//! A page in a region has the region's rights, except that a shared file's is read-only until it is first written. A
//! page outside all regions is either hidden or released, if the SIP has had that range mapped, or else *spare*: left
//! over from the window's last SIP or added ahead of need, and full of zeros. A spare page does not fault, which no
//! correct program can notice.

use core::ops::Range;

use occlum_abi::PAGE;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window, pages, pool};
use rangemap::{RangeMap, RangeSet};

use super::region::{InChild, Kind, Region};
use super::warm::Lease;
use super::{EVERYWHERE, MAPPINGS_TOP, STACK_GAP, STACK_TOP, intersect, page_down, page_up};
use crate::loader::Program;
use crate::prelude::*;

/// Linux's default `vm.max_map_count`.
const MAX_REGIONS: usize = 65530;
pub(super) const MIN_STACK: u64 = 128 << 10;
/// The most bytes that a window keeps in hidden and released pages.
const MAX_HIDDEN: u64 = 256 << 20;

pub(super) struct Space {
    pub window: Lease,
    pub regions: RangeMap<u64, Region>,
    /// From the start of the heap to the break.
    pub heap: Range<u64>,
    /// Mappings are placed from here down.
    pub mappings_top: u64,
    /// What was set aside at the last [sweep](super::sweep), and has not been mapped since.
    pub stale: RangeSet<u64>,
}

impl Space {
    pub fn new(window: Lease, regions: RangeMap<u64, Region>, heap: Range<u64>, mappings_top: u64) -> Self {
        Self { window, regions, heap, mappings_top, stale: RangeSet::new() }
    }

    pub fn load(program: &Arc<Program>, stack_size: u64) -> Result<Self> {
        let end = program.end();
        let window = Lease::take(program)?;
        let mut space = Self::new(window, RangeMap::new(), end..end, MAPPINGS_TOP);
        let stack = space.stack_range(stack_size);
        space.window.remove(MAPPINGS_TOP..stack.start);

        // Everything writable is overwritten, once: with the program's data, and with zeros around that.
        let mut done = 0;
        for segment in &program.segments {
            space.regions.insert(segment.pages.clone(), Region::of_segment(segment.rights));
            if segment.rights == Rights::READ_WRITE {
                let filled = segment.pages.start..segment.pages.start + segment.bytes.len() as u64;
                space.zero(done..filled.start);
                space.window.add_zeroed(filled.clone())?;
                space.window.write(filled.start, &segment.bytes).expect("a warm window's data is writable");
                done = filled.end;
            }
        }
        space.zero(done..STACK_TOP);
        space.regions.insert(stack, Region::new(Rights::READ_WRITE, Kind::Stack));
        Ok(space)
    }

    /// Zeros the writable pages that exist in `range`.
    pub fn zero(&self, range: Range<u64>) {
        if !range.is_empty() {
            for (run, _) in self.window.pages().overlapping(&range).filter(|(_, page)| **page == Page::WRITABLE) {
                self.window.zero(intersect(run, &range)).expect("the pages are writable");
            }
        }
    }

    /// The parts of `range` that are mapped.
    pub fn regions_in(&self, range: Range<u64>) -> Vec<(Range<u64>, Region)> {
        let clip = |(run, region): (&Range<u64>, &Region)| (intersect(run, &range), region.clone());
        if range.is_empty() { Vec::new() } else { self.regions.overlapping(&range).map(clip).collect() }
    }

    /// Bytes in the regions that `counts`. The stack counts only as far as it has grown.
    pub fn mapped(&self, counts: impl Fn(&Region) -> bool) -> u64 {
        let size = |(range, region): (&Range<u64>, &Region)| match region.kind {
            Kind::Stack => self.window.pages_in(range.clone()).first().map_or(0, |(run, _)| range.end - run.start),
            _ => range.end - range.start,
        };
        self.regions.iter().filter(|(_, region)| counts(region)).map(size).sum()
    }

    /// Whether the SIP may change what is at `range`, which is whole pages.
    pub fn is_changeable(&self, range: &Range<u64>) -> bool {
        let (code, mappable) = (self.window.domain().code_pages(), self.mappable());
        mappable.start <= range.start && range.end <= mappable.end && intersect(range, &code).is_empty()
    }

    /// The offsets that the SIP can map, but for its code.
    pub fn mappable(&self) -> Range<u64> {
        self.window.domain().usable()
    }

    /// Whether `range` has nothing to do with the SIP.
    pub fn is_beyond_domain(&self, range: &Range<u64>) -> bool {
        match pool::is_used() {
            true => range.end <= self.window.domain().code_pages().start || range.start >= self.mappable().end,
            false => range.start >= WINDOW_SIZE,
        }
    }

    pub fn is_free(&self, range: &Range<u64>) -> bool {
        self.is_changeable(range) && !self.regions.overlaps(range)
    }

    pub fn require_mapped(&self, range: &Range<u64>) -> Result<()> {
        match self.regions.gaps(range).next() {
            Some(_) => Err(ENOMEM.because("part of the range is not mapped")),
            None => Ok(()),
        }
    }

    /// Any change can split a region in three.
    pub fn require_room_for_regions(&self) -> Result<()> {
        if self.regions.len() + 2 > MAX_REGIONS { Err(ENOMEM.because("the SIP has too many mappings")) } else { Ok(()) }
    }

    /// The highest free range of `size` bytes below the stack.
    pub fn find_free(&self, size: u64) -> Option<Range<u64>> {
        let mut top = self.mappings_top;
        for (range, _) in self.regions.overlapping(self.mappable().start..top).rev() {
            if top.saturating_sub(range.end) >= size {
                return Some(top - size..top);
            }
            top = range.start;
        }
        None
    }

    /// Replaces whatever is at `range`, which must be changeable. The caller then [populates](Self::populate) it.
    pub fn map(&mut self, range: Range<u64>, region: Region) {
        self.write_back_quietly(range.clone());
        if region.is_anonymous() && region.is_writable() {
            self.window.set_rights(range.clone(), Rights::READ_WRITE);
            self.zero(range.clone());
        } else {
            self.window.remove(range.clone());
        }
        self.stale.remove(range.clone());
        self.window.note_mapped(&range, region.kind == Kind::Heap);
        self.regions.insert(range, region);
    }

    /// `range` must be changeable.
    pub fn unmap(&mut self, range: Range<u64>) {
        self.unmap_by(range, Window::hide);
    }

    /// `set_aside` is given the pages that are worth keeping for a later mapping.
    pub fn unmap_by(&mut self, range: Range<u64>, set_aside: fn(&mut Window, Range<u64>)) {
        if range.is_empty() {
            return;
        }
        self.write_back_quietly(range.clone());
        self.regions.remove(range.clone());
        let size = |(run, _): (&Range<u64>, &Page)| intersect(run, &range).end - intersect(run, &range).start;
        let freed: u64 = self.window.pages().overlapping(&range).map(size).sum();
        let allowed = MAX_HIDDEN.min(pages::limit() / 16);
        if freed > allowed {
            return self.window.remove(range);
        }
        if freed > 0 && self.bytes_set_aside() + freed > allowed {
            self.remove_hidden();
        }
        set_aside(&mut self.window, range);
        super::sweep::schedule();
    }

    pub fn set_aside(&self) -> impl Iterator<Item = Range<u64>> {
        self.window.pages().iter().filter(|(_, page)| page.is_set_aside()).map(|(run, _)| run.clone())
    }

    /// Bytes in the pages that are only kept for a later mapping.
    pub fn bytes_set_aside(&self) -> u64 {
        self.set_aside().map(|run| run.end - run.start).sum()
    }

    pub fn remove_hidden(&mut self) {
        for run in self.set_aside().collect::<Vec<_>>() {
            self.window.remove(run);
        }
    }

    /// `range` must be changeable and mapped.
    pub fn protect(&mut self, range: Range<u64>, rights: Rights) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            match region.shared_view() {
                _ if region.rights == rights => continue,
                Some(view) if rights.contains(Rights::WRITE) && !view.may_write => {
                    return Err(EACCES.because("the file was not open for writing"));
                }
                Some(_) => {
                    self.write_back(part.clone())?;
                    self.window.set_rights(part.clone(), if pool::is_used() { rights } else { rights & Rights::READ });
                }
                None => self.window.set_rights(part.clone(), rights),
            }
            self.regions.insert(part, Region { rights, ..region });
        }
        Ok(())
    }

    /// Makes `range`, which must be changeable, read again as it did when it was mapped.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        /// Up to this size, a program is more likely to reuse the pages than to be giving memory back.
        const KEEP: u64 = 256 << 10;

        self.write_back(range.clone())?;
        for (part, region) in self.regions_in(range) {
            match region.kind {
                Kind::SharedAnonymous => {}
                _ if region.is_anonymous() && region.is_writable() && part.end - part.start <= KEEP => self.zero(part),
                _ if pool::is_used() => self.refill(part, &region)?,
                _ => self.window.remove(part),
            }
        }
        Ok(())
    }

    pub fn set_in_child(&mut self, range: Range<u64>, change: impl Fn(&Region) -> Result<InChild>) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            self.regions.insert(part, Region { in_child: change(&region)?, ..region });
        }
        Ok(())
    }

    /// Moves the break, if `may_grow` allows that many more bytes and nothing is in the way.
    pub fn set_break(&mut self, new: u64, may_grow: impl FnOnce(&Self, u64) -> bool) {
        if new < self.heap.start || new > self.mappings_top {
            return;
        }
        let (old_end, new_end) = (page_up(self.heap.end), page_up(new));
        if new_end > old_end {
            if !self.is_free(&(old_end..new_end + PAGE)) || !may_grow(self, new_end - old_end) {
                return;
            }
            self.grow(old_end..new_end, Region::new(Rights::READ_WRITE, Kind::Heap));
        } else {
            self.unmap(new_end..old_end);
        }
        self.heap.end = new;
    }

    /// Adds `range` to the heap or the stack.
    fn grow(&mut self, range: Range<u64>, region: Region) {
        self.map(range.clone(), region);
        self.populate(range).expect("anonymous memory of the pool is always there");
    }

    pub fn resize_stack(&mut self, size: u64, in_use: u64) {
        let wanted = self.stack_range(size).start;
        let is_stack = |(_, region): &(&Range<u64>, &Region)| region.kind == Kind::Stack;
        let room = self.mappings_top..self.mappable().end;
        let Some((stack, region)) = self.regions.overlapping(room).find(is_stack) else { return };
        let (stack, region) = (stack.clone(), region.clone());
        if wanted < stack.start && self.is_free(&(wanted..stack.start)) {
            self.grow(wanted..stack.start, region);
        } else if wanted > stack.start && stack.contains(&in_use) {
            self.unmap(stack.start..wanted.min(page_down(in_use) - MIN_STACK));
        }
    }

    pub fn stack_range(&self, size: u64) -> Range<u64> {
        let top = self.mappable().end;
        top - page_down(size.clamp(MIN_STACK, top - self.mappings_top - STACK_GAP))..top
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        self.write_back_quietly(EVERYWHERE);
    }
}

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
use occlum_platform::{Page, STEP, Window, pool};
use rangemap::{RangeMap, RangeSet};

use super::pause::{Pause, Threads};
use super::region::{InChild, Kind, Region};
use super::warm::Lease;
use super::write_back::Clean;
use super::{MAPPINGS_TOP, STACK_GAP, STACK_TOP, give_way, intersect, page_down, page_up, spare, steps, sweep};
use crate::loader::Program;
use crate::prelude::*;
use crate::process::{Account, Charge};
use crate::sched;

/// Linux's default `vm.max_map_count`.
const MAX_REGIONS: usize = 65530;
pub(super) const MIN_STACK: u64 = 128 << 10;
/// What the LibOS's heap holds for a region and for a run of pages, in trees whose nodes may be half empty.
const REGION_BYTES: usize = 2 * size_of::<(Range<u64>, Region)>() + 32;
const RUN_BYTES: usize = 96;
/// Those are charged in whole units. The part of one that most SIPs stay within counts among the costs of a process.
const CHARGE_UNIT: usize = 16 << 10;

pub(super) struct Space {
    pub window: Lease,
    pub regions: RangeMap<u64, Region>,
    /// From the start of the heap to the break.
    pub heap: Range<u64>,
    /// Mappings are placed from here down.
    pub mappings_top: u64,
    /// What was set aside at the last [sweep](super::sweep), and has not been mapped since.
    pub stale: RangeSet<u64>,
    /// What is known to have no [spare] page to give back.
    pub checked: RangeSet<u64>,
    /// Whether it is listed for [writing back](super::write_back).
    pub may_be_dirty: bool,
    /// For the regions and the page map.
    pub charge: Option<Charge>,
    pub threads: Arc<Threads>,
    pub this: Weak<Mutex<Self>>,
}

impl Space {
    pub fn new(window: Lease, regions: RangeMap<u64, Region>, heap: Range<u64>, mappings_top: u64) -> Self {
        let (stale, checked, threads, this) = Default::default();
        Self { window, regions, heap, mappings_top, stale, checked, may_be_dirty: false, charge: None, threads, this }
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
                for (step, bytes) in steps(filled.clone()).zip(segment.bytes.chunks(STEP as usize)) {
                    space.window.write(step.start, bytes).expect("a warm window's data is writable");
                    give_way();
                }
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
                for step in steps(intersect(run, &range)) {
                    self.window.zero(step).expect("the pages are writable");
                    give_way();
                }
            }
        }
    }

    /// Whether the pages of `range`, which lies in `region`, hold only zeros until they are written to.
    pub fn starts_as_zeros(&self, range: &Range<u64>, region: &Region) -> bool {
        region.is_anonymous() || (region.kind == Kind::Program && !self.window.program().has_bytes_in(range))
    }

    /// Bytes in the pages that are not just kept for a later mapping.
    pub fn resident(&self) -> u64 {
        self.window.pages().iter().filter(|(_, page)| !page.is_set_aside()).map(|(run, _)| run.end - run.start).sum()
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
    pub fn require_room_for_regions(&mut self, account: &Arc<Account>) -> Result<()> {
        if self.regions.len() + 2 > MAX_REGIONS {
            return Err(ENOMEM.because("the SIP has too many mappings"));
        }
        let bytes = self.bytes_to_charge();
        if bytes == self.charge.as_ref().map_or(0, Charge::bytes) {
            return Ok(());
        }
        loop {
            let charged = self.charge.get_or_insert_with(|| Charge::none(account)).resize(bytes);
            // While this address space is locked, nothing else can take its spare pages.
            if charged.is_ok() || !self.give_back_some() {
                return charged;
            }
            sched::give_way()?;
        }
    }

    pub fn bytes_to_charge(&self) -> usize {
        let runs = self.window.pages().len() + self.window.parked().len();
        (self.regions.len() * REGION_BYTES + runs * RUN_BYTES) / CHARGE_UNIT * CHARGE_UNIT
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

    /// Writes back the dirty pages of `range` before they go, and keeps other threads from storing to them meanwhile.
    /// As on Linux, only a later sync can report a failure.
    fn write_back_for_good(&mut self, range: Range<u64>) -> Option<Pause> {
        let pause = self.first_dirty(range.clone()).map(|_| self.threads.pause());
        let _ = self.write_back(range, Clean::None);
        pause
    }

    /// Replaces whatever is at `range`, which must be changeable. If that fails, the range is left unmapped.
    pub fn map(&mut self, range: Range<u64>, region: Region) -> Result<()> {
        // Other threads must find either the old mapping or the new one. A hidden page is writable for a moment as it is
        // parked, and a store to it then would never reach the file.
        let parks_pages = region.shared_view().is_some() && self.window.pages().overlaps(&range);
        let _pause = (parks_pages || self.regions.overlaps(&range)).then(|| self.threads.pause());
        self.replace(range.clone(), region);
        self.populate(range)
    }

    /// The same for a caller that then [populates](Self::populate) the range.
    pub fn replace(&mut self, range: Range<u64>, region: Region) {
        let _pause = self.write_back_for_good(range.clone());
        if region.is_anonymous() && region.is_writable() {
            self.window.set_rights(range.clone(), Rights::READ_WRITE);
            self.zero(range.clone());
            self.checked.remove(range.clone());
        } else {
            self.drop_pages(range.clone(), if region.is_anonymous() { Window::park_zeroed } else { Window::park });
        }
        self.stale.remove(range.clone());
        self.window.note_mapped(&range, region.kind == Kind::Heap);
        self.regions.insert(range, region);
    }

    /// `range` must be changeable.
    pub fn unmap(&mut self, range: Range<u64>) {
        self.unmap_by(range, Window::hide);
    }

    /// `keep` is as for [`Self::drop_pages`].
    pub fn unmap_by(&mut self, range: Range<u64>, keep: fn(&mut Window, Range<u64>)) {
        if range.is_empty() {
            return;
        }
        let _pause = self.write_back_for_good(range.clone());
        self.regions.remove(range.clone());
        self.drop_pages(range, keep);
        let bytes = self.bytes_to_charge();
        if let Some(charge) = self.charge.as_mut().filter(|charge| charge.bytes() > bytes) {
            charge.record(bytes);
        }
    }

    /// Takes the pages of `range` from the SIP. `keep` holds on to them for a later use, unless memory is short.
    pub fn drop_pages(&mut self, range: Range<u64>, keep: fn(&mut Window, Range<u64>)) {
        if range.is_empty() {
            return;
        }
        let size = |(run, _): (&Range<u64>, &Page)| intersect(run, &range).end - intersect(run, &range).start;
        match self.window.pages().overlapping(&range).map(size).sum() {
            0 => {}
            bytes if spare::may_keep(bytes) => {
                keep(&mut self.window, range.clone());
                self.checked.remove(range.clone());
                self.stale.remove(range);
                sweep::schedule();
            }
            _ => self.window.remove(range),
        }
    }

    /// Calls `change` for the mapped parts of `range`, each with at most a step of pages, until the thread is killed.
    fn change_in_steps(
        &mut self,
        range: Range<u64>,
        mut change: impl FnMut(&mut Self, Range<u64>, &Region) -> Result<()>,
    ) -> Result<()> {
        for (mut rest, region) in self.regions_in(range) {
            while !rest.is_empty() {
                let first = self.window.pages().overlapping(&rest).next().map(|(run, _)| run.start.max(rest.start));
                let end = first.map_or(rest.end, |start| rest.end.min(start + STEP));
                change(self, core::mem::replace(&mut rest.start, end)..end, &region)?;
                sched::give_way()?;
            }
        }
        Ok(())
    }

    /// `range` must be changeable and mapped.
    pub fn protect(&mut self, range: Range<u64>, rights: Rights) -> Result<()> {
        self.change_in_steps(range, |space, part, region| {
            match region.shared_view() {
                _ if region.rights == rights => return Ok(()),
                Some(view) if rights.contains(Rights::WRITE) && !view.may_write => {
                    return Err(EACCES.because("the file was not open for writing"));
                }
                Some(_) if pool::is_used() => {
                    let _pause = space.threads.pause();
                    space.write_back(part.clone(), Clean::None)?;
                    space.window.set_rights(part.clone(), rights);
                    space.note_dirty();
                }
                Some(_) => {
                    space.write_back(part.clone(), Clean::All)?;
                    space.window.set_rights(part.clone(), rights & Rights::READ);
                }
                None => space.window.set_rights(part.clone(), rights),
            }
            space.regions.insert(part, Region { rights, ..region.clone() });
            Ok(())
        })
    }

    /// Makes `range`, which must be changeable, read again as it did when it was mapped.
    pub fn discard(&mut self, range: Range<u64>) -> Result<()> {
        /// Up to this size, a program is more likely to reuse the pages than to be giving memory back.
        const KEEP: u64 = 256 << 10;

        let is_small = range.end.saturating_sub(range.start) <= KEEP;
        self.change_in_steps(range, |space, part, region| {
            match region.kind {
                Kind::SharedAnonymous => {}
                _ if region.shared_view().is_some() => {
                    // Pages that could not be written back hold the only copy of their stores.
                    if space.write_back(part.clone(), Clean::All).is_ok() && !pool::is_used() {
                        space.drop_pages(part, Window::park);
                    }
                }
                _ if region.is_anonymous() && region.is_writable() && is_small => {
                    space.zero(part.clone());
                    space.checked.remove(part);
                }
                _ if pool::is_used() => space.refill(part, region)?,
                _ if region.is_anonymous() => {
                    let _pause = space.threads.pause();
                    space.drop_pages(part, Window::park_zeroed);
                }
                _ => space.drop_pages(part, Window::park),
            }
            Ok(())
        })
    }

    pub fn set_in_child(&mut self, range: Range<u64>, change: impl Fn(&Region) -> Result<InChild>) -> Result<()> {
        for (part, region) in self.regions_in(range) {
            self.regions.insert(part, Region { in_child: change(&region)?, ..region });
        }
        Ok(())
    }

    /// Moves the break, if `may_grow` allows that many more bytes and nothing is in the way.
    pub fn set_break(&mut self, new: u64, may_grow: impl FnOnce(&mut Self, u64) -> bool) {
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
        self.map(range, region).expect("anonymous memory of the pool is always there");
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

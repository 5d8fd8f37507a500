//! The regions of an address space, and the pages under them. Only this module can reach either.
//!
//! A page in a region has the region's rights, except that a shared file's is read-only until it is first written. A
//! page outside all regions is either hidden or released, if the SIP has had that range mapped, or else *spare*: left
//! over from the window's last SIP or added ahead of need, and full of zeros. A spare page does not fault, which no
//! correct program can notice.

pub(super) mod ahead;
mod change;
mod deferred;
mod dirty;
mod fault;
mod fixed;
mod fork;
mod growth;
mod holes;
mod locking;
mod objects;
mod reclaim;
mod regions;
mod remap;

use core::ops::Range;

pub use ahead::add_stacks_ahead;
pub(super) use deferred::Loan;
use deferred::{Deferred, Habit, Observed};
pub(super) use dirty::{Clean, Mapped};
pub use fault::{Cause, Fault};
pub use objects::keep_code_private;
pub(super) use objects::may_patch_code;
use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;
use occlum_platform::{Window, backend};
use rangemap::{RangeMap, RangeSet};
use regions::Regions;
pub use remap::Destination;

use super::domain::{self, Lease, Size};
use super::pause::Threads;
use super::region::{Kind, Region};
use super::{EVERYWHERE, LoadedObject, MAPPINGS_TOP, STACK_GAP, STACK_TOP, intersect, page_down};
use crate::account::{Account, Charge};
use crate::base::*;
use crate::loader::{Opened, SharedCode};
use crate::sched::{self, Mutex};

/// Linux's default `vm.max_map_count`.
const MAX_REGIONS: usize = 65530;
const MIN_STACK: u64 = 128 << 10;
/// What the LibOS's heap holds for a region and for a run of pages, in trees whose nodes may be half empty.
const REGION_BYTES: usize = 2 * size_of::<(Range<u64>, Region)>() + 32;
const RUN_BYTES: usize = 96;
/// Those are charged in whole units. The part of one that most SIPs stay within counts among the costs of a process.
const CHARGE_UNIT: usize = 16 << 10;

pub(super) struct Mappings {
    window: Lease,
    /// With window guards.
    code: Option<Arc<SharedCode>>,
    regions: Regions,
    /// From the start of the heap to the break.
    heap: Range<u64>,
    shrinks_in_a_row: u8,
    /// Mappings are placed from here down.
    mappings_top: u64,
    /// What was set aside at the last [sweep](crate::mm::sweep), and has not been mapped since.
    stale: RangeSet<u64>,
    /// What is known to have no spare page to give back.
    checked: RangeSet<u64>,
    /// What [`Self::keep_freed`] has ever left as it was.
    kept_freed: RangeSet<u64>,
    /// Whether it is listed for [writing back](crate::mm::write_back).
    may_be_dirty: bool,
    /// Whether `mlockall` has asked for later mappings to be locked.
    locks_new_mappings: bool,
    /// For the regions and the page map.
    charge: Option<Charge>,
    threads: Arc<Threads>,
    /// In a thin child.
    deferred: Option<Box<Deferred>>,
    /// In the child of a large process that has not had a thin one.
    observed: Option<Observed>,
    /// In a large process that has forked.
    habit: Option<Arc<Habit>>,
    loan: Weak<Loan>,
    this: Weak<Mutex<Self>>,
}

impl Mappings {
    fn new(window: Lease, regions: RangeMap<u64, Region>, heap: Range<u64>, mappings_top: u64) -> Self {
        let (code, stale, checked, may_be_dirty, locks_new_mappings, charge, threads, this) = Default::default();
        Self {
            window,
            code,
            regions: Regions::new(regions),
            heap,
            shrinks_in_a_row: 0,
            mappings_top,
            stale,
            checked,
            kept_freed: RangeSet::new(),
            may_be_dirty,
            locks_new_mappings,
            charge,
            threads,
            deferred: None,
            observed: None,
            habit: None,
            loan: Weak::new(),
            this,
        }
    }

    /// What `program` starts with, but for its interpreter.
    pub fn load(program: Opened, stack_size: u64) -> Result<(Self, Arc<LoadedObject>)> {
        if let Some(sizes) = backend::guards().domain_sizes() {
            return Self::load_in_pool(program, stack_size, sizes);
        }
        let (code, bias) = (program.object.shared_code()?.clone(), program.object.bias_as_program());
        let mut scrubber = Lease::take(&program.object, &code, Size::Any)?;
        let stack = stack_below(STACK_TOP, MAPPINGS_TOP, stack_size);
        scrubber.remove(MAPPINGS_TOP..stack.start);

        let program = LoadedObject::new(program, bias, None);
        let mut space = Self::new(scrubber.finish(), RangeMap::new(), program.end()..program.end(), MAPPINGS_TOP);
        space.regions.insert(stack, Region::new(Rights::READ_WRITE, Kind::Stack));
        space.add_segments(&program)?;
        space.adopt_code(code)?;
        Ok((space, program))
    }

    pub fn into_shared(mut self) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|this| {
            self.this = this.clone();
            Mutex::new(self)
        })
    }

    /// Whether these are the mappings that `lock` holds.
    pub fn are_in(&self, lock: &Mutex<Self>) -> bool {
        core::ptr::eq(self.this.as_ptr(), lock)
    }

    /// Writes back, unmaps everything and gives the domain up. No thread may be running in it.
    pub fn end(&mut self) {
        (self.deferred, self.observed) = (None, None);
        let _ = self.write_back(EVERYWHERE, Clean::None);
        self.note_clean();
        self.unlink_all();
        self.window.end();
        self.regions.clear();
        self.charge = None;
        self.code = None;
    }

    /// Through this the SIP's memory can be read and written, but no page can be changed.
    #[inline]
    pub fn window(&self) -> &Window {
        &self.window
    }

    pub fn threads(&self) -> &Arc<Threads> {
        &self.threads
    }

    pub fn heap_end(&self) -> u64 {
        self.heap.end
    }

    pub fn charge_to(&mut self, account: &Arc<Account>) {
        if let Some(charge) = &mut self.charge {
            charge.move_to(account);
        }
    }

    /// Whether unmapping `range` would make two regions of one.
    pub fn would_split(&self, range: &Range<u64>) -> bool {
        self.regions
            .get_key_value(&range.start)
            .is_some_and(|(whole, _)| whole.start < range.start && range.end < whole.end)
    }

    fn zero(&self, range: Range<u64>) {
        domain::zero(&self.window, range);
    }

    /// Whether the pages of `range`, which lies in `region`, hold only zeros until they are written to.
    fn starts_as_zeros(&self, range: &Range<u64>, region: &Region) -> bool {
        region.is_anonymous() || matches!(&region.kind, Kind::Segment(loaded) if !loaded.has_bytes_in(range))
    }

    /// Bytes in the pages that are not just kept for a later mapping, with its share of code and shared memory.
    pub fn resident(&self) -> u64 {
        let in_use = self.window.pages().iter().filter(|(_, page)| !page.is_set_aside());
        in_use.map(|(run, _)| run.end - run.start).sum::<u64>()
            + self.code_space().map_or(0, |(_, share)| share)
            + self.part_of_shared()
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
        let mappable = self.mappable();
        mappable.start <= range.start && range.end <= mappable.end && !self.has_code_in(range)
    }

    /// The offsets that the SIP can map, but for its code.
    pub fn mappable(&self) -> Range<u64> {
        self.window.domain().usable()
    }

    /// Whether `range` has nothing to do with the SIP.
    pub fn is_beyond_domain(&self, range: &Range<u64>) -> bool {
        match backend::guards().has_relative_pointers() {
            true => range.start >= WINDOW_SIZE,
            false => range.end <= self.window.domain().fixed_pages().start || range.start >= self.mappable().end,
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

    fn bytes_to_charge(&self) -> usize {
        let runs = self.window.pages().len() + self.window.parked().len() + self.window.links().count();
        (self.regions.len() * REGION_BYTES + self.regions.index_bytes() + runs * RUN_BYTES) / CHARGE_UNIT * CHARGE_UNIT
    }

    /// The highest free range of `size` bytes below the stack.
    pub fn find_free(&mut self, size: u64) -> Option<Range<u64>> {
        self.regions.find_free(size, self.mappable().start..self.mappings_top)
    }

    fn stack_range(&self, size: u64) -> Range<u64> {
        stack_below(self.mappable().end, self.mappings_top, size)
    }
}

fn stack_below(top: u64, mappings_top: u64, size: u64) -> Range<u64> {
    top - page_down(size.clamp(MIN_STACK, top - mappings_top - STACK_GAP))..top
}

fn has_demand_paging() -> bool {
    backend::pages().has_demand_paging()
}

//! The two things that differ from one kind of instance to another: its guards and its pages. Both are chosen once, at
//! boot, from the measured configuration. Other code asks what they can do, and never which they are.

use core::ops::Range;

use occlum_abi::sgx::Rights;
use spin::Once;

use crate::domain::WindowGuards;
use crate::mpx::MpxGuards;
use crate::pages::dynamic::Dynamic;
use crate::pages::fixed::Fixed;
use crate::{Code, Domain, OutOfMemory, clock};

/// The sizes of the two regions of a domain that has no window, in bytes.
#[derive(Clone, Copy)]
pub struct DomainSizes {
    pub code: u64,
    pub data: u64,
}

/// How programs are kept in their domains.
pub trait Guards: Sync {
    /// What programs must be compiled and signed for.
    fn kind(&self) -> occlum_abi::Guards;

    /// Whether the guards confine anything on this CPU. No program may run before this has said so.
    fn are_enforced(&self) -> bool;

    /// Whether a pointer is an offset in its window. If so, a program lies at its own addresses, and a copy of a
    /// domain's memory means the same in another, which `fork` needs.
    fn has_relative_pointers(&self) -> bool;

    /// `None` if each domain is a whole window.
    fn domain_sizes(&self) -> Option<DomainSizes>;

    /// A domain with no data. One that is not a window gets a copy of `code`, which must fit the
    /// [sizes](Self::domain_sizes). `data_start` is the first page of the program's data, by the code's addresses.
    fn new_domain(&self, code: &Code, data_start: u64) -> Result<Domain, OutOfMemory>;
}

/// Where pages come from. Every range is whole pages of the enclave, by their addresses, and is not empty.
pub trait Pages: Sync {
    /// Whether an access to a page that is absent or lacks the rights is sure to fault, whatever the host does. If not,
    /// a page must hold its contents from the moment that it is mapped, and no fault tells that it is dirty.
    fn has_demand_paging(&self) -> bool;

    /// Whether pages come from the host when they are added, and go back when they are removed. If not, those of the
    /// heap and the stacks are all there from the start, and no page counts against the limit.
    fn can_give_back(&self) -> bool;

    fn enclave_size(&self) -> u64;

    /// Bytes in the pages that the heap starts with.
    fn initial_heap_size(&self) -> u64;

    /// How many kernel stacks there are for the threads of SIPs.
    fn max_threads(&self) -> u32;

    /// The offset in the enclave at which this kernel stack ends, if there is one.
    fn stack_top(&self, index: u32) -> Option<u64>;

    /// Adds writable pages of zeros: all of them, or none.
    ///
    /// # Safety
    ///
    /// The range must be the caller's, and have no page.
    unsafe fn add_zeroed(&self, range: Range<u64>) -> Result<(), OutOfMemory>;

    /// Adds pages that hold `bytes` and then zeros: all of them, or none. With demand paging, no one can see one until
    /// it has both its contents and its rights.
    ///
    /// # Safety
    ///
    /// As for [`Self::add_zeroed`]. Only verified code may be executable.
    unsafe fn add_filled(&self, start: u64, bytes: &[u8], rights: Rights) -> Result<(), OutOfMemory>;

    /// With demand paging, no CPU has the old rights on return.
    ///
    /// # Safety
    ///
    /// The pages must hold a SIP's data and have the `old` rights. One set must contain the other, and neither may
    /// allow execution.
    unsafe fn change_rights(&self, range: Range<u64>, old: Rights, new: Rights);

    /// # Safety
    ///
    /// The pages must exist and not be hidden, and no reference may point into them.
    unsafe fn remove(&self, range: Range<u64>);

    /// Asks the host to make pages fault, or to stop doing so, and returns whether it agreed. It may say yes and do
    /// nothing.
    ///
    /// # Safety
    ///
    /// The pages must hold a SIP's data.
    unsafe fn set_hidden(&self, range: Range<u64>, is_hidden: bool) -> bool;
}

static CHOSEN: Once<(&dyn Guards, &dyn Pages)> = Once::new();

/// It allocates nothing, since the heap depends on the choice.
pub(crate) fn choose(config: &[u8]) {
    static WITH_POOL: Once<(MpxGuards, Fixed)> = Once::new();

    match occlum_abi::Config::pool_in(config) {
        None => install(&WindowGuards, &Dynamic, true),
        Some(pool) => {
            let (guards, pages) = WITH_POOL.call_once(|| (MpxGuards::new(pool), Fixed(pool)));
            // The CPUs that have MPX have no time-stamp counter inside an enclave.
            install(guards, pages, false);
        }
    }
}

pub(crate) fn install(guards: &'static dyn Guards, pages: &'static dyn Pages, has_counter: bool) {
    CHOSEN.call_once(|| {
        clock::use_counter(has_counter);
        (guards, pages)
    });
}

#[inline]
pub fn guards() -> &'static dyn Guards {
    CHOSEN.get().expect("they are chosen at boot").0
}

#[inline]
pub fn pages() -> &'static dyn Pages {
    CHOSEN.get().expect("they are chosen at boot").1
}

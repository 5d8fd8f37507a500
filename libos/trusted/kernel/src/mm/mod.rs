//! A SIP's memory, in three parts:
//!
//! - A [domain] is a window, and the code space in which its threads run. It outlives its SIP, and is scrubbed for the next.
//! - An [`AddressSpace`] is what one process has mapped in a domain. Its [mappings] are the regions, over the pages
//!   that the window has.
//! - A [`MemoryObject`] is what a mapping maps: a file, shared anonymous memory, or a process's private memory.
//!
//! Pages are added on first touch, and are costly to add and to remove, so a window keeps them when it can. Whatever a
//! SIP can reach is either its own or has been overwritten: when a domain changes hands, and when a range is mapped
//! again.

mod anonymous;
mod domain;
mod futex;
mod loaded;
mod locks;
mod mappings;
mod object;
mod pause;
mod region;
mod share;
mod space;
mod sweep;
#[cfg(test)]
mod tests;
mod write_back;

use core::ops::Range;

pub use anonymous::Anonymous;
pub use domain::{abandon_domains, domains_in_use};
pub use futex::FutexKey;
pub use loaded::LoadedObject;
pub use mappings::{Cause, Destination, Fault, add_stacks_ahead, keep_code_private};
pub use object::{Backing, MemoryObject};
use occlum_abi::PAGE;
use occlum_abi::layout::{MAX_STACK, WINDOW_SIZE};
use occlum_platform::STEP;
pub use occlum_platform::Side;
pub use region::{Kind, Region, View};
pub use space::{Address, AddressSpace, Advice, Interpreter, Lender, Limits, Sizes, Start, register_oom_killer};
pub use sweep::{give_back_some, watch_heap};
pub use write_back::write_back_all;

use crate::account;
use crate::base::*;

const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// What lies between the mappings and a stack of the largest size, so that it does not run into one.
const STACK_GAP: u64 = 1 << 20;

/// In a window, the offsets that a SIP can map, but for its code.
const MAPPABLE: Range<u64> = 0x2_0000..WINDOW_SIZE - 0x1_0000;
const STACK_TOP: u64 = MAPPABLE.end;
const MAPPINGS_TOP: u64 = STACK_TOP - MAX_STACK - STACK_GAP;

pub fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// For addresses that are known to lie in the window.
pub fn page_up(address: u64) -> u64 {
    address.next_multiple_of(PAGE)
}

fn whole_pages(addresses: &Range<u64>) -> Range<u64> {
    page_down(addresses.start)..page_up(addresses.end)
}

fn intersect(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// `range` in pieces that are short enough to give way between.
pub fn steps(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(STEP as usize).map(move |start| start..range.end.min(start + STEP))
}

/// For work that must be finished even if the thread is being killed.
fn give_way() {
    let _ = crate::sched::give_way();
}

/// Tries `attempt` again if it lacked memory that could be freed.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let result = attempt();
    let drop_caches = || core::iter::from_fn(|| account::shrink().then(give_way)).count() > 0;
    if result.as_ref().is_err_and(|error| error.errno == ENOMEM) && drop_caches() { attempt() } else { result }
}

//! A SIP's memory: the regions that it has mapped, over the pages that its window has.
//!
//! Pages are added on first touch, and are costly to add and to remove, so a window keeps them when it can. Whatever a
//! SIP can reach is either its own or has been overwritten: by [`warm`] when a window changes hands, and by [`space`]
//! when a range is mapped again. With MPX guards the pages are [`fixed`], and mappings are filled as they are made.

pub mod advice;
mod backing;
mod buffer;
mod fault;
mod fixed;
mod fork;
mod pause;
mod pressure;
mod region;
mod remap;
mod space;
mod spare;
mod sweep;
pub mod syscalls;
mod user;
mod warm;
mod write_back;

use core::ops::Range;

pub use backing::{Backing, SharedMappings};
pub use buffer::{IoVec, MAX_TRANSFER, Sink, Source, UserBuffer};
pub use fault::{Cause, Fault};
use occlum_abi::PAGE;
use occlum_abi::layout::{MAX_STACK, WINDOW_SIZE};
use occlum_abi::sgx::Rights;
use occlum_platform::{Domain, Inaccessible, ResumePoint, STEP, Window};
use pause::Threads;
pub use pressure::{ensure_available, insist, new_fiber, retry};
pub use region::{Kind, Region};
use space::Space;
pub use sweep::watch_heap;
pub use user::{UserPtr, UserStr};
pub use warm::abandon_windows;
use write_back::Clean;
pub use write_back::write_back_all;

use crate::loader::Program;
use crate::prelude::*;
use crate::process::futex::Futexes;

const EVERYWHERE: Range<u64> = 0..u64::MAX;
/// What lies between the mappings and a stack of the largest size, so that it does not run into one.
const STACK_GAP: u64 = 1 << 20;

/// In a window, the offsets that a SIP can map, but for its code.
const MAPPABLE: Range<u64> = 0x2_0000..WINDOW_SIZE - 0x1_0000;
const STACK_TOP: u64 = MAPPABLE.end;
const MAPPINGS_TOP: u64 = STACK_TOP - MAX_STACK - STACK_GAP;

fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

/// For addresses that are known to lie in the window.
fn page_up(address: u64) -> u64 {
    address.next_multiple_of(PAGE)
}

fn intersect(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// `range` in pieces that are short enough to give way between.
fn steps(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(STEP as usize).map(move |start| start..range.end.min(start + STEP))
}

/// For work that must be finished even if the thread is being killed.
fn give_way() {
    let _ = crate::sched::give_way();
}

/// The address space of a process. A `vfork` child shares its parent's.
pub struct Memory {
    pub domain: Arc<Domain>,
    /// Where the program starts.
    pub entry: ResumePoint,
    pub futexes: Futexes,
    threads: Arc<Threads>,
    /// Files and the LibOS's own strands reach it too, but its end never waits for them to let go.
    space: Arc<Mutex<Space>>,
}

/// How much memory a SIP has, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub mapped: u64,
    pub resident: u64,
}

impl Memory {
    /// The memory that `program` starts with.
    pub fn load(program: &Arc<Program>, stack_size: u64) -> Result<Arc<Self>> {
        let load = if occlum_platform::pool::is_used() { Space::load_in_pool } else { Space::load };
        load(program, stack_size).map(Self::around)
    }

    fn around(mut space: Space) -> Arc<Self> {
        let domain = space.window.domain().clone();
        let entry = domain.label(space.window.program().entry + space.bias());
        let entry = entry.expect("the loader has checked the entry point");
        let threads = space.threads.clone();
        let space = Arc::new_cyclic(|this| {
            space.this = this.clone();
            Mutex::new(space)
        });
        spare::register(&space);
        Arc::new(Self { domain, entry, futexes: Futexes::default(), threads, space })
    }

    pub fn stack_top(&self) -> u64 {
        self.domain.usable().end
    }

    /// Runs `access` on the window, and brings in each page that it finds missing.
    #[inline(always)]
    fn access<T>(
        &self,
        needed: Rights,
        mut access: impl FnMut(&Window) -> core::result::Result<T, Inaccessible>,
    ) -> core::result::Result<T, Fault> {
        loop {
            let result = access(&self.space.lock().window);
            match result {
                Ok(value) => return Ok(value),
                Err(Inaccessible(address)) => self.resolve(address, needed)?,
            }
        }
    }

    /// Runs `copy` on the longest start of the range that is accessible.
    #[inline]
    fn copy(
        &self,
        address: u64,
        mut length: usize,
        needed: Rights,
        mut copy: impl FnMut(&Window, usize) -> core::result::Result<(), Inaccessible>,
    ) -> core::result::Result<(), Fault> {
        let mut result = Ok(());
        while let Err(fault) = self.access(needed, |window| copy(window, length)) {
            (length, result) = ((fault.address - address) as usize, Err(fault));
        }
        result
    }

    /// After a fault, the bytes before its address have been read.
    #[inline]
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> core::result::Result<(), Fault> {
        self.copy(address, bytes.len(), Rights::READ, |window, length| window.read(address, &mut bytes[..length]))
    }

    /// After a fault, the bytes before its address have been written.
    #[inline]
    pub fn write(&self, address: u64, bytes: &[u8]) -> core::result::Result<(), Fault> {
        self.copy(address, bytes.len(), Rights::WRITE, |window, length| window.write(address, &bytes[..length]))
    }

    /// Writes all of `bytes` if that takes no waiting and no new page, and otherwise none. Any lock may be held.
    #[inline]
    pub fn try_write(&self, address: u64, bytes: &[u8]) -> bool {
        self.space.try_lock().is_some_and(|space| space.window.write(address, bytes).is_ok())
    }

    /// Atomically replaces the word at `address` with what `change` makes of it, if anything. Returns the old value.
    pub fn update(&self, address: u64, change: impl Fn(u32) -> Option<u32>) -> Result<u32> {
        if !address.is_multiple_of(4) {
            return Err(EINVAL.because("the word is not aligned"));
        }
        let mut seen = 0;
        loop {
            let new = change(seen).unwrap_or(seen);
            match self.access(Rights::WRITE, |window| window.compare_exchange(address, seen, new))? {
                old if old == seen => return Ok(old),
                old => seen = old,
            }
        }
    }

    pub fn regions(&self) -> Vec<(Range<u64>, Region)> {
        self.space.lock().regions_in(EVERYWHERE)
    }

    pub fn sizes(&self) -> Sizes {
        let space = self.space.lock();
        Sizes { mapped: space.mapped(|_| true), resident: space.resident() }
    }

    /// Lets the first thread's stack reach `size` bytes, and no more, but keeps the part from `in_use` up.
    pub fn resize_stack(&self, size: u64, in_use: u64) {
        self.space.lock().resize_stack(size, in_use);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        spare::unregister(&self.space);
        let mut space = self.space.lock();
        let _ = space.write_back(EVERYWHERE, Clean::None);
        space.note_clean();
        space.regions.clear();
        space.charge = None;
        space.window.end();
    }
}

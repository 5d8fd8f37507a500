//! An address space as the rest of the kernel sees it: copies and faults. Each method takes its lock.

mod advice;
mod calls;
mod code;
mod crossing;
mod fork;
mod locking;
mod sharing;
mod strings;

use core::ops::Range;

pub use advice::Advice;
pub use calls::{Address, Limits};
pub use code::{Interpreter, Start};
pub use fork::Lender;
use occlum_abi::sgx::Rights;
use occlum_platform::{Domain, Inaccessible, Window};
use spin::Once;

use super::mappings::{Cause, Fault, Mapped, Mappings};
use super::pause::Threads;
use super::{EVERYWHERE, FutexKey, MemoryObject, Region, View, sweep};
use crate::account::Account;
use crate::base::*;
use crate::sched::Mutex;

static OOM_KILLER: Once<fn(&AddressSpace) -> bool> = Once::new();

/// `make_room` frees memory for a fault in an address space, which is not locked. It returns false if the fault must
/// fail.
pub fn register_oom_killer(make_room: fn(&AddressSpace) -> bool) {
    OOM_KILLER.call_once(|| make_room);
}

/// What a process has mapped. A `vfork` child shares its parent's.
pub struct AddressSpace {
    domain: Arc<Domain>,
    /// All that is not shared.
    private: MemoryObject,
    threads: Arc<Threads>,
    /// Files and the LibOS's own strands reach these too, but the end never waits for them to let go.
    mappings: Arc<Mutex<Mappings>>,
}

/// How much memory a SIP has, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Sizes {
    pub mapped: u64,
    pub resident: u64,
}

impl AddressSpace {
    fn around(mappings: Mappings) -> Arc<Self> {
        let (domain, threads) = (mappings.window().domain().clone(), mappings.threads().clone());
        let mappings = mappings.into_shared();
        sweep::register(&mappings);
        Arc::new(Self { domain, private: MemoryObject::default(), threads, mappings })
    }

    pub fn charge_to(&self, account: &Arc<Account>) {
        self.mappings.lock().charge_to(account);
    }

    #[inline]
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// A word in a shared mapping goes by its object, unless the caller says that it `is_private`. So a SIP can wake,
    /// or learn of, only the waiters on words that it has mapped.
    pub fn futex(&self, address: u64, is_private: bool) -> FutexKey {
        let mapped =
            if is_private { None } else { self.mappings.lock().shared_in(address..address.saturating_add(1)).next() };
        match mapped {
            Some(Mapped { view, .. }) => FutexKey::new(view.backing.object(), view.offset_of(address)),
            None => FutexKey::new(&self.private, address),
        }
    }

    /// Must come before a thread starts that runs alongside the caller.
    pub fn expect_threads(&self) {
        self.threads.expect_many();
    }

    #[inline]
    pub fn has_had_threads(&self) -> bool {
        self.threads.are_many()
    }

    /// Returns once each of the other threads has been out of the SIP's code, and so through a memory fence.
    pub fn fence_threads(&self) {
        let _mappings = self.mappings.lock();
        drop(self.threads.pause());
    }

    /// Makes the page at `address` allow an access that needs these rights, if the SIP is entitled to it.
    #[cold]
    pub fn resolve(&self, address: u64, needed: Rights) -> core::result::Result<(), Fault> {
        self.with_room(address, |space| space.resolve(address, needed))
    }

    /// The same for an access that the SIP has made itself.
    fn resolve_own(&self, address: u64, needed: Rights) -> core::result::Result<(), Fault> {
        self.with_room(address, |space| match space.resolve(address, needed) {
            Ok(()) if space.window().links().overlaps(&(address..address + 1)) => space.count_stray_page(address),
            result @ (Ok(()) | Err(Cause::OutOfMemory)) => result,
            refusal if needed == Rights::EXECUTE => space.remove_stray_code_page(address).and(refusal),
            refusal => space.count_stray_page(address).and(refusal),
        })
    }

    fn with_room<T>(
        &self,
        address: u64,
        mut attempt: impl FnMut(&mut Mappings) -> core::result::Result<T, Cause>,
    ) -> core::result::Result<T, Fault> {
        loop {
            let result = attempt(&mut self.mappings.lock());
            if !matches!(result, Err(Cause::OutOfMemory)) || !OOM_KILLER.get().is_some_and(|make_room| make_room(self))
            {
                return result.map_err(|cause| Fault { address, cause });
            }
        }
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
            let result = access(self.mappings.read().window());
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
        self.mappings.try_read().is_some_and(|space| space.window().write(address, bytes).is_ok())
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
        self.mappings.lock().regions_in(EVERYWHERE)
    }

    pub fn sizes(&self) -> Sizes {
        let space = self.mappings.lock();
        Sizes { mapped: space.mapped(|_| true), resident: space.resident() }
    }

    /// Frees about a step of the pages that the SIP would not miss, however busy it is. Returns whether there were any.
    pub fn give_back_some(&self) -> bool {
        self.mappings.lock().give_back_some()
    }

    /// Whether it maps memory that is promoted.
    pub fn shares_memory(&self) -> bool {
        self.mappings.lock().has_holes()
    }

    /// Unmaps the private memory of a SIP that has been killed.
    pub fn strip(&self) {
        self.mappings.lock().strip();
    }

    /// The shared mappings in `range`.
    fn shared_views(&self, range: Range<u64>) -> Vec<(Range<u64>, View)> {
        self.mappings.lock().shared_in(range).map(|mapped| (mapped.addresses, mapped.view)).collect()
    }

    /// Lets the first thread's stack reach `size` bytes, and no more, but keeps the part from `in_use` up.
    pub fn resize_stack(&self, size: u64, in_use: u64) {
        self.mappings.lock().resize_stack(size, in_use);
    }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        sweep::unregister(&self.mappings);
        self.mappings.lock().end();
    }
}

//! What happens at the instance's memory limit: caches go first, then calls fail, and a fault kills the largest SIP.

use alloc::collections::BTreeMap;

use occlum_platform::{fiber, pages};

use super::{Memory, warm};
use crate::prelude::*;
use crate::process::Process;
use crate::signal::{Info, Signal};
use crate::{loader, process, sched};

/// Nanoseconds between looks at memory that is being freed, and after which it is given up on.
const PAUSE: u64 = 1_000_000;
const PATIENCE: u64 = 2_000_000_000;

/// Frees memory that is kept only for speed. Returns whether there was any.
fn drop_caches() -> bool {
    warm::evict_all() | loader::forget_programs() | fiber::free_unused_stacks()
}

/// Whether `bytes` more are within the limit as things stand. This is quick enough to ask under a spin lock.
pub fn has_available(bytes: usize) -> bool {
    pages::used().saturating_add(bytes as u64) <= pages::limit()
}

/// Checks that the instance can afford `bytes` more. An allocation cannot fail, so whatever allocates as much, or as
/// often, as a SIP likes must ask first. It does not sleep.
pub fn ensure_available(bytes: usize) -> Result<()> {
    if has_available(bytes) || (drop_caches() && has_available(bytes)) {
        Ok(())
    } else {
        Err(occlum_platform::OutOfMemory.into())
    }
}

/// Tries `attempt` again if it lacked memory that could be freed.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let result = attempt();
    if result.as_ref().is_err_and(|error| error.errno == ENOMEM) && drop_caches() { attempt() } else { result }
}

/// Frees memory for a fault in `memory`, which is not locked. Returns false if its SIP is the one to go.
pub(super) fn make_room_for(memory: &Memory) -> bool {
    let before = pages::used();
    let patience = Deadline::after(PATIENCE);
    let sips = loop {
        drop_caches();
        let sips = by_memory();
        sips.values().for_each(|(memory, _)| memory.space.lock().remove_hidden());
        if pages::used() < before {
            return true;
        }
        if sips.get(&core::ptr::from_ref(memory)).is_some_and(|(_, owners)| is_dying(owners)) {
            return false;
        }
        // A window that no process has is most likely being taken apart, which may make killing needless.
        let known = sips.len() + usize::from(!sips.contains_key(&core::ptr::from_ref(memory)));
        let is_freeing = warm::leases() > known || sips.values().any(|(_, owners)| is_dying(owners));
        if !is_freeing || patience.has_passed() {
            break sips;
        }
        drop(sips);
        sched::sleep_until(Deadline::after(PAUSE));
    };

    // Each round kills one more, so the caller's loop ends.
    let living = sips.values().filter(|(_, owners)| !is_dying(owners));
    let Some((largest, owners)) = living.max_by_key(|owned| footprint(owned)) else { return false };
    for process in owners {
        let _ = process.send(Info::from_kernel(Signal::KILL));
    }
    if core::ptr::eq(&**largest, memory) {
        return false;
    }
    // It may be waiting for a lock that the caller holds, so its pages are taken instead of awaited.
    largest.strip();
    drop(sips);
    sched::sleep_until(Deadline::after(PAUSE));
    true
}

fn is_dying(owners: &[Arc<Process>]) -> bool {
    owners.iter().all(|process| process.state.lock().ending.is_some())
}

/// The bytes that killing the owners would free, as far as they are known.
fn footprint((memory, owners): &Owned) -> u64 {
    let threads: usize = owners.iter().map(|process| process.state.lock().threads.len()).sum();
    memory.sizes().resident + threads as u64 * fiber::STACK_SIZE
}

type Owned = (Arc<Memory>, Vec<Arc<Process>>);

/// Each address space, with the processes that have it.
fn by_memory() -> BTreeMap<*const Memory, Owned> {
    let mut sips = BTreeMap::<_, Owned>::new();
    for process in process::all() {
        if let Some(memory) = process.memory() {
            sips.entry(Arc::as_ptr(&memory)).or_insert_with(|| (memory, Vec::new())).1.push(process);
        }
    }
    sips
}

impl Memory {
    /// Unmaps the private memory of a SIP that has been killed.
    fn strip(&self) {
        let mut space = self.space.lock();
        for (range, _) in space.regions_in(super::EVERYWHERE).into_iter().filter(|(_, region)| region.is_anonymous()) {
            space.regions.remove(range.clone());
            space.window.remove(range);
        }
    }
}

//! What happens at the instance's memory limit: caches go first, then calls fail, and a fault kills a SIP.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use occlum_platform::fiber::{self, Fiber};
use occlum_platform::{host, pages};
use spin::Once;

use super::Process;
use crate::account::{self, ensure_available};
use crate::mm::{self, AddressSpace, retry};
use crate::prelude::*;
use crate::signal::{Info, Signal};
use crate::{instance, process, sched};

/// Nanoseconds between looks at memory that is being freed, and after which it is given up on if none has been.
const PAUSE: u64 = 1_000_000;
const MAX_WAIT: u64 = 2_000_000_000;
/// Nanoseconds that a killed process with shared memory gets for its exit.
const GRACE: u64 = 1_000_000_000;
/// What a fault must free before it is tried again. One instruction can need several pages, and with less it might
/// only ever trade each for the next.
const MARGIN: u64 = 1 << 20;

static REPORTER: Once<fn(&Process, &str)> = Once::new();

/// `report` gets each line that goes to the host's standard error about a kill. It must not sleep.
pub fn register_reporter(report: fn(&Process, &str)) {
    REPORTER.call_once(|| report);
}

/// `oom_score_adj`: thousandths of the instance's memory that count as the process's when one of its user's must go.
#[derive(Clone, Copy, Default)]
pub struct Adjustment {
    pub value: i16,
    /// The value that it last got with privilege. Going below that needs privilege again.
    floor: i16,
}

impl Adjustment {
    pub fn set(&mut self, value: i16, is_privileged: bool) -> Result<()> {
        if !(-1000..=1000).contains(&value) {
            return Err(EINVAL.because("the adjustment is not between -1000 and 1000"));
        }
        if value < self.floor && !is_privileged {
            return Err(EACCES.because("going that low needs CAP_SYS_RESOURCE"));
        }
        *self = Self { value, floor: if is_privileged { value } else { self.floor } };
        Ok(())
    }
}

/// Like [`retry`], for a call that adds about `size` bytes of pages. If that is little, the call does not fail because
/// another SIP has taken every page: that one is killed, as it would be for a fault.
pub fn insist<T>(
    caller: Option<&AddressSpace>,
    size: impl Fn() -> u64,
    mut attempt: impl FnMut() -> Result<T>,
) -> Result<T> {
    /// Another call may have held the pages for a moment only.
    const SPARE_ATTEMPTS: u32 = 2;

    let mut spare_attempts = SPARE_ATTEMPTS;
    loop {
        let result = retry(&mut attempt);
        let lacks_memory = result.as_ref().is_err_and(|error| error.errno == ENOMEM);
        let Some(size) = lacks_memory.then(&size).filter(|&size| size <= pages::limit() / 64) else { return result };
        if pages::has_room(size) && spare_attempts > 0 {
            spare_attempts -= 1;
        } else if pages::has_room(size) || !make_room(size, caller, false) {
            return result;
        }
    }
}

/// The kernel stack for a new thread.
pub fn new_fiber(caller: Option<&AddressSpace>) -> Result<Fiber> {
    insist(caller, || fiber::STACK_SIZE, || Ok(Fiber::new()?)).inspect(|_| mm::add_stacks_ahead())
}

/// Room that is set aside for a fork until it has ended. A fork can sleep, and all those of a bomb may be let in before
/// any has taken its memory.
pub(super) struct RoomToFork(());

static FORKS_UNDER_WAY: AtomicU64 = AtomicU64::new(0);

impl RoomToFork {
    /// About what a small process takes.
    const SIZE: u64 = 2 * fiber::STACK_SIZE;

    /// Checks that `user` may have another copy of `memory`. The more that user's processes hold, the largest aside,
    /// the more must stay free. So a fork bomb leaves room for the page faults of the others, and gets none killed.
    pub(super) fn claim(memory: &AddressSpace, user: u32) -> Result<Self> {
        // A small child loads about a seventh of its memory only once it runs, and forks that wait hold some too.
        let most = pages::limit() / 5;
        let leaving = |free: u64| {
            let room = Self(());
            let others = FORKS_UNDER_WAY.fetch_add(1, Relaxed);
            ensure_available((free + others * Self::SIZE) as usize).map(|()| room)
        };
        leaving(most).or_else(|_| {
            // Each process of a bomb may be in here at once, so this holds little and ends as early as it can.
            let (mut total, mut largest) = (0, 0);
            let all = process::all().into_iter().chain(super::hidden::all());
            for process in all.filter(|process| process.account.user() == user) {
                let size = process.memory().map_or(0, |memory| memory.sizes().resident);
                (total, largest) = (total + size, largest.max(size));
                if 3 * (total - largest) >= most {
                    break;
                }
            }
            leaving((3 * (total - largest) + memory.sizes().resident).min(most))
        })
    }
}

impl Drop for RoomToFork {
    fn drop(&mut self) {
        FORKS_UNDER_WAY.fetch_sub(1, Relaxed);
    }
}

/// Frees memory for a fault in `memory`, which is not locked. Returns false if its SIP is the one to go, or if it has
/// none yet.
pub fn make_room_for(memory: &AddressSpace) -> bool {
    make_room(0, Some(memory), true)
}

fn make_room(size: u64, caller: Option<&AddressSpace>, may_kill_caller: bool) -> bool {
    static KILLS: Mutex<u64> = Mutex::new(0);

    let (used, removed, kills_before) = (pages::used(), pages::removed(), *KILLS.lock());
    // AddressSpace may have been freed since the caller failed, and others may take what is freed at once.
    let is_enough = || {
        (pages::has_room(size.max(MARGIN)) && !pages::host_is_short())
            || pages::used() + MARGIN <= used
            || pages::removed() >= removed + MARGIN
    };
    let free_by = |free_some: &dyn Fn() -> bool| {
        while !is_enough() && free_some() {
            let _ = sched::give_way();
        }
    };
    let (mut lowest, mut deadline) = (used, Deadline::after(MAX_WAIT));
    let sips = loop {
        // A window that no process has is most likely being taken apart, which may make killing needless.
        let sips = by_memory();
        let is_freeing = mm::domains_in_use() > sips.len() || process::any_is_exiting();
        free_by(&account::shrink);
        sips.values().for_each(|(memory, _)| free_by(&|| memory.give_back_some()));
        if is_enough() {
            return true;
        }
        if caller.is_some_and(|own| sips.get(&core::ptr::from_ref(own)).is_none_or(|(_, owners)| is_dying(owners))) {
            return false;
        }
        if pages::used() < lowest {
            (lowest, deadline) = (pages::used(), Deadline::after(MAX_WAIT));
        }
        if !is_freeing || deadline.has_passed() {
            break sips;
        }
        drop(sips);
        sched::sleep_until(Deadline::after(PAUSE));
    };

    // Faults that find no memory at the same time need only one kill.
    let mut kills = KILLS.lock();
    if *kills != kills_before {
        return true;
    }
    // Each round kills one more, so the caller's loop ends.
    let living: Vec<_> = sips.values().filter(|(_, owners)| !is_dying(owners)).collect();
    let claims: Vec<_> = living.iter().map(|sip| Claim::of(sip)).collect();
    let Some(victim) = choose_victim(&claims) else { return false };
    let (doomed, owners) = living[victim];
    let is_caller = caller.is_some_and(|caller| core::ptr::eq(&**doomed, caller));
    if is_caller && !may_kill_caller {
        return false;
    }
    for process in owners {
        let line = explain(process, &claims[victim]);
        host::log(line.as_bytes());
        REPORTER.get().inspect(|report| report(process, &line));
        let _ = process.send(Info::from_kernel(Signal::KILL));
    }
    *kills += 1;
    drop(kills);
    if is_caller {
        return false;
    }
    // It may be waiting for a lock that the caller holds, so its pages are taken instead of awaited. But its threads
    // need them to release their robust mutexes, for which other processes may wait.
    let (deadline, doomed) = (Deadline::after(if doomed.shares_memory() { GRACE } else { 0 }), Arc::downgrade(doomed));
    drop(sips);
    while doomed.strong_count() > 0 && !deadline.has_passed() {
        sched::sleep_until(Deadline::after(PAUSE));
    }
    doomed.upgrade().inspect(|doomed| doomed.strip());
    sched::sleep_until(Deadline::after(PAUSE));
    true
}

fn is_dying(owners: &[Arc<Process>]) -> bool {
    owners.iter().all(|process| process.state.lock().ending.is_some())
}

/// What one address space and its processes hold, in bytes.
struct Claim {
    user: u32,
    pages: u64,
    /// In the LibOS. That is what they have paid for or what their descriptors keep, whichever is more.
    objects: u64,
    /// All that is charged to the user, also for files and for processes that are gone.
    users_objects: u64,
    /// What its [`Adjustment`] adds.
    bias: i64,
}

impl Claim {
    fn of((memory, owners): &Owned) -> Self {
        let objects = |process: &Arc<Process>| process.files.memory_held().max(process.account.held() as u64);
        Self {
            user: owners[0].account.user(),
            pages: memory.sizes().resident,
            objects: owners.iter().map(objects).sum(),
            users_objects: owners[0].account.held_by_user() as u64,
            bias: i64::from(owners[0].attributes.lock().oom_adjustment.value) * (pages::limit() / 1000) as i64,
        }
    }
}

/// The largest SIP of the user who holds most, so that a crowd of small ones cannot get another user's server killed.
/// An adjustment therefore never moves the choice to another user.
fn choose_victim(claims: &[Claim]) -> Option<usize> {
    let mut users = BTreeMap::new();
    for claim in claims {
        *users.entry(claim.user).or_insert(claim.users_objects) += claim.pages;
    }
    let rank = |claim: &Claim| (users[&claim.user], (claim.pages + claim.objects) as i64 + claim.bias);
    (0..claims.len()).max_by_key(|&index| rank(&claims[index]))
}

/// The line for standard error. A production enclave keeps its programs' names to itself.
fn explain(process: &Process, claim: &Claim) -> String {
    let name = process.threads().first().filter(|_| instance::is_debuggable()).map_or_else(String::new, |thread| {
        let name = *thread.name.lock();
        format!(" ({})", name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii())
    });
    let adjusted = if claim.bias == 0 { "" } else { ", with its oom_score_adj" };
    let (used, limit) = (pages::used(), pages::limit());
    let cause = match pages::host_is_short() {
        true => format!("The host gives no more pages, with {} MiB in use", used >> 20),
        false => format!(
            "The instance may use {} MiB; raise resource_limits.user_space_max_size in Occlum.json",
            limit >> 20
        ),
    };
    format!(
        "occlum: out of memory: killed process {}{name} of user {}, with {} KiB of pages and {} KiB in the LibOS: it is \
         the largest process of the user who holds most{adjusted}. {cause}.\n",
        process.id,
        claim.user,
        claim.pages >> 10,
        claim.objects >> 10
    )
}

type Owned = (Arc<AddressSpace>, Vec<Arc<Process>>);

/// Each address space, with the processes that have it.
fn by_memory() -> BTreeMap<*const AddressSpace, Owned> {
    let mut sips = BTreeMap::<_, Owned>::new();
    for process in process::all().into_iter().chain(super::hidden::all()) {
        if let Some(memory) = process.memory() {
            sips.entry(Arc::as_ptr(&memory)).or_insert_with(|| (memory, Vec::new())).1.push(process);
        }
    }
    sips
}

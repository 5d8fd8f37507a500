//! A virtual CPU's loop: it runs strands, looks for more for a moment, and then sleeps in the host.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use occlum_abi::call::Call;
use occlum_abi::layout::MAX_CPUS;
use occlum_platform::{clock, cpu, host, lock};

use super::line::Line;
use super::urgency::Urgency;
use super::wakeup::{IdleCpus, Idler};
use super::{Strand, queue, timer};
use crate::base::*;

/// Nanoseconds for which an idle virtual CPU looks for work: about what it costs to sleep and be woken.
const SEARCH_TIME: u64 = 60_000;
/// For how long one of them looks, if I/O can complete without it leaving the enclave.
const LONG_SEARCH_TIME: u64 = 1_000_000;

#[repr(align(128))]
pub(super) struct Cpu {
    pub current: SpinLock<Option<Arc<Strand>>>,
    /// The running strand is suspending itself only to let others run.
    pub yielding: AtomicBool,
    pub slot: SpinLock<Option<Arc<Strand>>>,
    /// When the slot was filled; zero while it is empty.
    pub slot_filled_at: AtomicU64,
    /// The slot was filled during the current system call, so reading the clock for its age would be a waste.
    pub has_just_woken: AtomicBool,
    /// When the running strand was resumed, if its last turn was so brief that this will do for the present time in the
    /// first wake-up that it makes; otherwise zero.
    pub brief_turn_since: AtomicU64,
    /// Whether the last strand to fill the slot went to sleep soon after.
    pub hands_off: AtomicBool,
    /// Nanoseconds for which it has run strands.
    pub busy: AtomicU64,
    /// Ticks since a strand last had to give way.
    ticks: AtomicU32,
    /// Whether it is inside [`with_wakes_deferred`], and a bit for each virtual CPU that it must wake afterwards.
    defers_wakes: AtomicBool,
    owed_wakes: AtomicU64,
    pub urgency: Urgency,
    pub line: Line,
    /// When it last compared its queue with the others'.
    pub balanced_at: AtomicU64,
}

impl Cpu {
    pub fn is_between_strands(&self) -> bool {
        self.current.lock().is_none()
    }

    pub fn is_free(&self) -> bool {
        self.is_between_strands() && self.slot_filled_at.load(Relaxed) == 0
    }
}

static CPUS: [Cpu; MAX_CPUS as usize] = [const {
    Cpu {
        current: SpinLock::new(None),
        yielding: AtomicBool::new(false),
        slot: SpinLock::new(None),
        slot_filled_at: AtomicU64::new(0),
        has_just_woken: AtomicBool::new(false),
        brief_turn_since: AtomicU64::new(0),
        hands_off: AtomicBool::new(true),
        busy: AtomicU64::new(0),
        ticks: AtomicU32::new(0),
        defers_wakes: AtomicBool::new(false),
        owed_wakes: AtomicU64::new(0),
        urgency: Urgency::new(),
        line: Line::new(),
        balanced_at: AtomicU64::new(0),
    }
}; MAX_CPUS as usize];

static COUNT: AtomicU32 = AtomicU32::new(1);
static IDLE: IdleCpus = IdleCpus::new();
static EVENTS: spin::Once<&dyn EventSource> = spin::Once::new();

/// What the layers above need done whether or not any strand runs. None of it may sleep.
pub trait EventSource: Sync {
    /// Takes what the host has completed or posted. If a strand is computing, the next chance is far off.
    fn poll(&self, is_computing: bool);

    /// Called at each tick, and before a virtual CPU sleeps.
    fn tidy(&self);

    /// Whether a virtual CPU without work should go to the host at once.
    fn wants_exit(&self) -> bool;

    /// Whether events can come while it stays inside.
    fn is_worth_staying(&self) -> bool;

    /// Called before a virtual CPU turns from a strand that I/O woke to one that computes.
    fn leave_to_host(&self);

    /// Sleeps in the host until that time, a wake-up or an event.
    fn idle(&self, deadline: u64);
}

fn events() -> &'static dyn EventSource {
    *EVENTS.get().expect("the scheduler runs")
}

#[inline]
pub(super) fn this_cpu() -> &'static Cpu {
    &CPUS[cpu::index() as usize]
}

pub(super) fn all() -> &'static [Cpu] {
    &CPUS[..cpu_count() as usize]
}

pub fn cpu_count() -> u32 {
    COUNT.load(Relaxed)
}

/// Nanoseconds for which each virtual CPU has run strands.
pub fn busy_times() -> impl Iterator<Item = u64> {
    all().iter().map(|cpu| cpu.busy.load(Relaxed))
}

/// One bit for each virtual CPU.
pub fn all_cpus() -> u64 {
    u64::MAX >> (64 - cpu_count())
}

/// Makes sure that one of `cpus` looks for work, unless all are busy.
pub(super) fn wake_one_of(cpus: u64) {
    let Some(index) = IDLE.choose(cpus & !(1 << cpu::index())) else { return };
    let cpu = this_cpu();
    if cpu.defers_wakes.load(Relaxed) {
        cpu.owed_wakes.fetch_or(1 << index, Relaxed);
    } else {
        wake(1 << index);
    }
}

fn wake(mut cpus: u64) {
    while cpus != 0 {
        // If the host ignores this, the work only waits for another virtual CPU.
        let _ = host::call(Call::Wake, [cpus.trailing_zeros().into(), 0, 0, 0], 0);
        cpus &= cpus - 1;
    }
}

/// Runs `locked`, which must not sleep, and only then wakes the virtual CPUs that it has asked for. The host may give
/// a woken one the caller's own CPU, where it would spin on the caller's lock for a whole time slice.
#[inline]
pub fn with_wakes_deferred(locked: impl FnOnce()) {
    let cpu = this_cpu();
    let is_nested = cpu.defers_wakes.load(Relaxed);
    cpu.defers_wakes.store(true, Relaxed);
    locked();
    cpu.defers_wakes.store(is_nested, Relaxed);
    if !is_nested && cpu.owed_wakes.load(Relaxed) != 0 {
        wake(cpu.owed_wakes.swap(0, Relaxed));
    }
}

/// Makes sure that another virtual CPU looks for work and at the timers, unless all are busy.
pub fn wake_one_cpu() {
    wake_one_of(u64::MAX);
}

pub fn has_idle_cpu() -> bool {
    !IDLE.is_empty()
}

/// The same, but it counts one that has just been woken.
pub(super) fn has_free_cpu() -> bool {
    all().iter().any(Cpu::is_free)
}

/// Makes each sleeping virtual CPU go round its loop once.
pub fn wake_all_cpus() {
    (0..cpu_count()).for_each(|index| wake_one_of(1 << index));
}

/// Whether this virtual CPU will be the only idle one if its strand sleeps now.
pub fn is_only_cpu_without_work() -> bool {
    IDLE.is_empty() && !queue::has_waiting()
}

/// Attends to what does not depend on any strand running.
fn poll(now: u64, is_computing: bool) {
    timer::fire_timers(now);
    events().poll(is_computing);
}

/// The work of a timer tick, for a strand on its way back to its SIP. It keeps its virtual CPU from other busy strands
/// for `turn` ticks, but gives way at once to one that has just woken, which tends to need only a moment.
pub fn tick(strand: &Strand, turn: u32) {
    let cpu = this_cpu();
    poll(clock::rough(), strand.standing.is_computing());
    events().tidy();
    let has_woken_one = cpu.slot_filled_at.load(Relaxed) != 0;
    // Two strands that hand off to each other would otherwise keep those in the queue waiting for ever.
    let is_relieved = queue::share_with_idle();
    let is_over = cpu.ticks.fetch_add(1, Relaxed) + 1 >= turn;
    let is_protected = strand.standing.note_tick(strand.turn_so_far());
    if (is_over || has_woken_one || queue::has_urgent()) && !is_protected && !is_relieved || !strand.may_run_here() {
        cpu.ticks.store(0, Relaxed);
        queue::balance_soon();
        super::yield_now(strand);
    }
}

/// Runs strands for ever, as one of `count` virtual CPUs. The first one to call this runs `first`.
pub fn run(count: u32, events: &'static dyn EventSource, first: impl FnOnce() + Send + 'static) -> ! {
    static STARTED: spin::Once = spin::Once::new();
    STARTED.call_once(|| {
        COUNT.store(count, Relaxed);
        EVENTS.call_once(|| events);
        if count == 1 {
            lock::run_alone();
        }
        Strand::spawn(first).expect("no memory for the first strand");
    });
    assert!(cpu::index() < cpu_count(), "the host runs more virtual CPUs than it says");

    let mut now = clock::rough();
    loop {
        // Strands that never reach their SIPs between sleeps never see a tick.
        if cpu::take_interruption() {
            poll(now, false);
            if !queue::is_empty() {
                queue::share_work();
                queue::balance_soon();
            }
        }
        let strand = queue::pop(now).unwrap_or_else(|| {
            let strand = IDLE.wait_for_work(cpu::index(), &ThisCpu);
            now = clock::rough();
            strand
        });
        if this_cpu().urgency.turns_to_computing(&strand.standing) {
            events.leave_to_host();
            // What the host has just brought goes first, and the strand keeps its place.
            if queue::has_woken_for_io() {
                queue::push_front(strand);
                continue;
            }
        }
        now = strand.run(now);
    }
}

struct ThisCpu;

impl Idler for ThisCpu {
    type Work = Arc<Strand>;

    fn search(&self) -> Option<Arc<Strand>> {
        // For the bits of `IDLE`.
        lock::note_shared_write();
        let start = clock::rough();
        let mut now = start;
        let stays = || events().is_worth_staying() && IDLE.is_first_searcher(cpu::index());
        while now.abs_diff(start) < if stays() { LONG_SEARCH_TIME } else { SEARCH_TIME } {
            poll(now, false);
            if let Some(strand) = queue::pop(now).or_else(|| queue::steal(now)) {
                return Some(strand);
            }
            if events().wants_exit() {
                break;
            }
            // Each look costs the busy virtual CPUs a cache miss.
            (0..32).for_each(|_| core::hint::spin_loop());
            now = clock::rough();
        }
        None
    }

    fn pass_on(&self) {
        queue::pass_on();
    }

    fn look_once(&self) -> Option<Arc<Strand>> {
        queue::pop(clock::rough()).or_else(|| queue::steal(clock::rough()))
    }

    fn sleep(&self) {
        this_cpu().urgency.note_idle();
        events().tidy();
        events().idle(timer::next_timer());
    }
}

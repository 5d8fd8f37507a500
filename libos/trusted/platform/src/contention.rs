//! Counts how often, and for how long, each lock is held that several virtual CPUs take. It exists only with the
//! `contention` feature, which `make contention` turns on for an image of its own.

use core::panic::Location;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU64};

use crate::{clock, cpu};

type Site = &'static Location<'static>;

/// A lock is shared while the virtual CPU that took it first, and the others together, each have this many takes and one
/// in this many of all. So one that a thread inherits is not, and nor is one that another virtual CPU only visits.
const SHARE: u64 = 32;
/// Ticks. A longer hold is cut to this, since it is mostly the host that has taken the CPU away.
const LONGEST_HOLD: u64 = 20_000;

struct Total {
    site: AtomicPtr<Location<'static>>,
    takes: AtomicU64,
    ticks: AtomicU64,
}

static TOTALS: [Total; 1024] =
    [const { Total { site: AtomicPtr::new(ptr::null_mut()), takes: AtomicU64::new(0), ticks: AtomicU64::new(0) } }; _];

fn total_of(site: Site) -> &'static Total {
    let site = ptr::from_ref(site).cast_mut();
    let is_its = |total: &&Total| {
        let claimed = total.site.try_update(Relaxed, Relaxed, |old| old.is_null().then_some(site));
        claimed.err().is_none_or(|owner| owner == site)
    };
    let (before, after) = TOTALS.split_at(site as usize / 8 % TOTALS.len());
    after.iter().chain(before).find(is_its).expect("the kernel has fewer locks")
}

/// The books of one lock, which only its holder writes.
pub(crate) struct Probe {
    /// Who took it first, and where. That place is its name, wherever else it is taken.
    first: spin::Once<(u32, Site)>,
    /// By that virtual CPU, and by the others.
    takes: [AtomicU64; 2],
    /// When it was taken, or zero if it was not shared then.
    since: AtomicU64,
}

impl Probe {
    pub const fn new() -> Self {
        Self { first: spin::Once::new(), takes: [const { AtomicU64::new(0) }; 2], since: AtomicU64::new(0) }
    }

    #[track_caller]
    pub fn taken(&self) {
        let site = Location::caller();
        let &(first_cpu, _) = self.first.call_once(|| (cpu::index(), site));
        let takes = &self.takes[usize::from(cpu::index() != first_cpu)];
        takes.store(takes.load(Relaxed) + 1, Relaxed);
        let [first, others] = self.takes.each_ref().map(|takes| takes.load(Relaxed));
        let is_shared = first.min(others) >= SHARE.max((first + others) / SHARE);
        self.since.store(if is_shared { clock::ticks() } else { 0 }, Relaxed);
    }

    /// Calls `release`, after which the lock may be gone.
    pub fn releasing(&self, release: impl FnOnce()) {
        let since = self.since.load(Relaxed);
        let hold =
            self.first.get().filter(|_| since != 0).map(|&(_, site)| (site, clock::ticks().saturating_sub(since)));
        release();
        hold.inspect(|&(site, ticks)| add(site, ticks.min(LONGEST_HOLD)));
    }
}

pub(crate) fn add(site: Site, ticks: u64) {
    let total = total_of(site);
    total.takes.fetch_add(1, Relaxed);
    total.ticks.fetch_add(ticks, Relaxed);
}

/// Each lock's name, how often it was taken, and the nanoseconds for which it was held, less those of reading the clock.
pub fn totals() -> impl Iterator<Item = (Site, u64, u64)> {
    const READINGS: u64 = 1000;
    let (start, first) = (clock::rough(), clock::ticks());
    let reading = (0..READINGS).map(|_| clock::ticks().abs_diff(clock::ticks())).sum::<u64>() / READINGS;
    while clock::rough().abs_diff(start) < 10_000_000 {}
    let ticks_per_microsecond = (clock::ticks().abs_diff(first) * 1000 / clock::rough().abs_diff(start).max(1)).max(1);
    TOTALS.iter().filter_map(move |total| {
        // SAFETY: the pointer is null or came from a `Site`.
        let site = unsafe { total.site.load(Relaxed).as_ref() }?;
        let takes = total.takes.load(Relaxed);
        Some((site, takes, total.ticks.load(Relaxed).saturating_sub(takes * reading) * 1000 / ticks_per_microsecond))
    })
}

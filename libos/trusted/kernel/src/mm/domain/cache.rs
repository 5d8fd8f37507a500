//! The cache of warm domains.

use alloc::collections::VecDeque;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use occlum_abi::layout::{WINDOW_SIZE, WINDOWS, WINDOWS_END};
use occlum_platform::{Page, STEP, backend, pages};

use super::{LEASES, Size, Warm, domains_in_use};
use crate::base::*;
use crate::loader::Object;
use crate::mm::{give_way, sweep};

const ALL_WINDOWS: usize = ((WINDOWS_END - WINDOWS) / WINDOW_SIZE) as usize;
/// What stays warm for good. More stays until a sweep finds it unused, but no single window that is larger.
const MAX_WINDOWS: usize = 128;
const MAX_BYTES: u64 = 1 << 30;

struct Cache {
    /// With their sizes; the most recently used last.
    windows: VecDeque<(Box<Warm>, u64)>,
    bytes: u64,
}

impl Cache {
    fn has_surplus(&self) -> bool {
        self.windows.len() > MAX_WINDOWS || self.bytes > MAX_BYTES
    }
}

static CACHE: SpinLock<Cache> = SpinLock::new(Cache { windows: VecDeque::new(), bytes: 0 });

fn take_oldest(wanted: impl Fn(&Cache) -> bool) -> Option<(Box<Warm>, u64)> {
    let mut cache = CACHE.lock();
    let (oldest, size) = wanted(&cache).then(|| cache.windows.pop_front())??;
    cache.bytes -= size;
    Some((oldest, size))
}

/// Gives the oldest warm windows' pages back for as long as `wanted` says so. It gives way.
fn evict(wanted: impl Fn(&Cache) -> bool) {
    while let Some((mut oldest, _)) = take_oldest(&wanted) {
        LEASES.fetch_add(1, Relaxed);
        oldest.window.clear();
        drop(oldest);
        LEASES.fetch_sub(1, Relaxed);
        give_way();
    }
}

/// Gives back the oldest warm window, or a step of it if it is large, without giving way. Returns whether there was
/// one.
pub fn give_back_some() -> bool {
    let Some((mut oldest, size)) = take_oldest(|_| true) else { return false };
    let writable = oldest.window.pages().iter().find(|(_, page)| **page == Page::WRITABLE);
    if let Some(step) = writable.filter(|_| size > STEP).map(|(run, _)| run.start..run.end.min(run.start + STEP)) {
        let left = size - (step.end - step.start);
        oldest.window.remove(step);
        let mut cache = CACHE.lock();
        cache.windows.push_front((oldest, left));
        cache.bytes += left;
    }
    true
}

/// Evicts the surplus windows that no SIP has used since the last sweep.
pub fn sweep() {
    evict(|cache| cache.has_surplus() && cache.windows[0].0.is_stale);
    let mut cache = CACHE.lock();
    cache.windows.iter_mut().for_each(|(warm, _)| warm.is_stale = true);
    if cache.has_surplus() {
        sweep::schedule();
    }
}

pub(super) fn take(program: &Arc<Object>, wanted: Size) -> Option<Box<Warm>> {
    let mut cache = CACHE.lock();
    let latest = |sizes: Range<u64>| {
        cache.windows.iter().rposition(|(warm, size)| Arc::ptr_eq(&warm.program, program) && sizes.contains(size))
    };
    let position = match wanted {
        Size::Any => latest(0..u64::MAX),
        Size::AtMost(most) => latest(0..most),
        Size::Like(size) => latest(size / 2..u64::MAX).or_else(|| latest(0..u64::MAX)),
    }?;
    let (warm, size) = cache.windows.remove(position)?;
    cache.bytes -= size;
    Some(warm)
}

/// Makes sure that the cache does not hold the last free window.
pub(super) fn free_a_window() {
    evict(|cache| cache.windows.len() + domains_in_use() >= ALL_WINDOWS);
}

pub(super) fn keep_or_free(mut warm: Box<Warm>, untouched: &Range<u64>) {
    let allowed = pages::limit() / 4;
    if !backend::pages().can_give_back() || warm.window.size() > allowed.min(MAX_BYTES) {
        return warm.window.clear();
    }
    warm.tidy(untouched);
    let size = warm.window.size();
    let mut cache = CACHE.lock();
    cache.windows.push_back((warm, size));
    cache.bytes += size;
    if cache.has_surplus() {
        sweep::schedule();
    }
    drop(cache);
    evict(|cache| cache.bytes > allowed);
}

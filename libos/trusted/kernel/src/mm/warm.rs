//! Warm windows. A dead SIP's window keeps its code and its pages, so the next SIP of the same program needs no exit.
//!
//! A lease hands over the last SIP's bytes as they are. But every page that could hold some is writable, hidden and
//! parked ones included, so [`Space::load`](super::space::Space::load) and `fork` overwrite them all.

use alloc::collections::VecDeque;
use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use occlum_abi::layout::{WINDOW_SIZE, WINDOWS, WINDOWS_END};
use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Parked, STEP, Window, pages, pool};

use super::{MAPPINGS_TOP, STACK_TOP, give_way, sweep};
use crate::loader::Program;
use crate::prelude::*;

const ALL_WINDOWS: usize = ((WINDOWS_END - WINDOWS) / WINDOW_SIZE) as usize;
/// What stays warm for good. More stays until a sweep finds it unused, but no single window that is larger.
const MAX_WINDOWS: usize = 128;
const MAX_BYTES: u64 = 1 << 30;
/// After this many SIPs, overwriting a page that none of them wanted has cost about as much as adding it again would.
/// It doubles with each trim that finds such a page, so that a window's pages do not come and go for ever.
const LIVES_BETWEEN_TRIMS: u32 = 128;
/// How much of its stack a window always keeps.
const KEPT_STACK: u64 = 64 << 10;

struct Warm {
    window: Window,
    program: Arc<Program>,
    lives: u32,
    lives_between_trims: u32,
    /// Whether it has been in the pool since the last sweep.
    is_stale: bool,
    /// What no SIP has mapped since the last trim.
    unwanted: Range<u64>,
}

struct Pool {
    /// With their sizes; the most recently used last.
    windows: VecDeque<(Box<Warm>, u64)>,
    bytes: u64,
}

impl Pool {
    fn has_surplus(&self) -> bool {
        self.windows.len() > MAX_WINDOWS || self.bytes > MAX_BYTES
    }
}

static POOL: SpinLock<Pool> = SpinLock::new(Pool { windows: VecDeque::new(), bytes: 0 });
static LEASES: AtomicUsize = AtomicUsize::new(0);
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// The instance is about to stop, so there is no point in tidying windows.
pub fn abandon_windows() {
    ABANDONED.store(true, Relaxed);
}

fn take_oldest(wanted: impl Fn(&Pool) -> bool) -> Option<(Box<Warm>, u64)> {
    let mut pool = POOL.lock();
    let (oldest, size) = wanted(&pool).then(|| pool.windows.pop_front())??;
    pool.bytes -= size;
    Some((oldest, size))
}

/// Gives the oldest warm windows' pages back for as long as `wanted` says so. It gives way.
fn evict(wanted: impl Fn(&Pool) -> bool) {
    while let Some((mut oldest, _)) = take_oldest(&wanted) {
        LEASES.fetch_add(1, Relaxed);
        oldest.window.clear();
        drop(oldest);
        LEASES.fetch_sub(1, Relaxed);
        give_way();
    }
}

/// Gives back the oldest warm window, or a step of it if it is large, without giving way. Returns whether there was one.
pub(super) fn give_back_some() -> bool {
    let Some((mut oldest, size)) = take_oldest(|_| true) else { return false };
    let writable = oldest.window.pages().iter().find(|(_, page)| **page == Page::WRITABLE);
    if let Some(step) = writable.filter(|_| size > STEP).map(|(run, _)| run.start..run.end.min(run.start + STEP)) {
        let left = size - (step.end - step.start);
        oldest.window.remove(step);
        let mut pool = POOL.lock();
        pool.windows.push_front((oldest, left));
        pool.bytes += left;
    }
    true
}

/// Evicts the surplus windows that no SIP has used since the last sweep.
pub(super) fn sweep() {
    evict(|pool| pool.has_surplus() && pool.windows[0].0.is_stale);
    let mut pool = POOL.lock();
    pool.windows.iter_mut().for_each(|(warm, _)| warm.is_stale = true);
    if pool.has_surplus() {
        sweep::schedule();
    }
}

/// How many windows are in use, or still being given up.
pub(super) fn leases() -> usize {
    LEASES.load(Relaxed)
}

/// A window that is in use. It holds a program's code and read-only segments, and goes to the pool when dropped.
pub(super) struct Lease {
    warm: Option<Box<Warm>>,
    /// The range between the heap and the mappings that this SIP has never mapped.
    pub untouched: Range<u64>,
}

impl Lease {
    pub fn take(program: &Arc<Program>) -> Result<Self> {
        let suits = |(warm, _): &(Box<Warm>, u64)| Arc::ptr_eq(&warm.program, program);
        let mut pool = POOL.lock();
        let found = pool.windows.iter().rposition(suits).and_then(|position| pool.windows.remove(position));
        pool.bytes -= found.as_ref().map_or(0, |(_, size)| *size);
        drop(pool);
        let warm = match found {
            Some((warm, _)) => warm,
            None => {
                evict(|pool| pool.windows.len() + leases() >= ALL_WINDOWS);
                Box::new(Warm::load(program)?)
            }
        };
        LEASES.fetch_add(1, Relaxed);
        Ok(Self { warm: Some(warm), untouched: program.end()..MAPPINGS_TOP })
    }

    /// A domain of the pool, which holds only the code. It is not kept warm: all of it is cleared anyway.
    pub fn in_pool(program: &Arc<Program>) -> Option<Self> {
        let window = Window::in_pool(&program.code, program.data_start(), give_way)?;
        let warm = Warm::around(window, program);
        LEASES.fetch_add(1, Relaxed);
        Some(Self { warm: Some(Box::new(warm)), untouched: 0..0 })
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.warm.as_ref().expect("present until the end").program
    }

    /// Gives the window up, and may give way. Every thread holds its `Memory` while it runs, so no virtual CPU is in the
    /// window any more.
    pub fn end(&mut self) {
        let Some(warm) = self.warm.take() else { return };
        if ABANDONED.load(Relaxed) {
            core::mem::forget(warm)
        } else {
            keep_or_free(warm, &self.untouched)
        }
        LEASES.fetch_sub(1, Relaxed);
    }

    /// If so, it has no window to reach.
    pub fn has_ended(&self) -> bool {
        self.warm.is_none()
    }

    /// The heap eats into the untouched range from below, and everything else from above.
    pub fn note_mapped(&mut self, range: &Range<u64>, is_heap: bool) {
        let Range { start, end } = self.untouched;
        if is_heap || range.start <= start {
            self.untouched.start = range.end.clamp(start, end);
        } else {
            self.untouched.end = range.start.min(end);
        }
    }
}

impl Warm {
    fn around(window: Window, program: &Arc<Program>) -> Self {
        let (program, unwanted) = (program.clone(), program.end()..MAPPINGS_TOP);
        Self { window, program, lives: 0, lives_between_trims: LIVES_BETWEEN_TRIMS, is_stale: false, unwanted }
    }

    fn load(program: &Arc<Program>) -> Result<Self> {
        let mut window = Window::new(&program.code, give_way)?;
        for segment in program.segments.iter().filter(|segment| segment.rights == Rights::READ) {
            window.add_filled(segment.pages.start, &segment.bytes, Page::Constant)?;
        }
        Ok(Self::around(window, program))
    }

    /// Whether the read-only segments are as they were loaded.
    fn is_intact(&self) -> bool {
        self.program.segments.iter().filter(|segment| segment.rights == Rights::READ && !segment.bytes.is_empty()).all(
            |segment| {
                let end = segment.pages.start + segment.bytes.len() as u64;
                let (run, rest) = (self.window.pages().get_key_value(&segment.pages.start), end..segment.pages.end);
                run.is_some_and(|(run, page)| *page == Page::Constant && run.end >= end)
                    && (rest.is_empty()
                        || !(self.window.pages().overlaps(&rest) || self.window.parked().overlaps(&rest)))
            },
        )
    }

    /// Leaves only pages that are the program's own, are writable, or have never held anything.
    fn tidy(&mut self, untouched: &Range<u64>) {
        (self.lives, self.is_stale) = (self.lives + 1, false);
        self.unwanted = super::intersect(&self.unwanted, untouched);
        if self.lives == self.lives_between_trims {
            let size = self.window.size();
            self.window.remove(core::mem::replace(&mut self.unwanted, self.program.end()..MAPPINGS_TOP));
            self.window.remove(MAPPINGS_TOP..STACK_TOP - KEPT_STACK);
            self.lives = 0;
            if self.window.size() < size {
                self.lives_between_trims = self.lives_between_trims.saturating_mul(2);
            }
        }
        let used = self.window.parked().iter().filter(|(_, holds)| **holds != Parked::Nothing);
        for run in used.map(|(run, _)| run.clone()).collect::<Vec<_>>() {
            self.window.unpark(run);
            give_way();
        }
        let is_odd =
            |(_, page): &(&Range<u64>, &Page)| !matches!(**page, Page::Fixed | Page::Constant | Page::WRITABLE);
        let odd: Vec<_> = self.window.pages().iter().filter(is_odd).map(|(run, _)| run.clone()).collect();
        for run in odd {
            self.window.set_rights(run, Rights::READ_WRITE);
            give_way();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
}

fn keep_or_free(mut warm: Box<Warm>, untouched: &Range<u64>) {
    let allowed = pages::limit() / 4;
    if pool::is_used() || !warm.is_intact() || warm.window.size() > allowed.min(MAX_BYTES) {
        return warm.window.clear();
    }
    warm.tidy(untouched);
    let size = warm.window.size();
    let mut pool = POOL.lock();
    pool.windows.push_back((warm, size));
    pool.bytes += size;
    if pool.has_surplus() {
        sweep::schedule();
    }
    drop(pool);
    evict(|pool| pool.bytes > allowed);
}

impl Deref for Lease {
    type Target = Window;

    #[inline]
    fn deref(&self) -> &Window {
        &self.warm.as_ref().expect("present until the end").window
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Window {
        &mut self.warm.as_mut().expect("present until the end").window
    }
}

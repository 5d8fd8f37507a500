//! Warm windows. A dead SIP's window keeps its code and its pages, so the next SIP of the same program needs no exit.
//!
//! A lease hands over the last SIP's bytes as they are. But every page that could hold some is writable, hidden ones
//! having been revealed, so [`Space::load`](super::space::Space::load) and `fork` overwrite them all.

use alloc::collections::VecDeque;
use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use occlum_abi::sgx::Rights;
use occlum_platform::{Page, Window, pages, pool};

use super::{MAPPINGS_TOP, STACK_TOP};
use crate::loader::Program;
use crate::prelude::*;

const MAX_WINDOWS: usize = 128;
const MAX_BYTES: u64 = 1 << 30;
/// After this many SIPs, overwriting a page that none of them wanted has cost about as much as adding it again would.
const LIVES_BETWEEN_TRIMS: u32 = 128;
/// How much of its stack a window always keeps.
const KEPT_STACK: u64 = 64 << 10;

struct Warm {
    window: Window,
    program: Arc<Program>,
    lives: u32,
    /// What no SIP has mapped since the last trim.
    unwanted: Range<u64>,
}

struct Pool {
    /// With their sizes; the most recently used last.
    windows: VecDeque<(Box<Warm>, u64)>,
    bytes: u64,
}

static POOL: SpinLock<Pool> = SpinLock::new(Pool { windows: VecDeque::new(), bytes: 0 });
static LEASES: AtomicUsize = AtomicUsize::new(0);
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// The instance is about to stop, so there is no point in tidying windows.
pub fn abandon_windows() {
    ABANDONED.store(true, Relaxed);
}

/// Gives the oldest warm window's pages back, if there is one and `wanted` says so.
fn evict(wanted: impl Fn(&Pool) -> bool) -> bool {
    let mut pool = POOL.lock();
    let Some((oldest, size)) = wanted(&pool).then(|| pool.windows.pop_front()).flatten() else { return false };
    pool.bytes -= size;
    drop(pool);
    drop(oldest);
    true
}

pub(super) fn evict_all() -> bool {
    let any = evict(|_| true);
    while evict(|_| true) {}
    any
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
            None => Box::new(Warm::new(program)?),
        };
        LEASES.fetch_add(1, Relaxed);
        Ok(Self { warm: Some(warm), untouched: program.end()..MAPPINGS_TOP })
    }

    /// A domain of the pool, which holds only the code. It is not kept warm: all of it is cleared anyway.
    pub fn in_pool(program: &Arc<Program>) -> Option<Self> {
        let window = Window::in_pool(&program.code, program.data_start())?;
        let warm = Warm { window, program: program.clone(), lives: 0, unwanted: 0..0 };
        LEASES.fetch_add(1, Relaxed);
        Some(Self { warm: Some(Box::new(warm)), untouched: 0..0 })
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.warm.as_ref().expect("present until dropped").program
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
    fn new(program: &Arc<Program>) -> Result<Self> {
        let mut window = Window::new(&program.code)?;
        for segment in program.segments.iter().filter(|segment| segment.rights == Rights::READ) {
            window.add_filled(segment.pages.start, &segment.bytes, Page::Constant)?;
        }
        Ok(Self { window, program: program.clone(), lives: 0, unwanted: program.end()..MAPPINGS_TOP })
    }

    /// Whether the read-only segments are as they were loaded.
    fn is_intact(&self) -> bool {
        self.program.segments.iter().filter(|segment| segment.rights == Rights::READ && !segment.bytes.is_empty()).all(
            |segment| {
                let end = segment.pages.start + segment.bytes.len() as u64;
                let run = self.window.pages().get_key_value(&segment.pages.start);
                run.is_some_and(|(run, page)| *page == Page::Constant && run.end >= end)
                    && !(end < segment.pages.end && self.window.pages().overlaps(&(end..segment.pages.end)))
            },
        )
    }

    /// Leaves only pages that are the program's own or writable.
    fn tidy(&mut self, untouched: &Range<u64>) {
        self.lives += 1;
        self.unwanted = super::intersect(&self.unwanted, untouched);
        if self.lives.is_multiple_of(LIVES_BETWEEN_TRIMS) {
            self.window.remove(core::mem::replace(&mut self.unwanted, self.program.end()..MAPPINGS_TOP));
            self.window.remove(MAPPINGS_TOP..STACK_TOP - KEPT_STACK);
        }
        let is_odd =
            |(_, page): &(&Range<u64>, &Page)| !matches!(**page, Page::Fixed | Page::Constant | Page::WRITABLE);
        let odd: Vec<_> = self.window.pages().iter().filter(is_odd).map(|(run, _)| run.clone()).collect();
        for run in odd {
            self.window.set_rights(run, Rights::READ_WRITE);
        }
    }
}

impl Drop for Lease {
    /// Every thread holds its `Memory` while it runs, so no virtual CPU is in the window any more.
    fn drop(&mut self) {
        match self.warm.take() {
            Some(warm) if !ABANDONED.load(Relaxed) => keep_or_free(warm, &self.untouched),
            abandoned => core::mem::forget(abandoned),
        }
        LEASES.fetch_sub(1, Relaxed);
    }
}

fn keep_or_free(mut warm: Box<Warm>, untouched: &Range<u64>) {
    let allowed = MAX_BYTES.min(pages::limit() / 4);
    if pool::is_used() || !warm.is_intact() || warm.window.size() > allowed {
        return;
    }
    warm.tidy(untouched);
    let size = warm.window.size();
    let mut pool = POOL.lock();
    pool.windows.push_back((warm, size));
    pool.bytes += size;
    drop(pool);
    while evict(|pool| pool.windows.len() > MAX_WINDOWS || pool.bytes > allowed) {}
}

impl Deref for Lease {
    type Target = Window;

    #[inline]
    fn deref(&self) -> &Window {
        &self.warm.as_ref().expect("present until dropped").window
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Window {
        &mut self.warm.as_mut().expect("present until dropped").window
    }
}

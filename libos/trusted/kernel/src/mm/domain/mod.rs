//! Domains. A dead SIP's keeps its pages, so the next SIP of the same program needs no exit.
//!
//! Such a *warm* domain still holds the last SIP's bytes. So the only way to a [`Lease`] is through a [`Scrubber`],
//! which overwrites them all.

mod cache;
mod scrub;

use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

pub(super) use cache::{give_back_some, sweep};
use occlum_platform::{Page, Window};
pub(super) use scrub::{Scrubber, zero};

use super::{MAPPINGS_TOP, STACK_TOP, give_way};
use crate::base::*;
use crate::loader::{Object, SharedCode};

/// After this many SIPs, overwriting a page that none of them wanted has cost about as much as adding it again would.
/// It doubles with each trim that finds such a page, so that a window's pages do not come and go for ever.
const LIVES_BETWEEN_TRIMS: u32 = 128;
/// How much of its stack a window always keeps.
const KEPT_STACK: u64 = 64 << 10;

static LEASES: AtomicUsize = AtomicUsize::new(0);
static ABANDONED: AtomicBool = AtomicBool::new(false);

/// The instance is about to stop, so there is no point in tidying domains.
pub fn abandon_domains() {
    ABANDONED.store(true, Relaxed);
}

/// A window that is kept for one program.
struct Warm {
    window: Window,
    program: Arc<Object>,
    /// Whether its code space is any but the program's own.
    has_other_code: bool,
    lives: u32,
    lives_between_trims: u32,
    /// Whether it has been in the cache since the last sweep.
    is_stale: bool,
    /// What no SIP has mapped since the last trim.
    unwanted: Range<u64>,
}

/// How many are in use, or still being given up.
pub fn domains_in_use() -> usize {
    LEASES.load(Relaxed)
}

/// The bytes that a warm window is to have.
#[derive(Clone, Copy)]
pub(super) enum Size {
    Any,
    /// A new window does better than a larger one.
    AtMost(u64),
    /// Any warm window does better than a new one.
    Like(u64),
}

/// A domain that is in use. It goes to the cache when dropped.
pub(super) struct Lease {
    warm: Option<Box<Warm>>,
    untouched: Range<u64>,
}

impl Lease {
    /// A window for a SIP of `program` that is to run in `code`, warm if there is one.
    pub fn take(program: &Arc<Object>, code: &Arc<SharedCode>, size: Size) -> Result<Scrubber> {
        let mut warm = match cache::take(program, size) {
            Some(warm) => warm,
            None => {
                cache::free_a_window();
                Warm::new(program)?
            }
        };
        warm.use_code(code);
        LEASES.fetch_add(1, Relaxed);
        Ok(Scrubber::new(Self { warm: Some(warm), untouched: above(program) }))
    }

    /// A domain of the pool, which holds only the code. It is not kept warm, since the platform clears all of it.
    pub fn in_pool(program: &Arc<Object>) -> Option<Self> {
        let warm = Warm::new(program).ok()?;
        LEASES.fetch_add(1, Relaxed);
        Some(Self { warm: Some(warm), untouched: 0..0 })
    }

    /// The range between the heap and the mappings that this SIP has never mapped.
    pub fn untouched(&self) -> Range<u64> {
        self.untouched.clone()
    }

    /// For a forked child, which has mapped what its parent has.
    pub fn inherit_history(&mut self, parent: &Self) {
        self.untouched = parent.untouched();
    }

    pub fn use_code(&mut self, code: &Arc<SharedCode>) {
        self.warm.as_mut().expect("present until the end").use_code(code);
    }

    pub fn program(&self) -> &Arc<Object> {
        &self.warm.as_ref().expect("present until the end").program
    }

    /// Gives the window up, and may give way. Every thread holds its `AddressSpace` while it runs, so no virtual CPU is
    /// in the window any more.
    pub fn end(&mut self) {
        let Some(mut warm) = self.warm.take() else { return };
        warm.window.withdraw_promise();
        if ABANDONED.load(Relaxed) {
            core::mem::forget(warm)
        } else {
            cache::keep_or_free(warm, &self.untouched)
        }
        LEASES.fetch_sub(1, Relaxed);
    }

    /// If so, it has no window to reach.
    pub fn has_ended(&self) -> bool {
        self.warm.is_none()
    }

    /// The heap and objects eat into the untouched range from below, and everything else from above.
    pub fn note_mapped(&mut self, range: &Range<u64>, is_low: bool) {
        let Range { start, end } = self.untouched;
        if is_low || range.start <= start {
            self.untouched.start = range.end.clamp(start, end);
        } else {
            self.untouched.end = range.start.min(end);
        }
    }
}

/// What lies between the program and the stack.
fn above(program: &Object) -> Range<u64> {
    program.bias_as_program() + program.end()..MAPPINGS_TOP
}

impl Warm {
    fn new(program: &Arc<Object>) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            window: Window::new(program.code(), program.data_start(), give_way)?,
            program: program.clone(),
            has_other_code: false,
            lives: 0,
            lives_between_trims: LIVES_BETWEEN_TRIMS,
            is_stale: false,
            unwanted: above(program),
        }))
    }

    /// Each code space has its own places for shared objects, so their `Constant` pages do not outlast a change.
    fn use_code(&mut self, code: &Arc<SharedCode>) {
        if self.window.domain().use_code_space(code.space()) {
            for (run, page) in self.window.pages_in(self.program.objects_start()..MAPPINGS_TOP) {
                if page == Page::Constant {
                    self.window.remove(run);
                }
            }
        }
        self.has_other_code = !self.program.shares(code);
    }

    /// Gives back what its SIPs do not need, and readies the rest for scrubbing.
    fn tidy(&mut self, untouched: &Range<u64>) {
        if self.has_other_code {
            let code = self.program.shared_code().expect("the program has run").clone();
            self.use_code(&code);
        }
        (self.lives, self.is_stale) = (self.lives + 1, false);
        self.unwanted = super::intersect(&self.unwanted, untouched);
        if self.lives == self.lives_between_trims {
            let size = self.window.size();
            self.window.remove(core::mem::replace(&mut self.unwanted, above(&self.program)));
            self.window.remove(MAPPINGS_TOP..STACK_TOP - KEPT_STACK);
            self.lives = 0;
            if self.window.size() < size {
                self.lives_between_trims = self.lives_between_trims.saturating_mul(2);
            }
        }
        scrub::expose(&mut self.window);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end();
    }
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

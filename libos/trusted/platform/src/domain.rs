//! A domain: where one SIP runs. With window guards that is a window, with its runtime page and the code space that its
//! threads use. With MPX guards it is a place in the pool, with its own copy of the code and its bounds.
//!
//! An *offset* is what a SIP's pointers hold. With MPX guards that is the address itself, as if the base were zero.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use occlum_abi::PAGE;
use occlum_abi::layout::{WINDOW_SIZE, WINDOWS, WINDOWS_END};
use occlum_abi::sgx::Rights;

use crate::backend::{DomainSizes, Guards};
use crate::bases::{Base, Bases};
use crate::code::{CodeSpace, Missing};
use crate::guards::{LABEL, RETURN_LABEL};
use crate::lock::SpinLock;
use crate::mpx::Placement;
use crate::pages::{self, OutOfMemory};
use crate::{Code, gate};

pub(crate) const RUNTIME_PAGE: u64 = 0x1_0000;
/// The offsets at which a window can have data.
pub(crate) const USABLE: Range<u64> = 0x2_0000..WINDOW_SIZE - 0x1_0000;

static BASES: Bases = Bases::new(WINDOWS..WINDOWS_END, WINDOW_SIZE);

/// A number that is never zero, and never the same twice.
pub(crate) fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Domain {
    base: u64,
    /// That of the code space, or of the place in the pool. It is zero while there is neither.
    code_identity: AtomicU64,
    code_space: SpinLock<Option<Arc<CodeSpace>>>,
    /// With MPX guards.
    placement: Option<Box<Placement>>,
    /// With window guards.
    window: Option<Base>,
}

/// A place at which a thread may go on: a label, or a point at which it was stopped. With window guards that is outside
/// all guards, so the registers do not matter, and it is just as good in the domain of a forked child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResumePoint {
    pub(crate) offset: u64,
    /// The next instruction starts a CFI guard, which needs the upper half of R11 to be zero.
    pub(crate) cuts_r11: bool,
    /// Of the code in which it was found. In any other it counts as [`Self::NOWHERE`].
    pub(crate) code_identity: u64,
}

impl ResumePoint {
    /// A thread that goes on here faults.
    pub const NOWHERE: Self = Self::new(0, false, 0);

    #[inline]
    pub(crate) const fn new(offset: u64, cuts_r11: bool, code_identity: u64) -> Self {
        Self { offset, cuts_r11, code_identity }
    }

    pub fn offset(self) -> u64 {
        self.offset
    }
}

impl Domain {
    pub(crate) fn in_pool(placement: Placement) -> Self {
        let (code_identity, code_space) = (AtomicU64::new(placement.identity), SpinLock::new(None));
        Self { base: 0, code_identity, code_space, placement: Some(Box::new(placement)), window: None }
    }

    fn in_window() -> Result<Self, OutOfMemory> {
        let window = BASES.take()?;
        let base = window.address();
        let words = [base.to_ne_bytes(), LABEL, gate::address().to_ne_bytes(), RETURN_LABEL];
        // SAFETY: a base is handed out with no pages.
        unsafe { pages::add_filled(base + RUNTIME_PAGE, words.as_flattened(), Rights::READ) }?;
        let (code_identity, code_space) = Default::default();
        Ok(Self { base, code_identity, code_space, placement: None, window: Some(window) })
    }

    /// The pages that it has from the start, and that never change: the runtime page, or the code in the pool.
    pub fn fixed_pages(&self) -> Range<u64> {
        self.placement()
            .map_or(RUNTIME_PAGE..RUNTIME_PAGE + PAGE, |it| it.code.start..it.code.end.next_multiple_of(PAGE))
    }

    /// Has each thread of a window run in `space` from its next start on. Any verified code is safe in any window.
    /// Returns whether that is a change.
    pub fn use_code_space(&self, space: &Arc<CodeSpace>) -> bool {
        assert!(self.window.is_some());
        let is_change = self.code_identity() != space.identity();
        if is_change {
            let mut current = self.code_space.lock();
            self.code_identity.store(space.identity(), Ordering::Relaxed);
            let _old = current.replace(space.clone());
            drop(current);
        }
        is_change
    }

    pub(crate) fn code_space(&self) -> Option<Arc<CodeSpace>> {
        self.code_space.lock().clone()
    }

    #[inline]
    pub(crate) fn code_identity(&self) -> u64 {
        self.code_identity.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn base(&self) -> u64 {
        self.base
    }

    #[inline]
    pub(crate) fn placement(&self) -> Option<&Placement> {
        self.placement.as_deref()
    }

    /// The offsets that can hold data.
    pub fn usable(&self) -> Range<u64> {
        self.placement().map_or(USABLE, |placement| placement.data().clone())
    }

    /// The offset that `value` stands for once it is in a register that the SIP uses as a pointer.
    pub fn pointer(&self, value: u64) -> u64 {
        if self.placement.is_some() { value } else { cut(value) }
    }

    /// Whether the instruction that a thread has just run at `offset` is this one.
    pub fn has_instruction(&self, offset: u64, bytes: &[u8]) -> bool {
        match self.placement() {
            Some(placement) => placement.code_from(offset).starts_with(bytes),
            None => self.code_space().is_some_and(|space| space.has(offset, bytes)),
        }
    }

    /// The label at `offset`, if there is one.
    pub fn label(&self, offset: u64) -> Result<Option<ResumePoint>, Missing> {
        match self.placement() {
            Some(placement) => Ok(placement.label(offset)),
            None => self.code_space().map_or(Ok(None), |space| space.label(offset)),
        }
    }
}

pub(crate) struct WindowGuards;

impl Guards for WindowGuards {
    fn kind(&self) -> occlum_abi::Guards {
        occlum_abi::Guards::Window
    }

    /// They need nothing that a CPU could ignore.
    fn are_enforced(&self) -> bool {
        true
    }

    fn has_relative_pointers(&self) -> bool {
        true
    }

    fn domain_sizes(&self) -> Option<DomainSizes> {
        None
    }

    fn new_domain(&self, _code: &Code, _data_start: u64) -> Result<Domain, OutOfMemory> {
        Domain::in_window()
    }
}

/// The offset in a window for which `value` stands.
#[inline]
pub(crate) fn cut(value: u64) -> u64 {
    value % WINDOW_SIZE
}

impl Drop for Domain {
    fn drop(&mut self) {
        if self.window.is_some() {
            // SAFETY: `in_window` added this page, and running in a domain borrows it, so no one is using it.
            unsafe { pages::remove(self.base + RUNTIME_PAGE..self.base + RUNTIME_PAGE + PAGE) };
        }
    }
}

//! A domain: its address, its verified code, and its runtime page or its bounds. These never change while anyone can
//! run in it.
//!
//! An *offset* is what a SIP's pointers hold. With MPX guards that is the address itself, as if the base were zero.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering};

use occlum_abi::PAGE;
use occlum_abi::layout::{WINDOW_SIZE, WINDOWS, WINDOWS_END};
use occlum_abi::sgx::Rights;

use crate::backend::{DomainSizes, Guards};
use crate::guards::{LABEL, RETURN_LABEL};
use crate::lock::SpinLock;
use crate::mpx::Placement;
use crate::pages::{self, OutOfMemory};
use crate::{Code, cpu, gate};

pub(crate) const RUNTIME_PAGE: u64 = 0x1_0000;
/// The offsets at which a window can have code or data.
pub(crate) const USABLE: Range<u64> = 0x2_0000..WINDOW_SIZE - 0x1_0000;

pub(crate) const INT3: u8 = 0xCC;
/// Bytes of code that are added between two calls of `give_way`.
const CODE_STEP: usize = 64 << 10;

struct Bases {
    /// Offsets in the enclave of windows that were used and have no pages now.
    free: Vec<u64>,
    next: u64,
}

static BASES: SpinLock<Bases> = SpinLock::new(Bases { free: Vec::new(), next: WINDOWS });

/// A number that is never zero, and never the same twice.
pub(crate) fn new_identity() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub struct Domain {
    base: u64,
    code: Range<u64>,
    /// The end of the code pages added so far; zero without the runtime page.
    added: u64,
    /// The same in exactly those windows that are made from the same [`Code`]. No two domains of the pool share one.
    program: u64,
    label: [u8; 8],
    /// With MPX guards.
    placement: Option<Box<Placement>>,
}

/// A place at which a thread may go on: a label, or a point at which it was stopped. With window guards that is outside
/// all guards, so the registers do not matter, and it is just as good in the domain of a forked child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResumePoint {
    pub(crate) offset: u64,
    /// The next instruction starts a CFI guard, which needs the upper half of R11 to be zero.
    pub(crate) cuts_r11: bool,
    program: u64,
}

impl ResumePoint {
    /// For a thread that has no program yet. No domain accepts it.
    pub const NONE: Self = Self { offset: 0, cuts_r11: false, program: 0 };

    pub fn offset(self) -> u64 {
        self.offset
    }
}

impl Domain {
    pub(crate) fn in_pool(placement: Placement) -> Self {
        Self {
            base: 0,
            code: placement.code.clone(),
            added: placement.code.end.next_multiple_of(PAGE),
            program: new_identity(),
            label: placement.label,
            placement: Some(Box::new(placement)),
        }
    }

    fn in_window(code: &Code, give_way: fn()) -> Result<Self, OutOfMemory> {
        let (base, range) = (take_base()?, code.offset()..code.offset() + code.bytes().len() as u64);
        let mut domain = Self { base, code: range, added: 0, program: code.identity(), label: LABEL, placement: None };

        let words = [base.to_ne_bytes(), LABEL, gate::address().to_ne_bytes(), RETURN_LABEL];
        // SAFETY: a base is handed out with no pages.
        unsafe { pages::add_filled(base + RUNTIME_PAGE, words.as_flattened(), Rights::READ) }?;
        domain.added = code.offset();

        let (whole, rest) = code.bytes().split_at(code.bytes().len() / PAGE as usize * PAGE as usize);
        let mut last = rest.to_vec();
        last.resize(rest.len().next_multiple_of(PAGE as usize), INT3);
        for part in whole.chunks(CODE_STEP).chain(last.chunks(CODE_STEP)) {
            // SAFETY: each of these pages is added once, and holds verified code or traps.
            unsafe { pages::add_filled(base + domain.added, part, Rights::READ_EXECUTE) }?;
            domain.added += part.len() as u64;
            give_way();
        }
        Ok(domain)
    }

    /// The pages that it has from the start, and that never change.
    pub(crate) fn fixed_pages(&self) -> impl Iterator<Item = Range<u64>> {
        let runtime = self.placement.is_none().then_some(RUNTIME_PAGE..RUNTIME_PAGE + PAGE);
        runtime.into_iter().chain([self.code_pages()])
    }

    #[inline]
    pub(crate) fn base(&self) -> u64 {
        self.base
    }

    #[inline]
    pub(crate) fn placement(&self) -> Option<&Placement> {
        self.placement.as_deref()
    }

    /// Never zero, and different for each domain of the pool that there has ever been.
    pub(crate) fn identity(&self) -> u64 {
        self.program
    }

    /// The offsets that can hold data, except where the code lies among them.
    pub fn usable(&self) -> Range<u64> {
        self.placement().map_or(USABLE, |placement| placement.data().clone())
    }

    /// The offset that `value` stands for once it is in a register that the SIP uses as a pointer.
    pub fn pointer(&self, value: u64) -> u64 {
        if self.placement.is_some() { value } else { cut(value) }
    }

    /// The pages that hold code.
    pub fn code_pages(&self) -> Range<u64> {
        self.code.start..self.added
    }

    #[inline]
    pub(crate) fn code_start(&self) -> u64 {
        self.code.start
    }

    #[inline]
    pub(crate) fn code(&self) -> &[u8] {
        let length = (self.code.end - self.code.start) as usize;
        // SAFETY: no SIP can write to these pages, the LibOS does not, and they stay until the domain is dropped.
        unsafe { core::slice::from_raw_parts((self.base + self.code.start) as *const u8, length) }
    }

    /// The code from `offset` to its end; empty if `offset` is not in it.
    #[inline]
    pub fn code_from(&self, offset: u64) -> &[u8] {
        self.code().get(offset.wrapping_sub(self.code.start) as usize..).unwrap_or_default()
    }

    /// The label at `offset`, if there is one.
    #[inline]
    pub fn label(&self, offset: u64) -> Option<ResumePoint> {
        self.code_from(offset).starts_with(&self.label).then(|| self.point(offset, false))
    }

    /// A place outside the code: a thread that goes on there faults.
    pub fn nowhere(&self) -> ResumePoint {
        self.point(0, false)
    }

    #[inline]
    pub(crate) fn point(&self, offset: u64, cuts_r11: bool) -> ResumePoint {
        ResumePoint { offset, cuts_r11, program: self.program }
    }

    #[inline]
    pub(crate) fn address_of(&self, point: ResumePoint) -> u64 {
        assert!(point.program == self.program, "a resume point of another program");
        self.base + point.offset()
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

    fn new_domain(&self, code: &Code, _data_start: u64, give_way: fn()) -> Result<Domain, OutOfMemory> {
        Domain::in_window(code, give_way)
    }
}

/// The offset in a window for which `value` stands.
#[inline]
pub(crate) fn cut(value: u64) -> u64 {
    value % WINDOW_SIZE
}

fn take_base() -> Result<u64, OutOfMemory> {
    let mut bases = BASES.lock();
    let offset = match bases.free.pop() {
        Some(offset) => offset,
        None if bases.next == WINDOWS_END => return Err(OutOfMemory),
        None => {
            bases.next += WINDOW_SIZE;
            bases.next - WINDOW_SIZE
        }
    };
    Ok(cpu::enclave_base() + offset)
}

impl Drop for Domain {
    fn drop(&mut self) {
        if self.placement.is_some() {
            return;
        }
        if self.added != 0 {
            for range in self.fixed_pages() {
                // SAFETY: `in_window` added these pages, and running in a domain borrows it, so no one is in them.
                unsafe { pages::remove(self.base + range.start..self.base + range.end) };
            }
        }
        BASES.lock().free.push(self.base - cpu::enclave_base());
    }
}

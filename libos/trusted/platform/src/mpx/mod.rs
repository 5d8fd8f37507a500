//! MPX guards (see docs/internals/mpx.md): a program's place in a domain of the pool, and the bounds that keep it
//! there.
//!
//! Bounds only ever pass from a [`Placement`] into the CPU. They are in no context and no signal frame, so nothing that
//! a SIP supplies can change them.

mod access;
mod labels;
mod pool;
mod probe;
mod run;

use core::arch::asm;
use core::arch::x86_64::_xgetbv;
use core::ops::Range;

pub(crate) use labels::Labels;
use occlum_abi::pool::{MARGIN, MPX_STATE, MPX_STATE_BYTES, Pool};
use pool::Slot;
pub use run::Snapshot;

use crate::backend::{DomainSizes, Guards};
use crate::domain::new_identity;
use crate::{Code, Domain, OutOfMemory, ResumePoint, gate};

/// Where a SIP finds the gate's address, from GS.
const GATE_OFFSET: u64 = 0x1_0010;
static GATE: unsafe extern "C" fn() = gate::occlum_gate;

/// BNDCFGU: checks are on, and branches keep the bounds.
const ENABLE_AND_PRESERVE: u64 = 3;

/// An `XSAVE` area in the standard format, of which only the MPX state is ever loaded.
#[repr(C, align(64))]
struct Bounds([u64; MPX_STATE_BYTES.end / 8]);

impl Bounds {
    const HEADER: usize = 512 / 8;
    const REGISTERS: usize = MPX_STATE_BYTES.start / 8;
    const CONFIGURATION: usize = Self::REGISTERS + 8;

    /// Each pair is a register's lowest and highest allowed value. The CPU holds the latter's complement.
    fn new(registers: [(u64, u64); 3]) -> Self {
        let mut words = [0; MPX_STATE_BYTES.end / 8];
        // Loading state that the CPU lacks would fault. Without it the checks are no-ops, which the test at start
        // finds. SAFETY: only reads XCR0, which in an enclave is its XFRM.
        words[Self::HEADER] = MPX_STATE & unsafe { _xgetbv(0) };
        words[Self::REGISTERS..][..6].copy_from_slice(registers.map(|(low, high)| [low, !high]).as_flattened());
        words[Self::CONFIGURATION] = ENABLE_AND_PRESERVE;
        Self(words)
    }
}

pub(crate) struct MpxGuards(Pool);

impl MpxGuards {
    pub fn new(pool: Pool) -> Self {
        Self(pool)
    }
}

impl Guards for MpxGuards {
    fn kind(&self) -> occlum_abi::Guards {
        occlum_abi::Guards::Mpx
    }

    fn are_enforced(&self) -> bool {
        probe::failed_checks_trap(self)
    }

    fn has_relative_pointers(&self) -> bool {
        false
    }

    fn domain_sizes(&self) -> Option<DomainSizes> {
        Some(DomainSizes { code: self.0.code_size, data: self.0.data_size })
    }

    /// The program's page at `data_start` becomes the first of the data region.
    fn new_domain(&self, code: &Code, data_start: u64) -> Result<Domain, OutOfMemory> {
        let (bytes, labels) = code.whole().expect("code with MPX guards is read whole");
        let placement = Placement::new(&self.0, bytes, labels, data_start - code.addresses().start);
        placement.map(Domain::in_pool).ok_or(OutOfMemory)
    }
}

/// A program's code in a domain of the pool.
pub(crate) struct Placement {
    slot: Slot,
    /// The addresses of the code.
    pub code: Range<u64>,
    label: [u8; 8],
    /// Different for each placement that there has ever been.
    pub identity: u64,
    bounds: Bounds,
}

impl Placement {
    /// Puts `code`, which has a label, at this distance below a data region. `None` if every domain is in use.
    fn new(pool: &Pool, code: &[u8], labels: &Labels, distance: u64) -> Option<Self> {
        let mut slot = Slot::take(pool)?;
        let placed = slot.write_code(code, distance.checked_sub(MARGIN).expect("the margin has no code"));
        let label = labels.rewrite(placed);
        let code = placed.as_ptr() as u64..placed.as_ptr() as u64 + placed.len() as u64;
        let label_value = u64::from_le_bytes(label);
        let bounds = Bounds::new([
            (slot.data.start, slot.data.end - 1),
            (label_value, label_value),
            (code.start, code.end - label.len() as u64),
        ]);
        Some(Self { slot, code, label, identity: new_identity(), bounds })
    }

    /// The addresses of the data region.
    pub fn data(&self) -> &Range<u64> {
        &self.slot.data
    }

    /// The code from `address` to its end; empty if `address` is not in it.
    pub fn code_from(&self, address: u64) -> &[u8] {
        let length = (self.code.end - self.code.start) as usize;
        // SAFETY: no SIP can write to these pages, and the LibOS does not while the slot is taken.
        let code = unsafe { core::slice::from_raw_parts(self.code.start as *const u8, length) };
        code.get(address.wrapping_sub(self.code.start) as usize..).unwrap_or_default()
    }

    /// The label at `address`, if there is one.
    pub fn label(&self, address: u64) -> Option<ResumePoint> {
        self.code_from(address).starts_with(&self.label).then(|| ResumePoint::new(address, false, self.identity))
    }

    /// Gives this virtual CPU the domain's bounds, turns their checking on, and points GS at the gate.
    fn load(&self) {
        // SAFETY: the area is aligned and valid, and the mask leaves all other state alone. The LibOS uses neither
        // bounds nor GS.
        unsafe {
            asm!("xrstor64 [{}]", in(reg) &self.bounds, in("eax") MPX_STATE as u32, in("edx") 0,
                options(nostack, preserves_flags));
            asm!("wrgsbase {}", in(reg) &raw const GATE as u64 - GATE_OFFSET, options(nostack, preserves_flags));
        }
    }
}

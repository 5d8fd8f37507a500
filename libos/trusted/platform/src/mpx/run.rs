//! Running a thread that has MPX guards.
//!
//! The verifier's proof carries facts about registers from one instruction to later ones. So a thread goes on either at
//! a label, where the proof assumes only that RSP is near the data region, or exactly as it was stopped.

use occlum_abi::PAGE;
use occlum_abi::sgx::vector;

use super::Placement;
use super::access::Instruction;
use crate::code::INT3;
use crate::context::{Context, Registers, SIP_FLAGS, Trap};
use crate::cpu::{THROUGH_GATE, load, store};
use crate::domain::{Domain, ResumePoint};
use crate::exception::{Exception, Memory, vector_and_place};

/// How far outside the data region RSP may be at a label.
const NEAR: u64 = 128 << 10;

/// All that the proof may know of a thread at the instruction at which it was stopped. The kernel can keep one and hand
/// it back, but cannot make or change one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Snapshot {
    point: ResumePoint,
    registers: Registers,
    stack_pointer: u64,
    flags: u64,
}

impl Snapshot {
    fn of(context: &Context) -> Self {
        let Context { resume_point: point, registers, stack_pointer, flags, .. } = *context;
        Self { point, registers, stack_pointer, flags: flags & SIP_FLAGS }
    }
}

impl Context {
    /// Whether the guards hold if the thread goes on as it is. Window guards do with any registers.
    pub fn may_resume(&self, domain: &Domain) -> bool {
        let Some(placement) = domain.placement() else { return true };
        let near = placement.data().start - NEAR..placement.data().end + NEAR;
        let is_at_label = placement.label(self.resume_point.offset()).is_some() && near.contains(&self.stack_pointer);
        self.resume_point.code_identity == placement.identity
            && (is_at_label || self.snapshot == Some(Snapshot::of(self)))
    }

    #[inline(never)]
    pub(crate) fn run_within_bounds(&mut self, domain: &Domain, placement: &Placement) -> Trap {
        if !self.may_resume(domain) {
            return self.exception(vector::GENERAL_PROTECTION, 0, 0);
        }
        // Every entry from a host call, which brings the host's bounds along, clears this word. After an asynchronous
        // exit the CPU itself restores them.
        if load!(window_base) != placement.identity {
            store!(window_base, placement.identity);
            placement.load();
        }

        // SAFETY: the bounds and GS are this domain's, and the proof holds at this point with these registers.
        self.stack_pointer = unsafe { self.enter(self.resume_point.offset(), self.stack_pointer) };

        if load!(cause) == THROUGH_GATE as u64 {
            let label = placement.label(self.registers.rcx);
            self.resume_point = label.unwrap_or(ResumePoint::NOWHERE);
            return if label.is_some() { Trap::Gate } else { Trap::GateWithoutLabel };
        }
        let at = load!(sip_rip);
        let recorded = vector_and_place(at, || placement.code_from(at).first() == Some(&INT3));
        self.resume_point = ResumePoint::new(recorded.map_or(at, |(_, place)| place), false, placement.identity);
        self.snapshot = Some(Snapshot::of(self));
        self.why_stopped(placement, recorded.map(|(vector, _)| vector))
    }

    fn exception(&self, vector: u8, error_code: u32, address: u64) -> Trap {
        let (memory, instruction) = (Memory::Window, self.resume_point.offset());
        Trap::Exception(Exception { vector, error_code, address, memory, instruction, origin: (0, 0) })
    }

    /// These CPUs keep page faults and protection faults from the enclave, and tell only the host, which passes on the
    /// vector, the error code and the page. That is believed only if the instruction can have had such a fault.
    fn why_stopped(&self, placement: &Placement, recorded: Option<u8>) -> Trap {
        let at = self.resume_point.offset();
        let instruction = || Instruction::decode(placement.code_from(at), at, &self.registers, self.stack_pointer);
        if let Some(vector) = recorded {
            let checked = (vector == vector::BOUND).then(|| instruction()?.checked_address(&self.registers));
            return self.exception(vector, 0, checked.flatten().unwrap_or(0));
        }

        let (claim, page) = (load!(claimed_fault), load!(claimed_page) & !(PAGE - 1));
        let explained = match claim as u8 {
            0 => return Trap::Interrupted,
            vector::PAGE_FAULT => instruction().and_then(|instruction| instruction.first_address_in(page)),
            vector::GENERAL_PROTECTION => instruction().filter(Instruction::can_have_protection_fault).map(|_| 0),
            _ => None,
        };
        // Whether the access was a write is all that the error code is asked.
        let error_code = if claim as u8 == vector::PAGE_FAULT { (claim >> 32) as u32 & 7 } else { 0 };
        explained.map_or(Trap::UnexplainedFault, |address| self.exception(claim as u8, error_code, address))
    }
}

//! Where a thread with window guards goes on after it has stopped. That depends on the code around it, of which a page
//! may be missing. The kernel then loads that and asks again, and until then the thread has nowhere to go on.

use crate::code::{CodeSpace, Missing};
use crate::context::{Context, Trap};
use crate::cpu::load;
use crate::domain::{Domain, ResumePoint, cut};
use crate::exception::{self, Exception};
use crate::guards::RETURN_LABEL;

#[derive(Clone, Copy, Debug)]
enum Place {
    /// In the gate, with this offset to return to.
    Gate(u64),
    /// Before the instruction at this offset, in the code with this identity.
    Instruction(u64, u64),
    Nowhere,
}

/// All that the CPU has said about a stop. The kernel can hand one back, but cannot make or change one.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    place: Place,
    exception: Option<Exception>,
}

impl Context {
    /// For a thread that has just entered the gate.
    #[inline(always)]
    pub(crate) fn entered_gate(&mut self) -> Trap {
        let return_to = cut(self.registers.rcx);
        match self.code_space().label(return_to) {
            Ok(Some(label)) => {
                self.resume_point = label;
                Trap::Gate
            }
            _ => self.settle_in_space(Stop { place: Place::Gate(return_to), exception: None }),
        }
    }

    /// For a thread that the handler has just stopped.
    #[cold]
    pub(crate) fn stopped(&mut self, domain: &Domain) -> Trap {
        let space = self.code_space();
        let (mut exception, rip) = (exception::recorded(domain, space), cut(load!(sip_rip)));
        if let Some((patch, identity)) = space.stub_at(rip).zip(Some(space.identity())) {
            let offset = self.leave_stub(domain, &patch, rip, &mut exception);
            return self.settle_in_space(Stop::before(offset, identity, exception));
        }
        let at = |offset| Place::Instruction(offset, space.identity());
        let on_return_slot = matches!(load!(sip_rsp).wrapping_sub(load!(return_slot_address)), 0 | 8);
        let place = if on_return_slot {
            // The return guard has checked R11, and R10 is the stack pointer after the return.
            let target = cut(self.registers.r11);
            let is_label = space.has(target, &RETURN_LABEL);
            let place = if is_label { at(target + RETURN_LABEL.len() as u64) } else { Place::Nowhere };
            self.stack_pointer = cut(self.registers.r10);
            place
        } else {
            at(exception.map_or(rip, |exception| exception.instruction))
        };
        self.settle_in_space(Stop { place, exception })
    }

    /// Tries again after [`Trap::Unsettled`].
    pub fn settle(&mut self, domain: &Domain, stop: Stop) -> Trap {
        self.follow_code_space(domain);
        self.settle_in_space(stop)
    }

    #[cold]
    pub(crate) fn settle_in_space(&mut self, stop: Stop) -> Trap {
        let found = stop.resume_point(self.code_space());
        self.resume_point = found.ok().flatten().unwrap_or(ResumePoint::NOWHERE);
        match (found, stop.place) {
            (Err(missing), _) => Trap::Unsettled(stop, missing),
            (Ok(Some(_)), Place::Gate(_)) => Trap::Gate,
            (Ok(None), Place::Gate(_)) => Trap::GateWithoutLabel,
            _ => stop.exception.map_or(Trap::Interrupted, Trap::Exception),
        }
    }
}

impl Stop {
    /// `offset` must be that of an instruction, in the code with this identity.
    pub(crate) fn before(offset: u64, identity: u64, exception: Option<Exception>) -> Self {
        Self { place: Place::Instruction(offset, identity), exception }
    }

    fn resume_point(&self, space: &CodeSpace) -> Result<Option<ResumePoint>, Missing> {
        match self.place {
            Place::Gate(offset) => space.label(offset),
            Place::Instruction(offset, identity) if space.agrees_with(identity, offset) => {
                space.settle(offset).map(Some)
            }
            _ => Ok(None),
        }
    }
}

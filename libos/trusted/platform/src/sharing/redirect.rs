//! What to do for a thread that has faulted in a hole, and for one that has stopped in a stub.

use occlum_abi::layout::WINDOW_SIZE;
use occlum_abi::sgx::Rights;

use super::bounce::Bounce;
use super::stub::Shape;
use crate::code::{Patch, Replaced};
use crate::context::{Context, Registers, Trap};
use crate::cpu::{THROUGH_GATE, load};
use crate::domain::{Domain, ResumePoint, cut};
use crate::exception::{self, Exception, Memory};
use crate::pages::OutOfMemory;
use crate::stop::Stop;
use crate::x86;

/// A string instruction, for the kernel to carry out. The thread is at the start of its guard.
#[derive(Clone, Copy, Debug)]
pub struct StringInstruction {
    /// With its lowest bit clear.
    pub opcode: u8,
    /// Of each element.
    pub size: u8,
    /// `F3`, `F2` or zero.
    pub repeat: u8,
    /// Where the thread goes on once it is done. That is outside every guard, since one has just ended.
    pub end: ResumePoint,
}

/// An access that the kernel may have to [step](Context::step) through.
#[derive(Clone, Copy)]
pub struct Step {
    pub offset: u64,
    /// It touches no more bytes than this.
    pub size: u64,
    /// The rights that its stub asks the tables for.
    pub needed: Rights,
    /// Whether the thread finds the stub by itself.
    pub is_patched: bool,
    patch: Patch,
    code_identity: u64,
}

pub enum Redirection {
    Access(Step),
    String(StringInstruction),
    /// It is no instruction that can reach shared memory, such as one that uses the stack.
    Impossible,
    /// The thread has moved to another code space, and must fault again.
    Later,
}

impl Registers {
    /// One of a stub's scratch registers.
    fn scratch(&mut self, number: u8) -> &mut u64 {
        match number {
            x86::RBP => &mut self.rbp,
            x86::RSI => &mut self.rsi,
            x86::RDI => &mut self.rdi,
            8 => &mut self.r8,
            9 => &mut self.r9,
            12 => &mut self.r12,
            13 => &mut self.r13,
            14 => &mut self.r14,
            _ => unreachable!("no stub uses it"),
        }
    }
}

impl Context {
    /// Gives a stub to the instruction that has had `exception`, if it has none. Unless `may_patch`, no jump leads
    /// there.
    pub fn redirect(&self, exception: &Exception, may_patch: bool) -> Result<Redirection, OutOfMemory> {
        let (space, (site, identity)) = (self.code_space(), exception.origin);
        if identity != space.identity() {
            return Ok(Redirection::Later);
        }
        let Some(patch) = space.patch(site, may_patch)? else { return Ok(Redirection::Impossible) };
        Ok(match patch.replaced {
            Replaced::Access(access, _) => Redirection::Access(Step {
                offset: cut(access.address.value(&x86::by_number(&self.registers, self.stack_pointer))),
                size: access.size.into(),
                needed: if access.is_load { Rights::READ } else { Rights::WRITE },
                is_patched: patch.has_jump,
                patch,
                code_identity: identity,
            }),
            Replaced::String(head) => Redirection::String(string_instruction(&patch, head, identity)),
        })
    }

    /// For a thread that a string instruction's stub has just sent to the LibOS.
    pub(crate) fn entered_string_gate(&mut self) -> Trap {
        let space = self.code_space();
        let patch = space.patch_at(self.registers.r11).expect("a stub names its own site");
        let Replaced::String(head) = patch.replaced else { unreachable!("only such a stub leads here") };
        let instruction = string_instruction(&patch, head, space.identity());
        self.resume_point = ResumePoint::new(patch.site, false, space.identity());
        Trap::String(instruction)
    }

    /// Takes a thread that has just stopped at `rip` out of its stub: back to the instruction if the access is still to
    /// come, and otherwise past it. Returns where that is, and corrects the exception.
    pub(crate) fn leave_stub(
        &mut self,
        domain: &Domain,
        patch: &Patch,
        rip: u64,
        exception: &mut Option<Exception>,
    ) -> u64 {
        // Its page was being replaced.
        exception.take_if(|exception| exception.memory == Memory::Code);
        let Replaced::Access(access, shape) = patch.replaced else { return patch.site };
        let Shape { scratch: [first, second], saved, .. } = shape;
        let (place, reached) = (rip - patch.stub, domain.base().wrapping_add(*self.registers.scratch(first)));
        if place >= saved.into() {
            (*self.registers.scratch(first), *self.registers.scratch(second)) =
                (load!(saved_first), load!(saved_second));
        }
        if let Some(exception) = exception {
            (exception.instruction, exception.origin.0) = (patch.site, patch.site);
            if exception.memory == Memory::Shared {
                let offset = access.address.value(&x86::by_number(&self.registers, self.stack_pointer));
                exception.address = cut(offset.wrapping_add(load!(fault_address).wrapping_sub(reached)));
            }
        }
        if place <= shape.access.into() { patch.site } else { patch.end }
    }

    /// Runs the instruction on `bytes`, in place of those at its offset. Those are fewer than its size if the next page
    /// is out of the SIP's reach. Returns how the thread has stopped, and whether the instruction has run.
    pub fn step(&mut self, domain: &Domain, step: &Step, bytes: &mut [u8]) -> Result<(Trap, bool), OutOfMemory> {
        let Step { patch, code_identity, .. } = *step;
        let Replaced::Access(_, Shape { scratch: [first, _], lone_access, .. }) = patch.replaced else {
            unreachable!()
        };
        if code_identity != self.code_space().identity() {
            return Ok((Trap::Interrupted, false));
        }
        let (start, is_whole) = (patch.stub + u64::from(lone_access), bytes.len() as u64 == step.size);
        let bounce = Bounce::new(step.offset, bytes, is_whole)?;
        let saved = core::mem::replace(self.registers.scratch(first), bounce.address().wrapping_sub(domain.base()));
        // SAFETY: the stub's second part makes one access, through that register and so to the copy, and enters the
        // gate.
        unsafe { self.enter_window(domain, start) };
        *self.registers.scratch(first) = saved;
        bounce.end(bytes);

        let has_run = load!(cause) == THROUGH_GATE as u64 || cut(load!(sip_rip)) != start;
        let mut exception = if has_run { None } else { exception::recorded(domain, self.code_space()) };
        // The host can make any page fault, but only the missing one can tell anything.
        let is_past_end = !is_whole && load!(fault_address) / occlum_abi::PAGE % 4 == 2;
        exception.take_if(|it| it.memory == Memory::Code || (it.memory == Memory::Shared && !is_past_end));
        if let Some(exception) = &mut exception {
            (exception.instruction, exception.origin.0) = (patch.site, patch.site);
            if exception.memory == Memory::Shared {
                exception.address = (step.offset + bytes.len() as u64) % WINDOW_SIZE;
            }
        }
        let stop = Stop::before(if has_run { patch.end } else { patch.site }, code_identity, exception);
        Ok((self.settle_in_space(stop), has_run))
    }
}

fn string_instruction(patch: &Patch, head: x86::Head, identity: u64) -> StringInstruction {
    StringInstruction {
        opcode: head.opcode & !1,
        size: if head.opcode & 1 == 0 { 1 } else { head.operand_size() },
        repeat: if head.selector == 0x66 { 0 } else { head.selector },
        end: ResumePoint::new(patch.end, false, identity),
    }
}

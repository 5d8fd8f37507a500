//! Signal frames. A frame lies on the SIP's stack, so nothing in it is trusted. Its instruction pointer only selects
//! among the places that are known to be safe, which are the labels and the points at which this thread was
//! interrupted. Its registers are harmless at a label, and with window guards everywhere; otherwise they must be as
//! they were.

use alloc::collections::VecDeque;

use linux_raw_sys::general::{SA_ONSTACK, SA_RESTORER};
use occlum_abi::sgx::{XFRM, XSAVE_SIZE};
use occlum_platform::{Registers, ResumePoint, Snapshot};

use super::action::Action;
use super::stack::AlternateStack;
use super::{Info, RawInfo, Signal, SignalSet};
use crate::account::Charge;
use crate::prelude::*;

const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;
/// The length of the jump to the gate.
const GATE_JUMP: u64 = 8;
/// A handler that leaves by `siglongjmp` abandons its record, so the oldest must make way.
const MAX_INTERRUPTIONS: usize = 1024;
/// So many are part of what a thread has paid for.
const FEW_INTERRUPTIONS: usize = 8;

/// Linux's marks on the extended state: the first is in `FXSAVE`'s spare bytes, with the sizes, and the second follows.
const STATE_MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
const STATE_DESCRIPTION: usize = 464;
const UC_FP_XSTATE: u64 = 1;

/// Linux's `rt_sigframe`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: UserContext,
    info: RawInfo,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct UserContext {
    flags: u64,
    link: u64,
    stack: AlternateStack,
    registers: [u64; 15],
    rsp: u64,
    rip: u64,
    rflags: u64,
    segments: [u16; 4],
    error_code: u64,
    vector: u64,
    old_mask: SignalSet,
    fault_address: u64,
    extended_state: u64,
    spill: [u64; 4],
    reserved: [u64; 4],
    mask: SignalSet,
}

/// Where a handler took the thread from.
#[derive(Clone)]
struct Interruption {
    frame: u64,
    point: ResumePoint,
    snapshot: Option<Arc<Snapshot>>,
    repeats_call: bool,
    _charge: Option<Arc<Charge>>,
}

impl Interruption {
    /// The instruction pointer that the frame shows. A call to be repeated is shown at its jump to the gate, but the
    /// thread never goes there: the label may have been named from anywhere, so the bytes before it may be anything.
    fn shown(&self) -> u64 {
        if self.repeats_call { self.point.offset().wrapping_sub(GATE_JUMP) } else { self.point.offset() }
    }
}

/// The most recent last.
#[derive(Clone, Default)]
pub(super) struct Interruptions(VecDeque<Interruption>);

impl Interruptions {
    fn record(&mut self, task: &Task, mut new: Interruption) {
        self.0.retain(|old| old.frame != new.frame);
        if self.0.len() >= FEW_INTERRUPTIONS {
            let size = 3 * size_of::<Interruption>() + new.snapshot.as_deref().map_or(0, size_of_val);
            let charge = (self.0.len() < MAX_INTERRUPTIONS).then(|| task.charge(size).ok()).flatten();
            new._charge = charge.map(Arc::new).or_else(|| self.0.pop_front()?._charge);
        }
        self.0.push_back(new);
    }

    /// The record that a frame at `frame` selects with `rip`. The frame's own record is used up either way.
    fn resume(&mut self, frame: u64, rip: u64) -> Option<Interruption> {
        let own = self.0.iter().rposition(|record| record.frame == frame).and_then(|position| self.0.remove(position));
        own.iter().chain(self.0.iter().rev()).find(|record| record.shown() == rip).cloned()
    }
}

impl Task {
    /// Makes the thread go on in `action`'s handler, which returns to the present context with `mask_after`.
    pub(super) fn enter_handler(&self, info: &Info, action: &Action, mask_after: SignalSet) -> Result<()> {
        let handler = self.memory().label(action.handler).filter(|_| action.has(SA_RESTORER));
        let handler = handler.ok_or(EFAULT.because("the handler is not a label, or has no restorer"))?;
        let mut context = self.context.borrow_mut();
        let (stack, stack_pointer) = (self.signals.stack.get(), context.stack_pointer);
        let alternate_top = stack.top().filter(|_| action.has(SA_ONSTACK) && !stack.is_in_use(stack_pointer));
        let top = alternate_top.unwrap_or(stack_pointer.wrapping_sub(RED_ZONE));
        let state_at = top.wrapping_sub(XSAVE_SIZE as u64 + 4) & !63;
        let frame_at = (state_at.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
        if (alternate_top.is_some() || stack.is_in_use(stack_pointer)) && !stack.holds(frame_at) {
            return Err(EFAULT.because("the alternate stack is full"));
        }

        let mut state = [0; XSAVE_SIZE + 4];
        state[..XSAVE_SIZE].copy_from_slice(&context.extended_state());
        let description = [STATE_MAGIC[0], state.len() as u32, XFRM as u32, 0, XSAVE_SIZE as u32];
        state[STATE_DESCRIPTION..][..size_of_val(&description)].copy_from_slice(bytemuck::bytes_of(&description));
        state[XSAVE_SIZE..].copy_from_slice(&STATE_MAGIC[1].to_le_bytes());

        let interruption = Interruption {
            frame: frame_at,
            point: context.resume_point,
            snapshot: context.snapshot.map(Arc::new),
            repeats_call: self.repeats_call.get(),
            _charge: None,
        };
        let [vector, error_code, fault_address] = self.signals.last_exception.get();
        let saved = UserContext {
            flags: UC_FP_XSTATE,
            stack: stack.shown(stack_pointer),
            registers: context.registers.to_array(),
            rsp: stack_pointer,
            rip: interruption.shown(),
            rflags: context.flags,
            segments: [0x33, 0, 0, 0x2B],
            error_code,
            vector,
            old_mask: mask_after,
            fault_address,
            extended_state: state_at,
            spill: context.spill,
            mask: mask_after,
            ..Zeroable::zeroed()
        };
        UserPtr::new(state_at).write(self, &state)?;
        UserPtr::new(frame_at)
            .write(self, &Frame { return_address: action.restorer, context: saved, info: (*info).into() })?;

        self.signals.interruptions.borrow_mut().record(self, interruption);
        self.repeats_call.set(false);
        if stack.disarms() {
            self.signals.stack.take();
        }
        context.resume_point = handler;
        context.stack_pointer = frame_at;
        context.flags &= !DIRECTION_FLAG;
        context.registers.rax = 0;
        context.registers.rdi = info.signal.number() as u64;
        context.registers.rsi = frame_at + core::mem::offset_of!(Frame, info) as u64;
        context.registers.rdx = frame_at + core::mem::offset_of!(Frame, context) as u64;
        context.reset_extended_state();
        Ok(())
    }

    /// Returns RAX.
    fn leave_handler(&self) -> Result<u64> {
        // The handler's return has popped the frame's first word.
        let context_at = self.context.borrow().stack_pointer;
        let saved = UserPtr::<UserContext>::new(context_at).read(self)?;
        let state = UserPtr::<[u8; XSAVE_SIZE]>::new(saved.extended_state).read_optional(self)?;
        let record = self.signals.interruptions.borrow_mut().resume(context_at.wrapping_sub(8), saved.rip);
        let memory = self.memory();
        let domain = memory.domain();
        let point = record.as_ref().map(|record| record.point).or_else(|| memory.label(saved.rip));
        let point =
            point.ok_or(EFAULT.because("the frame's RIP is neither a label nor where the thread was interrupted"))?;

        let mut context = self.context.borrow().clone();
        context.resume_point = point;
        context.snapshot = record.as_ref().and_then(|record| record.snapshot.as_deref().copied());
        context.registers = Registers::from_array(saved.registers);
        (context.stack_pointer, context.flags, context.spill) = (domain.pointer(saved.rsp), saved.rflags, saved.spill);
        if !context.may_resume(domain) {
            return Err(EFAULT.because(
                "with MPX guards a handler can change general registers only if it also sets RIP to a label, and RSP \
                 must then lie in the domain",
            ));
        }
        match state {
            Some(state) => context.set_extended_state(&state),
            None => context.reset_extended_state(),
        }
        let rax = context.registers.rax;
        self.context.replace(context);
        self.repeats_call.set(record.is_some_and(|record| record.repeats_call));
        self.set_signal_mask(saved.mask);
        // As on Linux, a stack that cannot be set is left as it is.
        let _ = self.set_alternate_stack(saved.stack);
        Ok(rax)
    }
}

pub fn sys_rt_sigreturn(task: &Task) -> Result<usize> {
    task.leave_handler().map(|rax| rax as usize).inspect_err(|_| task.force(Info::from_kernel(Signal::SEGV)))
}

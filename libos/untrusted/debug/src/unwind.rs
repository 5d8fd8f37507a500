//! Walks a held thread's stack by the program's `.eh_frame`, and by searching it where that fails.
//!
//! The stack and the tables may both be hostile. A caller must lie higher on the stack, and follow a call in the code.
//! Only a signal frame may lead downwards, so those are counted, and the whole walk has a time limit.

use std::time::{Duration, Instant};

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, LittleEndian, RegisterRule, UnwindContext, UnwindSection};
use occlum_abi::Guards;
use occlum_abi::debug::Held;

use crate::enclave::{Memory, RSP};
use crate::instruction::{Machine, cut};
use crate::program::Program;

/// For each of DWARF's register numbers, its place in `Registers::general`.
const BY_DWARF_NUMBER: [usize; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
/// Where a signal frame's `ucontext_t` has the general registers, which RIP follows.
const SAVED_REGISTERS: u64 = 40;
const MAX_SIGNAL_FRAMES: usize = 64;
const MAX_SEARCH: u64 = 64 << 10;
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// The thread was stopped here, or interrupted by a signal.
    Stopped,
    Called,
    /// A handler returns here.
    Signal,
}

#[derive(Clone)]
pub struct Frame {
    pub pc: u64,
    pub registers: [u64; 16],
    pub origin: Origin,
    pub is_guess: bool,
}

impl Frame {
    /// An address in the instruction that the frame is executing.
    pub fn place(&self) -> u64 {
        if self.origin == Origin::Called { self.pc - 1 } else { self.pc }
    }
}

pub struct Unwinder<'a> {
    pub program: &'a Program,
    pub held: &'a Held,
    memory: &'a Memory<'a>,
    deadline: Instant,
}

impl<'a> Unwinder<'a> {
    pub fn new(program: &'a Program, held: &'a Held, memory: &'a Memory<'a>) -> Self {
        Self { program, held, memory, deadline: Instant::now() + TIME_LIMIT }
    }

    pub fn machine(&self) -> Machine<'_> {
        Machine { code: &self.program.code, memory: self.memory, registers: &self.held.registers.general }
    }

    /// The [`Program`]'s address for a pointer to code, or for a return address.
    pub fn in_program(&self, pointer: u64) -> u64 {
        match self.program.guards {
            Guards::Window => cut(pointer),
            Guards::Mpx => pointer.wrapping_sub(self.program.bias),
        }
    }

    pub fn innermost(&self) -> Frame {
        self.stopped_at(self.in_program(self.held.pc), self.held.registers.general)
    }

    /// All of a window's CFI guards share one trap. The one that has jumped there would compute the refused target
    /// from these registers, and has a frame that fits the stack, at best under a call of its own function.
    fn stopped_at(&self, pc: u64, registers: [u64; 16]) -> Frame {
        let code = &self.program.code;
        let at = |pc| Frame { pc, registers, origin: Origin::Stopped, is_guess: false };
        if !code.is_trap(pc) {
            return at(pc);
        }
        let machine = Machine { registers: &registers, ..self.machine() };
        let fit = |guard: u64| match self.by_table(&at(guard)) {
            Some((caller, function)) => 1 + u8::from(code.callee_before(caller.pc) == Some(function)),
            None => 0,
        };
        let guards = code.guards_leading_to(pc).take_while(|_| Instant::now() < self.deadline);
        let mut candidates: Vec<_> =
            guards.filter(|&guard| machine.could_have_entered(guard)).map(|guard| (fit(guard), guard)).collect();
        candidates.sort_unstable();
        match candidates.pop() {
            Some((best, guard)) => {
                Frame { is_guess: candidates.last().is_some_and(|(next, _)| *next == best), ..at(guard) }
            }
            None => at(pc),
        }
    }

    /// Gives `visit` each frame from the innermost on. Returns false if a limit cuts that short.
    pub fn walk(&self, mut visit: impl FnMut(&Frame)) -> bool {
        let (mut next, mut signal_frames) = (Some(self.innermost()), 0);
        while let Some(frame) = next {
            visit(&frame);
            signal_frames += usize::from(frame.origin == Origin::Signal);
            if signal_frames > MAX_SIGNAL_FRAMES || Instant::now() > self.deadline {
                return false;
            }
            next = match frame.origin {
                Origin::Signal => self.interrupted(&frame),
                _ => self.caller(&frame).or_else(|| self.search(&frame)),
            };
        }
        true
    }

    /// Code with no table is assembly, which mostly leaves its return address on top of the stack.
    pub fn caller(&self, frame: &Frame) -> Option<Frame> {
        let on_top = || self.returning_from(frame.registers[RSP], frame.registers);
        let by_table = self.by_table(frame).map(|(caller, _)| caller);
        by_table.or_else(|| (frame.origin == Origin::Stopped).then(on_top).flatten())
    }

    /// The frame that a return through the word at `slot` leads to, if that word is a return address.
    fn returning_from(&self, slot: u64, mut registers: [u64; 16]) -> Option<Frame> {
        let pc = self.in_program(self.memory.word(slot)?);
        let origin = match &self.program.code {
            code if code.is_signal_restorer(pc) => Origin::Signal,
            code if code.is_return_site(pc) => Origin::Called,
            _ => return None,
        };
        registers[RSP] = slot + 8;
        Some(Frame { pc, registers, origin, is_guess: false })
    }

    /// The caller, and the start of the frame's own function.
    fn by_table(&self, frame: &Frame) -> Option<(Frame, u64)> {
        let object = self.program.object_at(frame.place())?;
        let index_at = object.unwind_index?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
        let index = EhFrameHdr::new(object.bytes_from(index_at)?, LittleEndian).parse(&bases, 8).ok()?;
        let tables_at = index.eh_frame_ptr().direct().ok()?;
        let tables = EhFrame::new(object.bytes_from(tables_at)?, LittleEndian);
        let bases = bases.set_eh_frame(tables_at);
        let place =
            if frame.origin == Origin::Stopped { self.program.code.past_touch(frame.pc) } else { frame.place() };
        let function = index.table()?.fde_for_address(&tables, &bases, place, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row = function.unwind_info_for_address(&tables, &bases, &mut context, place).ok()?;

        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let cfa = frame.registers[*BY_DWARF_NUMBER.get(usize::from(register.0))?].checked_add_signed(offset)?;
        let mut registers = frame.registers;
        for (number, place) in (0..).zip(BY_DWARF_NUMBER) {
            // After a stack overflow, what was to be saved is still in its register.
            if let Some(RegisterRule::Offset(offset)) = row.register(gimli::Register(number))
                && let Some(saved) = self.memory.word(cfa.wrapping_add_signed(offset))
            {
                registers[place] = saved;
            }
        }
        let slot = cfa.checked_sub(8).filter(|&slot| slot >= frame.registers[RSP])?;
        Some((self.returning_from(slot, registers)?, function.initial_address()))
    }

    /// The nearest return address further up, which may be left over from an earlier call.
    fn search(&self, frame: &Frame) -> Option<Frame> {
        let start = frame.registers[RSP].checked_next_multiple_of(8)?;
        let mut slots = (start..start.checked_add(MAX_SEARCH)?).step_by(8);
        let found = slots.find_map(|slot| self.returning_from(slot, frame.registers))?;
        Some(Frame { is_guess: true, ..found })
    }

    fn interrupted(&self, restorer: &Frame) -> Option<Frame> {
        let saved = |index: usize| self.memory.word(restorer.registers[RSP] + SAVED_REGISTERS + 8 * index as u64);
        let registers = (0..16).map(saved).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(self.stopped_at(self.in_program(saved(16)?), registers))
    }
}

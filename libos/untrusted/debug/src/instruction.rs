//! Works out where a thread with window guards goes next. An enclave cannot single-step, so a step is a run to there.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::code::Code;
use crate::enclave::{Memory, R11, RCX, RSP};

/// For each register in the order of its encoding, its place in `Registers::general`.
const BY_ENCODING: [usize; 16] = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7];
const MAX_LENGTH: u64 = 15;

/// The offset in a window for which a value stands.
pub fn cut(value: u64) -> u64 {
    value & u64::from(u32::MAX)
}

pub struct Machine<'a> {
    pub code: &'a Code,
    pub memory: &'a Memory<'a>,
    pub registers: &'a [u64; 16],
}

impl Machine<'_> {
    /// Addresses are offsets here, so GS adds nothing.
    fn register(&self, register: Register) -> Option<u64> {
        let among = |first: Register| BY_ENCODING.get((register as usize).checked_sub(first as usize)?);
        match among(Register::EAX).or(among(Register::RAX)) {
            Some(&place) => Some(cut(self.registers[place])),
            None => (register != Register::FS).then_some(0),
        }
    }

    /// What the instruction before a CFI guard puts in R11D.
    fn target_set_by(&self, instruction: &Instruction) -> Option<u64> {
        if instruction.op0_register() != Register::R11D {
            return None;
        }
        let address = || instruction.virtual_address(1, 0, |register, _, _| self.register(register)).map(cut);
        match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Mov, OpKind::Register) => self.register(instruction.op1_register()),
            (Mnemonic::Mov, OpKind::Immediate32) => Some(instruction.immediate32().into()),
            (Mnemonic::Mov, OpKind::Memory) => self.offset_at(address()?),
            (Mnemonic::Lea, _) => address(),
            _ => None,
        }
    }

    fn offset_at(&self, address: u64) -> Option<u64> {
        self.memory.bytes(address).map(|bytes| u32::from_le_bytes(bytes).into())
    }

    pub fn return_address(&self) -> Option<u64> {
        self.offset_at(self.registers[RSP])
    }

    /// Whether, with these registers, the CFI guard at `guard` would have been given the target that is in R11.
    pub fn could_have_entered(&self, guard: u64) -> bool {
        let before = (1..=MAX_LENGTH).map(|length| self.code.decode(guard - length));
        before
            .filter(|instruction| instruction.next_ip() == guard)
            .any(|instruction| self.target_set_by(&instruction) == Some(cut(self.registers[R11])))
    }

    /// Where the instruction at `pc` can lead, with each guard taken as part of the instruction that it belongs to.
    /// A transfer that a guard will refuse leads nowhere.
    pub fn successors(&self, pc: u64) -> Vec<u64> {
        let code = self.code;
        let checked = |target: Option<u64>| target.filter(|&target| code.is_label(target));
        let instruction = code.decode(pc);
        let next = instruction.next_ip();
        let targets = if code.is_return_guard(pc) {
            vec![Some(pc)]
        } else if let Some(end) = code.straight_guard_end(pc) {
            vec![Some(end)]
        } else if code.cfi_guard(pc).is_some() {
            vec![checked(Some(cut(self.registers[R11])))]
        } else if code.cfi_guard(next).is_some() {
            vec![checked(self.target_set_by(&instruction))]
        } else if code.is_jump_to_gate(pc) {
            vec![checked(Some(cut(self.registers[RCX])))]
        } else if instruction.op0_kind() == OpKind::NearBranch64 {
            let is_conditional = !matches!(instruction.mnemonic(), Mnemonic::Jmp | Mnemonic::Call);
            vec![Some(instruction.near_branch_target()), is_conditional.then_some(next)]
        } else {
            vec![Some(next)]
        };
        let through_return =
            |target| if code.is_return_guard(target) { checked(self.return_address()) } else { Some(target) };
        targets.into_iter().flatten().filter_map(through_return).map(|target| self.past_guards(target)).collect()
    }

    fn past_guards(&self, mut at: u64) -> u64 {
        while let Some(end) = self.code.straight_guard_end(self.code.past_labels(at)) {
            at = end;
        }
        self.code.past_touch(at)
    }
}

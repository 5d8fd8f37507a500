//! Recognises the guard that a stopped thread is in, so that it can be finished or restarted (see
//! docs/internals/guards.md).
//!
//! Matching bytes before the instruction pointer would prove nothing, since they may be the tail of another
//! instruction. So a match always runs from the instruction pointer, a true boundary, up to the guard's last
//! instruction, which the verifier accepts only at the end of a guard. No two forms of a guard can both match there, so
//! the bytes before are the verified ones too.

pub(crate) const LABEL: [u8; 8] = [0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C];
pub(crate) const RETURN_LABEL: [u8; 8] = [0x4C, 0x89, 0xD4, 0x0F, 0x1F, 0x44, 0x1B, 0x7E];

/// How many bytes [`settle`] needs on each side of the instruction pointer, where the code has them.
pub(crate) const REACH: u64 = 64;

#[derive(Clone, Copy)]
enum Instruction {
    Exactly(&'static [u8]),
    /// An opcode, and the size of the displacement after it.
    Branch(&'static [u8], usize),
    String,
}

use Instruction::{Branch, Exactly};

const LOAD_BASE: Instruction = Exactly(&[0x65, 0x4C, 0x8B, 0x1C, 0x25, 0, 0, 1, 0]);
const ADD_BASE_TO_RSP: Instruction = Exactly(&[0x65, 0x48, 0x03, 0x24, 0x25, 0, 0, 1, 0]);
const ADD_CODE_BASE: Instruction = Exactly(&[0x64, 0x4C, 0x03, 0x1C, 0x25, 0x30, 0, 0, 0]);
const REBASE_RSP: Instruction = Exactly(&[0x4A, 0x8D, 0x24, 0x1C]);
const CUT_RSI: Instruction = Exactly(&[0x89, 0xF6]);
const REBASE_RSI: Instruction = Exactly(&[0x4A, 0x8D, 0x34, 0x1E]);
const CUT_RDI: Instruction = Exactly(&[0x89, 0xFF]);
const REBASE_RDI: Instruction = Exactly(&[0x4A, 0x8D, 0x3C, 0x1F]);
const LOAD_TARGET: Instruction = Exactly(&[0x4D, 0x8B, 0x13]);
const COMPARE_LABEL: Instruction = Exactly(&[0x65, 0x4C, 0x3B, 0x14, 0x25, 0x08, 0, 1, 0]);
const COMPARE_RETURN_LABEL: Instruction = Exactly(&[0x65, 0x4C, 0x3B, 0x14, 0x25, 0x18, 0, 1, 0]);
const JNE_SHORT: Instruction = Branch(&[0x75], 1);
const JNE_NEAR: Instruction = Branch(&[0x0F, 0x85], 4);
const CALL_R11: Instruction = Exactly(&[0x41, 0xFF, 0xD3]);
const JUMP_R11: Instruction = Exactly(&[0x41, 0xFF, 0xE3]);
const LOAD_RETURN_ADDRESS: Instruction = Exactly(&[0x44, 0x8B, 0x1C, 0x24]);
const POP_TO_R10: Instruction = Exactly(&[0x4C, 0x8D, 0x54, 0x24, 0x08]);
const SWITCH_TO_SLOT: Instruction = Exactly(&[0x64, 0x48, 0x8B, 0x24, 0x25, 0x08, 0, 0, 0]);
const RETURN_LABEL_NO_OP: Instruction = Exactly(RETURN_LABEL.split_at(3).1);

const fn cfi_guard(jne: Instruction, transfer: Instruction) -> [Instruction; 5] {
    [ADD_CODE_BASE, LOAD_TARGET, COMPARE_LABEL, jne, transfer]
}

/// The return guard, as far as it runs on the SIP's own stack.
const fn return_guard(jne: Instruction) -> [Instruction; 7] {
    [LOAD_RETURN_ADDRESS, ADD_CODE_BASE, LOAD_TARGET, COMPARE_RETURN_LABEL, jne, POP_TO_R10, SWITCH_TO_SLOT]
}

#[derive(Clone, Copy)]
enum Remedy {
    /// What is left does nothing but rebase RSP, which the LibOS does anyway whenever it resumes a thread.
    Finish,
    Restart,
    RestartWithR11Cut,
}

const GUARDS: &[(&[Instruction], Remedy)] = &[
    (&[ADD_BASE_TO_RSP], Remedy::Finish),
    (&[RETURN_LABEL_NO_OP], Remedy::Finish),
    (&[LOAD_BASE, REBASE_RSP], Remedy::Finish),
    (&[LOAD_BASE, CUT_RSI, REBASE_RSI, CUT_RDI, REBASE_RDI, Instruction::String], Remedy::Restart),
    (&[LOAD_BASE, CUT_RSI, REBASE_RSI, Instruction::String], Remedy::Restart),
    (&[LOAD_BASE, CUT_RDI, REBASE_RDI, Instruction::String], Remedy::Restart),
    (&cfi_guard(JNE_SHORT, CALL_R11), Remedy::RestartWithR11Cut),
    (&cfi_guard(JNE_SHORT, JUMP_R11), Remedy::RestartWithR11Cut),
    (&cfi_guard(JNE_NEAR, CALL_R11), Remedy::RestartWithR11Cut),
    (&cfi_guard(JNE_NEAR, JUMP_R11), Remedy::RestartWithR11Cut),
    (&return_guard(JNE_SHORT), Remedy::Restart),
    (&return_guard(JNE_NEAR), Remedy::Restart),
];

impl Instruction {
    /// A string instruction ends its guard, which is restarted, so its own length is never needed.
    fn length(self) -> usize {
        match self {
            Exactly(bytes) => bytes.len(),
            Branch(opcode, displacement) => opcode.len() + displacement,
            Self::String => 0,
        }
    }

    fn starts(self, code: &[u8]) -> bool {
        match self {
            Exactly(bytes) | Branch(bytes, _) => code.first() == bytes.first() && code.starts_with(bytes),
            Self::String => {
                let opcode = code.iter().take(15).find(|byte| !matches!(byte, 0xF2 | 0xF3 | 0x66 | 0x48));
                matches!(opcode, Some(0xA4..=0xA7 | 0xAA..=0xAF))
            }
        }
    }
}

/// The end of `guard`, if it starts at `start`.
fn match_at(code: &[u8], start: usize, guard: &[Instruction]) -> Option<usize> {
    guard
        .iter()
        .try_fold(start, |at, instruction| instruction.starts(code.get(at..)?).then(|| at + instruction.length()))
}

/// Where a thread that stopped at the instruction `code[at..]` goes on, and whether R11 must be cut first.
pub(crate) fn settle(code: &[u8], at: usize) -> (usize, bool) {
    for &(guard, remedy) in GUARDS {
        let mut start = Some(at);
        for instruction in guard {
            let Some(candidate) = start else { break };
            if let Some(end) = match_at(code, candidate, guard) {
                return match remedy {
                    Remedy::Finish => (end, false),
                    Remedy::Restart => (candidate, false),
                    Remedy::RestartWithR11Cut => (candidate, true),
                };
            }
            start = candidate.checked_sub(instruction.length());
        }
    }
    (at, false)
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    const PADDING: usize = 40;

    /// The guard between no-ops, and the offset of each of its instructions.
    fn assemble(guard: &[Instruction], string: &[u8]) -> (Vec<u8>, Vec<usize>) {
        let mut code = alloc::vec![0x90; PADDING];
        let mut boundaries = Vec::new();
        for instruction in guard {
            boundaries.push(code.len());
            match *instruction {
                Exactly(bytes) => code.extend(bytes),
                // This displacement makes the near form end like the short one.
                Branch(opcode, size) => code.extend(opcode.iter().chain(&[0x75, 0x75, 0x75, 0][..size])),
                Instruction::String => code.extend(string),
            }
        }
        code.extend([0x90; PADDING]);
        (code, boundaries)
    }

    #[test]
    fn no_thread_goes_on_inside_a_guard() {
        for &(guard, remedy) in GUARDS {
            for string in [&[0xA4][..], &[0xF3, 0x48, 0xAB], &[0x66, 0xF2, 0xAF]] {
                let (code, boundaries) = assemble(guard, string);
                let end = code.len() - PADDING;
                let expected = match remedy {
                    Remedy::Finish => (end, false),
                    Remedy::Restart => (PADDING, false),
                    Remedy::RestartWithR11Cut => (PADDING, true),
                };
                for at in boundaries {
                    assert_eq!(settle(&code, at), expected, "at {at} of {code:02x?}");
                }
                assert_eq!(settle(&code, PADDING - 1), (PADDING - 1, false));
                assert_eq!(settle(&code, end), (end, false));
            }
        }
    }

    #[test]
    fn every_guard_lies_within_reach_of_each_of_its_instructions() {
        assert!(GUARDS.iter().all(|(guard, _)| assemble(guard, &[0; 15]).0.len() - 2 * PADDING <= REACH as usize));
    }

    #[test]
    fn a_guard_without_its_last_instruction_is_not_one() {
        for &(guard, _) in GUARDS {
            let (code, boundaries) = assemble(&guard[..guard.len() - 1], &[]);
            for at in boundaries {
                assert_eq!(settle(&code, at), (at, false), "at {at} of {code:02x?}");
            }
        }
    }
}

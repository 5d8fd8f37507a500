//! Finds labels and guards (see docs/internals/guards.md) in a program's code.

use std::collections::BTreeMap;

use iced_x86::{Decoder, DecoderOptions, Instruction};

pub const LABEL_SIZE: u64 = 8;
/// The rest of a label is the domain's id with MPX guards, but not in the file.
const LABEL: &[u8] = &[0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C];
const RETURN_LABEL: &[u8] = &[0x4C, 0x89, 0xD4, 0x0F, 0x1F, 0x44, 0x1B, 0x7E];

const LOAD_BASE: &[u8] = &[0x65, 0x4C, 0x8B, 0x1C, 0x25, 0, 0, 1, 0];
const ADD_BASE_TO_RSP: &[u8] = &[0x65, 0x48, 0x03, 0x24, 0x25, 0, 0, 1, 0];
const REBASE_RSP: &[u8] = &[0x4A, 0x8D, 0x24, 0x1C];
const REBASE_RSI: &[u8] = &[0x89, 0xF6, 0x4A, 0x8D, 0x34, 0x1E];
const REBASE_RDI: &[u8] = &[0x89, 0xFF, 0x4A, 0x8D, 0x3C, 0x1F];
/// Makes R11 absolute, and loads what it points at.
const LOAD_TARGET: &[u8] = &[0x64, 0x4C, 0x03, 0x1C, 0x25, 0x30, 0, 0, 0, 0x4D, 0x8B, 0x13];
const COMPARE_LABEL: &[u8] = &[0x65, 0x4C, 0x3B, 0x14, 0x25, 0x08, 0, 1, 0];
const COMPARE_RETURN_LABEL: &[u8] = &[0x65, 0x4C, 0x3B, 0x14, 0x25, 0x18, 0, 1, 0];
const LOAD_RETURN_ADDRESS: &[u8] = &[0x44, 0x8B, 0x1C, 0x24];
/// No other guard is longer.
const RETURN_GUARD_SIZE: u64 = 46;

const CALL: u8 = 0xE8;
const CALL_R11: &[u8] = &[0x41, 0xFF, 0xD3];
const POP_R11: &[u8] = &[0x41, 0x5B];
/// The checks of an MPX CFI guard, and the load between them.
const MPX_CFI_GUARD: &[u8] = &[
    0xF3, 0x41, 0x0F, 0x1A, 0xD3, 0xF2, 0x41, 0x0F, 0x1A, 0xD3, 0x4D, 0x8B, 0x13, 0xF3, 0x41, 0x0F, 0x1A, 0xCA, 0xF2,
    0x41, 0x0F, 0x1A, 0xCA,
];
const JUMP_TO_GATE: &[u8] = &[0x65, 0xFF, 0x24, 0x25, 0x10, 0, 1, 0];
const TOUCH: &[u8] = &[0x84, 0x04, 0x24];
const TRAP: &[u8] = &[0x45, 0x0F, 0xB9, 0xDB];
const UD2: &[u8] = &[0x0F, 0x0B];
/// `movq $15,%rax`, the number of `rt_sigreturn`.
const LOAD_SIGRETURN: &[u8] = &[0x48, 0xC7, 0xC0, 0x0F, 0, 0, 0];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transfer {
    Call,
    Jump,
    Return,
}

/// A window's CFI guard, from its addition of the base on.
pub struct CfiGuard {
    pub transfer: Transfer,
    pub trap: u64,
    end: u64,
}

/// The code of each object, by its address.
#[derive(Default)]
pub struct Code(BTreeMap<u64, Vec<u8>>);

impl Code {
    pub fn new(parts: BTreeMap<u64, Vec<u8>>) -> Self {
        Self(parts)
    }

    /// The last one that starts at or before `at`.
    fn part_at(&self, at: u64) -> (u64, &[u8]) {
        self.0.range(..=at).next_back().map_or((at, &[]), |(&start, bytes)| (start, bytes))
    }

    /// Empty outside the code.
    pub fn bytes_from(&self, at: u64) -> &[u8] {
        let (start, bytes) = self.part_at(at);
        bytes.get((at - start) as usize..).unwrap_or_default()
    }

    /// The end of `parts`, if they follow each other from `at` on.
    fn after(&self, at: u64, parts: &[&[u8]]) -> Option<u64> {
        parts.iter().try_fold(at, |at, part| self.bytes_from(at).starts_with(part).then(|| at + part.len() as u64))
    }

    fn has(&self, at: u64, bytes: &[u8]) -> bool {
        self.bytes_from(at).starts_with(bytes)
    }

    pub fn decode(&self, at: u64) -> Instruction {
        Decoder::with_ip(64, self.bytes_from(at), at, DecoderOptions::NONE).decode()
    }

    /// Of either kind.
    pub fn is_label(&self, at: u64) -> bool {
        self.has(at, LABEL) || self.has(at, RETURN_LABEL)
    }

    pub fn past_labels(&self, mut at: u64) -> u64 {
        while self.is_label(at) {
            at += LABEL_SIZE;
        }
        at
    }

    pub fn is_trap(&self, at: u64) -> bool {
        self.has(at, TRAP)
    }

    /// Whether the instruction is `ud2` or the guards' trap.
    pub fn is_undefined(&self, at: u64) -> bool {
        self.has(at, UD2) || self.is_trap(at)
    }

    pub fn is_jump_to_gate(&self, at: u64) -> bool {
        self.has(at, JUMP_TO_GATE)
    }

    pub fn is_signal_restorer(&self, at: u64) -> bool {
        self.is_label(at) && self.has(self.past_labels(at), LOAD_SIGRETURN)
    }

    /// The assembler puts a touch before the unwinding rule for the adjustment that needs it.
    pub fn past_touch(&self, at: u64) -> u64 {
        self.after(at, &[TOUCH]).unwrap_or(at)
    }

    /// A call that never returns is followed by `ud2` instead of a label.
    pub fn is_return_site(&self, at: u64) -> bool {
        let follows_call = self.callee_before(at).is_some() || self.has(at.wrapping_sub(3), CALL_R11);
        follows_call && (self.is_label(at) || self.has(at, UD2))
    }

    /// The target of the direct call that ends at `at`.
    pub fn callee_before(&self, at: u64) -> Option<u64> {
        let [CALL, displacement @ ..] = *self.bytes_from(at.wrapping_sub(5)).first_chunk::<5>()? else { return None };
        Some(at.wrapping_add_signed(i32::from_le_bytes(displacement).into()))
    }

    pub fn is_return_guard(&self, at: u64) -> bool {
        self.after(at, &[LOAD_RETURN_ADDRESS, LOAD_TARGET, COMPARE_RETURN_LABEL]).is_some()
    }

    pub fn is_return_guards_trap(&self, at: u64) -> bool {
        self.is_return_guard(at.wrapping_sub(RETURN_GUARD_SIZE))
    }

    pub fn cfi_guard(&self, at: u64) -> Option<CfiGuard> {
        let branch = self.decode(self.after(at, &[LOAD_TARGET, COMPARE_LABEL])?);
        let transfer = if self.has(branch.next_ip(), CALL_R11) { Transfer::Call } else { Transfer::Jump };
        Some(CfiGuard { transfer, trap: branch.near_branch_target(), end: branch.next_ip() + CALL_R11.len() as u64 })
    }

    /// Where the CFI guards are that give up by jumping to `trap`.
    pub fn guards_leading_to(&self, trap: u64) -> impl Iterator<Item = u64> {
        let (start, bytes) = self.part_at(trap);
        let starts = (start..).zip(bytes).filter(|&(_, &byte)| byte == LOAD_TARGET[0]).map(|(at, _)| at);
        starts.filter(move |&at| self.cfi_guard(at).is_some_and(|guard| guard.trap == trap))
    }

    /// What the MPX CFI guard around `at` guards.
    pub fn mpx_transfer(&self, at: u64) -> Option<Transfer> {
        let size = MPX_CFI_GUARD.len() as u64;
        let start = (at.saturating_sub(size - 1)..=at).find(|&start| self.has(start, MPX_CFI_GUARD))?;
        Some(if self.has(start + size, CALL_R11) {
            Transfer::Call
        } else if self.has(start - POP_R11.len() as u64, POP_R11) {
            Transfer::Return
        } else {
            Transfer::Jump
        })
    }

    /// The end of the stack guard or the string guard that starts at `at`.
    pub fn straight_guard_end(&self, at: u64) -> Option<u64> {
        let stack_guard = self.after(at, &[ADD_BASE_TO_RSP]).or_else(|| self.after(at, &[LOAD_BASE, REBASE_RSP]));
        stack_guard.or_else(|| {
            let forms: [&[&[u8]]; 3] =
                [&[LOAD_BASE, REBASE_RSI, REBASE_RDI], &[LOAD_BASE, REBASE_RSI], &[LOAD_BASE, REBASE_RDI]];
            Some(self.decode(forms.into_iter().find_map(|form| self.after(at, form))?).next_ip())
        })
    }

    /// Whether the byte is part of a label or a window guard, which the guards and the LibOS know by their bytes.
    pub fn is_protected(&self, at: u64) -> bool {
        (at.saturating_sub(RETURN_GUARD_SIZE)..=at).filter_map(|start| self.protected_end(start)).any(|end| at < end)
    }

    fn protected_end(&self, start: u64) -> Option<u64> {
        if self.is_label(start) {
            Some(start + LABEL_SIZE)
        } else if self.is_return_guard(start) {
            Some(start + RETURN_GUARD_SIZE)
        } else {
            self.straight_guard_end(start).or_else(|| Some(self.cfi_guard(start)?.end))
        }
    }
}

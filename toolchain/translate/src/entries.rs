//! Finds the *entries*: the instructions at which an indirect jump or call may arrive.
//!
//! A wrong guess costs a few bytes, and a missing entry ends the program. So the rules are generous.

use std::ops::Range;

use anyhow::{Context, Result};
use iced_x86::{Instruction, Mnemonic, OpKind};

use crate::decode::{self, Flow, Reader};
use crate::input::{Input, Text};
use crate::unwind;

/// The sweep has found an instruction here.
const BOUNDARY: u8 = 1;
pub const ENTRY: u8 = 2;
/// Something holds its address, so it is likely to be used as an entry.
pub const TAKEN: u8 = 4;
pub const FUNCTION: u8 = 8;
/// A direct branch leads here, or passes just before.
const LEADER: u8 = 16;
/// A `lea` gives its address.
pub const NAMED: u8 = 32;

/// How many of the labels that a function names are tried as the base of its tables.
const MAX_BASES: usize = 4;
const MAX_TABLE_LENGTH: usize = 1 << 16;

pub struct Entries {
    start: u32,
    /// For each byte of the text.
    marks: Vec<u8>,
    /// In order.
    functions: Vec<u32>,
    /// Each entry that is in a table, after an address in the function that uses the table.
    pub cases: Vec<(u32, u32)>,
}

impl Entries {
    pub fn has(&self, address: u32, mark: u8) -> bool {
        self.marks.get(address.wrapping_sub(self.start) as usize).is_some_and(|marks| marks & mark != 0)
    }

    pub fn all(&self) -> impl Iterator<Item = u32> {
        (self.start..).zip(&self.marks).filter(|(_, marks)| *marks & ENTRY != 0).map(|(address, _)| address)
    }

    /// From the start of the function that has `address` to that of the next.
    pub fn function_of(&self, address: u32) -> Range<u32> {
        let next = self.functions.partition_point(|&start| start <= address);
        let start = next.checked_sub(1).map_or(self.start, |index| self.functions[index]);
        start..self.functions.get(next).copied().unwrap_or(self.start + self.marks.len() as u32)
    }

    fn mark(&mut self, address: u32, mark: u8) {
        if let Some(marks) = self.marks.get_mut(address.wrapping_sub(self.start) as usize) {
            *marks |= mark;
        }
    }

    fn boundary(&self, address: u64) -> Option<u32> {
        u32::try_from(address).ok().filter(|&address| self.has(address, BOUNDARY))
    }
}

/// What a sweep has seen.
#[derive(Default)]
struct Sweep {
    /// The address of each `lea` that is relative to `%rip`, and its result.
    named: Vec<(u32, u64)>,
    constants: Vec<u32>,
    called: Vec<u32>,
    /// The jumps through a register, or through a table.
    computed_jumps: Vec<u32>,
}

pub fn find(input: &Input, extra: &[u64]) -> Result<Entries> {
    let text = &input.text;
    let mut found =
        Entries { start: text.start, marks: vec![0; text.bytes.len()], functions: Vec::new(), cases: Vec::new() };
    let unwinding = unwind::read(input);
    let described = unwinding.functions.iter().map(|function| function.start);
    let sections = text.ranges.iter().map(|range| range.start.into());
    for address in described.chain(sections).chain(input.functions.iter().copied()).chain([input.entry.into()]) {
        text.find(address).inspect(|&address| found.mark(address, ENTRY | FUNCTION));
    }
    for &address in extra {
        found.mark(text.find(address).with_context(|| format!("the entry {address:#x} is not in its code"))?, ENTRY);
    }
    for address in unwinding.landing_pads.iter().filter_map(|&pad| text.find(pad)) {
        found.mark(address, ENTRY);
    }

    let sweep = sweep(text, !input.is_movable, &mut found);
    let is_described = |address: u32| {
        let next = unwinding.functions.partition_point(|function| function.start <= address.into());
        unwinding.functions[..next].last().is_some_and(|function| function.contains(&address.into()))
    };
    for &address in &sweep.called {
        found.mark(address, if is_described(address) { ENTRY } else { ENTRY | FUNCTION });
    }
    found.functions = found.all().filter(|&address| found.has(address, FUNCTION)).collect();

    for address in sweep.named.iter().filter_map(|&(_, named)| text.find(named)) {
        found.mark(address, ENTRY | TAKEN | NAMED);
    }
    for &address in &sweep.constants {
        found.boundary(address.into()).inspect(|&address| found.mark(address, ENTRY | TAKEN));
    }
    scan_words(input, &mut found);
    scan_computed_jumps(input, &sweep, &mut found);
    Ok(found)
}

/// Decodes each range from its start, and afresh at each entry that is known by then.
fn sweep(text: &Text, has_absolute_addresses: bool, found: &mut Entries) -> Sweep {
    let (mut sweep, mut reader) = (Sweep::default(), Reader::new(text));
    for range in &text.ranges {
        let (mut address, mut previous, mut is_after_gap) = (range.start, Mnemonic::INVALID, false);
        while address < range.end {
            let instruction = reader.at(address);
            let next = instruction.next_ip32();
            if let Some(known) = (address + 1..next).find(|&inside| found.has(inside, ENTRY)) {
                address = known;
                continue;
            }
            let (flow, is_padding) = (decode::flow(&instruction), decode::is_padding(&instruction));
            // Go pads with `int3`, and may start a function with a no-op.
            let ends_padding = !is_padding || (previous == Mnemonic::Int3 && instruction.mnemonic() != previous);
            found.mark(address, if is_after_gap && ends_padding { BOUNDARY | ENTRY } else { BOUNDARY });
            is_after_gap = is_padding || !(flow.continues() || flow == Flow::Unavailable);

            match (flow, text.find(instruction.near_branch_target()).filter(|_| flow.has_target())) {
                (Flow::Call, Some(target)) => sweep.called.push(target),
                (_, Some(target)) => [target, next].into_iter().for_each(|leader| found.mark(leader, LEADER)),
                (Flow::IndirectJump, _) if !instruction.is_ip_rel_memory_operand() => {
                    sweep.computed_jumps.push(address)
                }
                (Flow::Next, _) => sweep.note_addresses(&instruction, has_absolute_addresses, text),
                _ => {}
            }
            (address, previous) = (next, instruction.mnemonic());
        }
    }
    sweep
}

impl Sweep {
    fn note_addresses(&mut self, instruction: &Instruction, has_absolute_addresses: bool, text: &Text) {
        let is_lea = instruction.mnemonic() == Mnemonic::Lea;
        if is_lea && instruction.is_ip_rel_memory_operand() {
            self.named.push((instruction.ip32(), instruction.ip_rel_memory_address()));
        } else if has_absolute_addresses {
            let constant = |index| match instruction.op_kind(index) {
                OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                    Some(instruction.immediate(index))
                }
                OpKind::Memory if is_lea => Some(instruction.memory_displacement64()),
                _ => None,
            };
            self.constants.extend((0..instruction.op_count()).filter_map(|index| text.find(constant(index)?)));
        }
    }
}

/// Takes each aligned word for a pointer. That covers the addends of relocations, and the values of symbols.
fn scan_words(input: &Input, found: &mut Entries) {
    for segment in &input.segments {
        let skipped = segment.addresses.start.wrapping_neg() as usize % 8;
        let mut previous = None;
        for word in segment.bytes.get(skipped..).unwrap_or_default().as_chunks().0 {
            let target = found.boundary(u64::from_le_bytes(*word));
            if let Some(target) = target {
                found.mark(target, ENTRY | TAKEN);
                found.cases.extend(previous.into_iter().flat_map(|previous| [(previous, previous), (target, target)]));
            }
            previous = target;
        }
    }
}

/// In a function with a computed jump, each block is an entry, and each address that it names may be a table of
/// distances: from the table itself, or from a label that the function also names.
fn scan_computed_jumps(input: &Input, sweep: &Sweep, found: &mut Entries) {
    let mut all_named: Vec<_> = sweep.named.iter().map(|&(_, named)| named).collect();
    all_named.sort_unstable();
    let mut functions: Vec<_> = sweep.computed_jumps.iter().map(|&jump| found.function_of(jump)).collect();
    functions.dedup();
    // Functions could all name one long table.
    let mut budget = 4 * input.text.bytes.len() + MAX_TABLE_LENGTH;
    for function in functions {
        for address in function.clone() {
            if found.has(address, LEADER) && found.has(address, BOUNDARY) {
                found.mark(address, ENTRY);
            }
        }
        let first = sweep.named.partition_point(|&(at, _)| at < function.start);
        let named = sweep.named[first..].iter().take_while(|&&(at, _)| at < function.end);
        let mut named: Vec<_> = named.map(|&(_, named)| named).collect();
        named.sort_unstable();
        named.dedup();
        let is_label = |address: &&u64| found.boundary(**address).is_some_and(|it| function.contains(&it));
        let labels: Vec<_> = named.iter().filter(is_label).take(MAX_BASES).copied().collect();
        for &table in &named {
            let next = all_named.get(all_named.partition_point(|&named| named <= table));
            let own_length = next.map_or(usize::MAX, |next| (next - table) as usize / 4);
            let distances = input.bytes_at(table).as_chunks().0;
            for &base in labels.iter().chain([&table]) {
                for (index, distance) in distances.iter().take(MAX_TABLE_LENGTH.min(budget)).enumerate() {
                    let target = base.wrapping_add_signed(i32::from_le_bytes(*distance).into());
                    let Some(target) = found.boundary(target) else { break };
                    budget -= 1;
                    found.mark(target, ENTRY);
                    if index < own_length {
                        found.mark(target, TAKEN);
                        found.cases.push((function.start, target));
                    }
                }
            }
        }
    }
}

//! String instructions that have touched shared memory. They take addresses in two registers, so no stub can redirect
//! them, and the LibOS does their work with its checked copies.

use occlum_abi::sgx::Rights;
use occlum_platform::sharing::StringInstruction;
use occlum_platform::{Context, Inaccessible, Trap};

use super::AddressSpace;
use crate::mm::mappings::Fault;

const MOVS: u8 = 0xA4;
const CMPS: u8 = 0xA6;
const STOS: u8 = 0xAA;
const LODS: u8 = 0xAC;
const SCAS: u8 = 0xAE;
const WHILE_EQUAL: u8 = 0xF3;

const ZERO_FLAG: u64 = 1 << 6;
const DIRECTION_FLAG: u64 = 1 << 10;
const ARITHMETIC_FLAGS: u64 = 0x8D5;

/// The most bytes that are moved or stored before the thread can be given a signal.
const BLOCK: u64 = 64 << 10;
/// The same in elements, where each takes a copy of its own.
const ELEMENTS: usize = 256;

/// With the rights that the access needed.
type Result<T> = core::result::Result<T, (Fault, Rights)>;

impl AddressSpace {
    /// Does some of the instruction's work. The thread comes back for the rest.
    pub fn run_string(&self, context: &mut Context, instruction: &StringInstruction) -> Result<Trap> {
        let StringInstruction { opcode, size, repeat, end } = *instruction;
        for _ in 0..ELEMENTS {
            let left = if repeat == 0 { 1 } else { context.registers.rcx };
            if left == 0 {
                context.resume_point = end;
                break;
            }
            // A block that fails is done element by element, so that the fault comes where it would.
            let count = match self.run_block(context, instruction, left) {
                Some(count) => count,
                None => self.run_element(context, instruction).and(Ok(1))?,
            };
            let distance = count * u64::from(size);
            let distance = if context.flags & DIRECTION_FLAG == 0 { distance } else { distance.wrapping_neg() };
            let advance = |register: &mut u64| *register = self.domain.pointer(register.wrapping_add(distance));
            if matches!(opcode, MOVS | CMPS | LODS) {
                advance(&mut context.registers.rsi);
            }
            if opcode != LODS {
                advance(&mut context.registers.rdi);
            }
            if repeat != 0 {
                context.registers.rcx -= count;
            }
            let has_found =
                matches!(opcode, CMPS | SCAS) && (context.flags & ZERO_FLAG == 0) == (repeat == WHILE_EQUAL);
            if count == left || has_found {
                context.resume_point = end;
                break;
            }
            if count > 1 {
                break;
            }
        }
        Ok(Trap::Interrupted)
    }

    /// Moves or stores up to `left` elements at one go, and returns how many.
    fn run_block(&self, context: &Context, instruction: &StringInstruction, left: u64) -> Option<u64> {
        let (size, registers) = (u64::from(instruction.size), &context.registers);
        let [from, to] = [registers.rsi, registers.rdi].map(|register| self.domain.pointer(register));
        let is_one_byte = registers.rax.to_le_bytes()[..size as usize].iter().all(|&byte| byte == registers.rax as u8);
        let most = match instruction.opcode {
            MOVS => from.abs_diff(to).min(BLOCK),
            STOS if is_one_byte => BLOCK,
            _ => return None,
        };
        let count = Some(left.min(most / size)).filter(|&count| count > 1)?;
        let (length, is_backwards) = (count * size, context.flags & DIRECTION_FLAG != 0);
        let [from, to] = [from, to].map(|first| if is_backwards { (first + size).wrapping_sub(length) } else { first });
        let target = to..to.checked_add(length)?;
        loop {
            let mappings = self.mappings.lock();
            let result = match instruction.opcode {
                MOVS => mappings.window().copy_within(from, to, length as usize),
                _ => mappings.window().fill(target.clone(), registers.rax as u8),
            };
            drop(mappings);
            let Err(Inaccessible(address)) = result else { return Some(count) };
            self.resolve(address, if target.contains(&address) { Rights::WRITE } else { Rights::READ }).ok()?;
        }
    }

    fn run_element(&self, context: &mut Context, instruction: &StringInstruction) -> Result<()> {
        let (size, registers) = (usize::from(instruction.size), &mut context.registers);
        let load = |pointer: u64| {
            let mut bytes = [0; 8];
            let read = self.read(self.domain.pointer(pointer), &mut bytes[..size]);
            read.map(|()| u64::from_le_bytes(bytes)).map_err(|fault| (fault, Rights::READ))
        };
        let mask = u64::MAX >> (64 - 8 * size);
        let value = if matches!(instruction.opcode, STOS | SCAS) { registers.rax & mask } else { load(registers.rsi)? };
        match instruction.opcode {
            MOVS | STOS => {
                let written = self.write(self.domain.pointer(registers.rdi), &value.to_le_bytes()[..size]);
                written.map_err(|fault| (fault, Rights::WRITE))?;
            }
            // A load of 32 bits clears the upper half.
            LODS => registers.rax = if size >= 4 { value } else { registers.rax & !mask | value },
            _ => {
                context.flags =
                    context.flags & !ARITHMETIC_FLAGS | flags_of_comparison(value, load(registers.rdi)?, mask)
            }
        }
        Ok(())
    }
}

fn flags_of_comparison(a: u64, b: u64, mask: u64) -> u64 {
    let (difference, sign) = (a.wrapping_sub(b) & mask, mask ^ mask >> 1);
    let flags = [
        (0, a < b),
        (2, (difference as u8).count_ones().is_multiple_of(2)),
        (4, (a ^ b ^ difference) & 0x10 != 0),
        (6, difference == 0),
        (7, difference & sign != 0),
        (11, (a ^ b) & (a ^ difference) & sign != 0),
    ];
    flags.into_iter().map(|(bit, is_set)| u64::from(is_set) << bit).sum()
}

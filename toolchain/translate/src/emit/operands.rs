//! Making and changing operands.

use iced_x86::{Instruction, MemoryOperand, Mnemonic, OpKind, Register};

use crate::abi::STACK_REACH;

/// The most bytes that one instruction accesses, which `fnsave` does.
const LARGEST_ACCESS: i64 = 108;

/// The part of a general register that has `size` bytes. Any other register stays as it is.
pub fn resized(register: Register, size: usize) -> Register {
    if !register.is_gpr() {
        return register;
    }
    let number = register.full_register().number() as u32;
    match size {
        1 if number < 4 => Register::AL + number,
        1 => Register::SPL + (number - 4),
        2 => Register::AX + number,
        4 => Register::EAX + number,
        _ => Register::RAX + number,
    }
}

pub fn low(register: Register) -> Register {
    resized(register, 4)
}

/// The registers that are operands themselves.
pub fn registers(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let is_register = |&index: &u32| instruction.op_kind(index) == OpKind::Register;
    (0..instruction.op_count()).filter(is_register).map(|index| instruction.op_register(index))
}

pub fn has_address(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

pub fn address_of(instruction: &Instruction) -> MemoryOperand {
    MemoryOperand::new(
        instruction.memory_base(),
        instruction.memory_index(),
        instruction.memory_index_scale(),
        instruction.memory_displacement64() as i64,
        instruction.memory_displ_size(),
        false,
        instruction.segment_prefix(),
    )
}

pub fn with_address(mut instruction: Instruction, address: MemoryOperand) -> Instruction {
    instruction.set_memory_base(address.base);
    instruction.set_memory_index(address.index);
    instruction.set_memory_index_scale(address.scale);
    instruction.set_memory_displacement64(address.displacement as u64);
    instruction.set_memory_displ_size(address.displ_size);
    instruction.set_segment_prefix(address.segment_prefix);
    instruction
}

/// `displacement(base)`, with a base of 64 bits.
pub fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, displacement, displacement_size(displacement, 8))
}

fn displacement_size(displacement: i64, long: u32) -> u32 {
    match displacement {
        0 => 0,
        -128..=127 => 1,
        _ => long,
    }
}

/// A word of the thread's block.
pub fn thread_word(offset: u32) -> MemoryOperand {
    MemoryOperand::new(Register::None, Register::None, 1, offset.into(), 8, false, Register::FS)
}

/// A word of the runtime page, as the guards name it.
pub fn runtime_word(offset: u32) -> MemoryOperand {
    MemoryOperand { segment_prefix: Register::GS, ..thread_word(offset) }
}

pub fn is_near_stack_pointer(address: &MemoryOperand) -> bool {
    (address.base, address.index, address.segment_prefix) == (Register::RSP, Register::None, Register::None)
        && (-STACK_REACH..=STACK_REACH - LARGEST_ACCESS).contains(&address.displacement)
}

/// The same address in a form that cannot leave the window.
pub fn confined(address: MemoryOperand) -> MemoryOperand {
    if is_near_stack_pointer(&address) {
        return at(Register::RSP, address.displacement);
    }
    let displacement = address.displacement as i32;
    let (base, displ_size) = match address.base {
        Register::RIP | Register::EIP => (Register::EIP, 4),
        Register::None => (Register::None, 4),
        base => (low(base), displacement_size(displacement.into(), 4)),
    };
    MemoryOperand::new(base, low(address.index), address.scale, displacement.into(), displ_size, false, Register::GS)
}

/// Drops the prefixes that are only hints or padding, which the verifier refuses.
pub fn without_idle_prefixes(mut instruction: Instruction) -> Instruction {
    if !instruction.is_string_instruction() {
        instruction.set_has_rep_prefix(false);
        instruction.set_has_repne_prefix(false);
    }
    let accesses = has_address(&instruction) && instruction.mnemonic() != Mnemonic::Lea;
    if instruction.segment_prefix() != Register::FS || !accesses {
        instruction.set_segment_prefix(Register::None);
    }
    instruction
}

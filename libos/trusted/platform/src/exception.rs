//! From the CPU's record of why a SIP stopped to the exception, if any, that is the SIP's own.
//!
//! The host cannot forge the record, but it can make any page fault, and paging does so in good faith. The kernel
//! judges a fault on a SIP's own memory by its mappings. Those on the two other pages that a SIP may touch end here.

use occlum_abi::PAGE;
use occlum_abi::layout::{BOUNCE, TABLES_SIZE, WINDOW_SIZE};
use occlum_abi::sgx::{ssa, vector};

use crate::code::{CodeSpace, INT3};
use crate::cpu::{self, load};
use crate::domain::{Domain, RUNTIME_PAGE, cut};
use crate::sharing::table;

/// Bits of a page fault's error code.
const WRITE: u32 = 1 << 1;
const FETCH: u32 = 1 << 4;

/// What a page fault was in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Window,
    Code,
    /// A stub has found no page of the window's tables. The address is the distance from their start.
    Tables,
    /// A stub has led the access out of the window. The address is the SIP's pointer all the same.
    Shared,
}

/// The CPU's record of an exception. The host can cause a page fault at will, so that is only a reason to look.
#[derive(Clone, Copy, Debug)]
pub struct Exception {
    pub vector: u8,
    pub error_code: u32,
    /// For a page fault or a bound check, the SIP's pointer to what it tried to reach. An overrun into the unmapped end
    /// of a neighbour's window wraps around.
    pub address: u64,
    pub memory: Memory,
    /// The SIP's pointer to the instruction; for a breakpoint, to the next one.
    pub instruction: u64,
    /// The offset of the instruction, and the identity of its code, out of the kernel's reach.
    pub(crate) origin: (u64, u64),
}

/// The exception that has just stopped this virtual CPU's SIP, which has window guards.
///
/// Only guards read a code space, to see whether they may jump there. So any fault in one counts as a fetch.
pub(crate) fn recorded(domain: &Domain, space: &CodeSpace) -> Option<Exception> {
    let (address, mut error_code, at) = (load!(fault_address), load!(fault_code) as u32, cut(load!(sip_rip)));
    let (vector, instruction) = vector_and_place(at, || space.has(at, &[INT3]))?;
    let in_tables = address.wrapping_sub(table::address_for(domain.base()));
    let (memory, address) = match address {
        _ if vector != vector::PAGE_FAULT => (Memory::Window, cut(address)),
        _ if is_always_allowed(domain, address, error_code) => return None,
        _ if address.wrapping_sub(space.base()) < WINDOW_SIZE + PAGE => (Memory::Code, cut(address)),
        _ if in_tables < TABLES_SIZE => (Memory::Tables, in_tables),
        _ if address >= cpu::enclave_base() + BOUNCE => (Memory::Shared, cut(address)),
        _ => (Memory::Window, cut(address)),
    };
    if memory == Memory::Code {
        error_code |= FETCH;
    }
    Some(Exception { vector, error_code, address, memory, instruction, origin: (at, space.identity()) })
}

/// The vector that the CPU has recorded for the instruction `at`, and where the thread goes on. Both are as they would
/// be outside an enclave: in one, `int3` is a fault and not a trap, and is #UD unless a debugger has opted in.
pub(crate) fn vector_and_place(at: u64, is_int3: impl Fn() -> bool) -> Option<(u8, u64)> {
    let info = load!(cause) as u32;
    match info as u8 {
        _ if info & ssa::EXITINFO_VALID == 0 => None,
        vector::INVALID_OPCODE | vector::BREAKPOINT if is_int3() => Some((vector::BREAKPOINT, at + 1)),
        // A SIP cannot set AC, so this is a split lock. Unless Linux is set to forbid those, it deals with the
        // exception and reports nothing, and the handler has only been entered for a tick.
        vector::ALIGNMENT if load!(claimed_fault) as u8 != vector::ALIGNMENT => None,
        vector => Some((vector, at)),
    }
}

/// Whether the access is to this virtual CPU's block, or a load from the runtime page. Guards make both.
fn is_always_allowed(domain: &Domain, address: u64, error_code: u32) -> bool {
    let page = address / PAGE;
    page == load!(return_slot_address) / PAGE
        || (page == (domain.base() + RUNTIME_PAGE) / PAGE && error_code & (WRITE | FETCH) == 0)
}

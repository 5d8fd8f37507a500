//! What translated code has agreed with the LibOS (docs/internals/abi.md) and with the runtime (runtime/layout.h).

pub const PAGE: u32 = 4096;
pub const MAX_CODE_SIZE: usize = 128 << 20;
pub const MAX_FILE_SIZE: usize = 1 << 30;
pub const FIXED_START: u32 = 0x2_0000;
pub const FIXED_END: u32 = 0x6000_0000;
pub const MOVABLE_END: u32 = 0x4000_0000;
/// How far `%rsp` may move without a guard, and how far from it an access may be.
pub const STACK_REACH: i64 = 32 << 10;
/// The length below which an access has no room for the LibOS's jump.
pub const MIN_ACCESS_LENGTH: usize = 5;

pub const LABEL: &[u8] = &[0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C];
pub const RETURN_LABEL: &[u8] = &[0x4C, 0x89, 0xD4, 0x0F, 0x1F, 0x44, 0x1B, 0x7E];

// The runtime page.
pub const WINDOW_BASE: u32 = 0x1_0000;
pub const LABEL_VALUE: u32 = 0x1_0008;
pub const GATE: u32 = 0x1_0010;
pub const RETURN_LABEL_VALUE: u32 = 0x1_0018;

// The thread's block.
pub const THREAD_POINTER: u32 = 0;
pub const RETURN_SLOT: u32 = 8;
/// Where the guest's `%r10` and `%r11` are while a guard uses the registers.
pub const HOMES: [u32; 2] = [16, 24];
/// Holds a register that an expansion borrows, or the argument for the runtime.
pub const SCRATCH_WORD: u32 = 32;
/// Holds the flags during a transfer. Within an expansion it is a second scratch word.
pub const FLAGS_WORD: u32 = 40;
pub const CODE_BASE: u32 = 48;

// The gate's numbers for instructions.
pub const CPUID: u32 = 0x4000;
pub const RDTSC: u32 = 0x4001;
pub const RDTSCP: u32 = 0x4002;

/// A table of words, each with a guest's address in its low half and the translated one in its high half.
#[derive(Clone, Copy)]
pub struct Cache {
    pub address: u32,
    pub index_bits: u32,
}

// The runtime's area, which is at the same place in every window.
pub const JUMP_CACHE: Cache = Cache { address: 0xEFEA_0000, index_bits: 13 };
pub const RETURN_CACHE: Cache = Cache { address: 0xEFEB_0000, index_bits: 14 };
/// An address's index in a cache is the top bits of its product with this.
pub const HASH_FACTOR: u32 = 0x9E37_79B1;
pub const JUMP_MISS: u32 = 0xEFED_0000;
pub const RETURN_MISS: u32 = 0xEFED_0004;
pub const SYSTEM_CALL: u32 = 0xEFED_0008;
/// The system calls that go through the runtime: from `mmap` to `rt_sigreturn`.
pub const RUNTIME_CALLS: std::ops::RangeInclusive<u32> = 9..=15;
/// The runtime finds an object by the bits of an address above these, so objects lie at least this far apart.
pub const GRANULE: u32 = 1 << 16;

//! Where things lie in the enclave, as offsets from its base. Whatever is not listed is never mapped.

use crate::PAGE;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The size of an enclave that has dynamic pages. An enclave's base is a multiple of its size.
pub const ENCLAVE_SIZE: u64 = 1 << 45;

/// The enclave image lies at offset 0 and ends below the configuration.
pub const CONFIG: u64 = 16 * MIB;
pub const CONFIG_SIZE: u64 = 64 << 10;

pub const MAX_CPUS: u32 = 64;
pub const CPUS: u64 = 32 * MIB;
pub const CPU_SIZE: u64 = 256 << 10;

/// The pages of one virtual CPU, as offsets from [`cpu()`].
pub mod per_cpu {
    use super::PAGE;

    pub const TCS: u64 = 0;
    /// One frame for an interrupted thread and one for its interrupted handler, which cannot be entered again.
    pub const SSA: u64 = PAGE;
    pub const SSA_FRAMES: u32 = 2;
    /// The block at which FS points.
    pub const BLOCK: u64 = 3 * PAGE;
    /// The scheduler's stack.
    pub const STACK: core::ops::Range<u64> = 16 * PAGE..32 * PAGE;
}

pub const fn cpu(index: u32) -> u64 {
    CPUS + index as u64 * CPU_SIZE
}

/// The LibOS's heap. Its first part is added before the enclave starts, and the rest on demand. An enclave without
/// dynamic pages has its [pool](crate::pool) from here on, and nothing of what follows.
pub const HEAP: u64 = 64 * MIB;
pub const HEAP_INITIAL_SIZE: u64 = 4 * MIB;
pub const HEAP_END: u64 = STACKS;

/// Threads' kernel stacks. Each is the upper half of its stride.
pub const STACKS: u64 = 240 * GIB;
pub const STACK_STRIDE: u64 = 128 << 10;
pub const MAX_THREADS: u32 = 16384;

/// The windows. The space on both sides of them stays unmapped.
pub const WINDOWS: u64 = 256 * GIB;
pub const WINDOW_SIZE: u64 = 4 * GIB;
pub const WINDOWS_END: u64 = CODE_SPACES - WINDOW_SIZE;

/// The code spaces, each as large as a window. There is one more of them than of windows.
pub const CODE_SPACES: u64 = 1 << 44;
pub const CODE_SPACES_END: u64 = ENCLAVE_SIZE - 256 * GIB;

/// For each window, the tables that lead from its offsets to shared memory.
pub const TABLES: u64 = CODE_SPACES_END + GIB;
pub const TABLES_SIZE: u64 = 32 * MIB;
/// For each virtual CPU, the pages on which it runs an access that has to be put together from two places.
pub const BOUNCE: u64 = ARENA - GIB / 2;
pub const BOUNCE_STRIDE: u64 = 4 * PAGE;
/// The pages of shared memory, in extents with a gap after each.
pub const ARENA: u64 = ENCLAVE_SIZE - 128 * GIB;
pub const EXTENT_SIZE: u64 = 2 * MIB;
pub const EXTENT_STRIDE: u64 = EXTENT_SIZE + 16 * PAGE;

const _: () = assert!(TABLES + (WINDOWS_END - WINDOWS) / WINDOW_SIZE * TABLES_SIZE <= BOUNCE);

/// How far a SIP's first stack can grow.
pub const MAX_STACK: u64 = 256 * MIB;

//! The parts of the SGX architecture that both the enclave and the back ends use (Intel's manual, volume 3D).

use core::ops::{BitAnd, BitOr};

/// `ENCLU` leaf functions.
pub mod leaf {
    pub const EREPORT: u32 = 0;
    pub const EGETKEY: u32 = 1;
    pub const EENTER: u32 = 2;
    pub const ERESUME: u32 = 3;
    pub const EEXIT: u32 = 4;
    pub const EACCEPT: u32 = 5;
    pub const EMODPE: u32 = 6;
    pub const EACCEPTCOPY: u32 = 7;
}

/// The numbers of the CPU's exceptions.
pub mod vector {
    pub const DIVIDE: u8 = 0;
    pub const DEBUG: u8 = 1;
    pub const BREAKPOINT: u8 = 3;
    pub const BOUND: u8 = 5;
    pub const INVALID_OPCODE: u8 = 6;
    pub const GENERAL_PROTECTION: u8 = 13;
    pub const PAGE_FAULT: u8 = 14;
    pub const X87_ERROR: u8 = 16;
    pub const ALIGNMENT: u8 = 17;
    pub const SIMD_ERROR: u8 = 19;
}

/// Bits of `SECINFO.FLAGS`, beside the [`Rights`].
pub mod secinfo {
    pub const PENDING: u64 = 1 << 3;
    pub const MODIFIED: u64 = 1 << 4;
    pub const RESTRICTED: u64 = 1 << 5;
    pub const TYPE_TCS: u64 = 1 << 8;
    pub const TYPE_REGULAR: u64 = 2 << 8;
    pub const TYPE_TRIM: u64 = 4 << 8;
}

/// The result of `EACCEPT` when the page is not in the state that the enclave expects.
pub const PAGE_ATTRIBUTES_MISMATCH: u64 = 19;

/// The extended state that the enclave has: x87, SSE and AVX.
pub const XFRM: u64 = 7;
/// The size of that state in `XSAVE`'s standard format.
pub const XSAVE_SIZE: usize = 832;

/// Offsets in a one-page SSA frame, which starts with the extended state.
pub mod ssa {
    /// The faulting address, then the error code.
    pub const EXINFO: u64 = REGISTERS - 16;
    /// RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, then R8 to R15.
    pub const REGISTERS: u64 = 4096 - 184;
    pub const RSP: u64 = REGISTERS + 32;
    pub const RFLAGS: u64 = REGISTERS + 128;
    pub const RIP: u64 = REGISTERS + 136;
    pub const HOST_RSP: u64 = REGISTERS + 144;
    pub const HOST_RBP: u64 = REGISTERS + 152;
    pub const EXITINFO: u64 = REGISTERS + 160;
    pub const FS_BASE: u64 = REGISTERS + 168;
    pub const GS_BASE: u64 = REGISTERS + 176;

    pub const EXITINFO_VALID: u32 = 1 << 31;
    /// The type of every exception but #BP.
    pub const EXITINFO_HARDWARE: u32 = 3 << 8;
}

/// A page's rights. The bits are the same in `SECINFO` and in Linux's `PROT_*`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights(u8);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const EXECUTE: Self = Self(4);
    pub const READ_WRITE: Self = Self(3);
    pub const READ_EXECUTE: Self = Self(5);
    pub const ALL: Self = Self(7);

    /// Takes the low three bits.
    pub const fn from_bits(bits: u64) -> Self {
        Self(bits as u8 & 7)
    }

    pub const fn bits(self) -> u64 {
        self.0 as u64
    }

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Rights {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

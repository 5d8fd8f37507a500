//! What `CPUID` says of SGX. The enclave never relies on it: it only lets the host explain a failure.

use std::arch::x86_64::{__cpuid_count, _xgetbv};

const SGX_LEAF: u32 = 0x12;
/// Linux uses no more sections of enclave memory than this.
const MAX_EPC_SECTIONS: u32 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cpu {
    pub has_sgx: bool,
    pub has_launch_control: bool,
    /// The firmware can leave SGX off, and the fields from here on are then empty.
    pub is_enabled: bool,
    pub has_sgx2: bool,
    /// The bits that `MISCSELECT` may have.
    pub miscselect: u32,
    /// The bits that `XFRM` may have: those that both SGX and the kernel support.
    pub xfrm: u64,
    /// The base-2 logarithm of the largest enclave's size.
    pub max_size_log2: u32,
    /// Bytes of protected memory. The driver swaps out what does not fit.
    pub epc_size: u64,
}

impl Cpu {
    pub fn this_one() -> Self {
        let cpuid = |leaf, subleaf| {
            let result = __cpuid_count(leaf, subleaf);
            [result.eax, result.ebx, result.ecx, result.edx]
        };
        // SAFETY: this program is compiled for AVX2, which implies the instruction.
        Self::decode(cpuid, unsafe { _xgetbv(0) })
    }

    fn decode(cpuid: impl Fn(u32, u32) -> [u32; 4], xcr0: u64) -> Self {
        let bit = |word: u32, position: u32| word >> position & 1 == 1;
        let [_, ebx, ecx, _] = cpuid(7, 0);
        let (has_sgx, has_launch_control) = (bit(ebx, 2), bit(ecx, 30));
        // A CPU answers for a leaf that it lacks with another leaf's values.
        if !has_sgx || cpuid(0, 0)[0] < SGX_LEAF {
            return Self { has_sgx, has_launch_control, ..Self::default() };
        }
        let [versions, miscselect, _, sizes] = cpuid(SGX_LEAF, 0);
        let [_, _, xfrm_low, xfrm_high] = cpuid(SGX_LEAF, 1);
        let sections = (0..MAX_EPC_SECTIONS).map(|index| cpuid(SGX_LEAF, 2 + index));
        let size = |[_, _, low, high]: [u32; 4]| u64::from(high & 0xF_FFFF) << 32 | u64::from(low & !0xFFF);
        Self {
            has_sgx,
            has_launch_control,
            is_enabled: bit(versions, 0),
            has_sgx2: bit(versions, 1),
            miscselect,
            xfrm: (u64::from(xfrm_high) << 32 | u64::from(xfrm_low)) & xcr0,
            max_size_log2: sizes >> 8 & 0xFF,
            epc_size: sections.take_while(|[kind, ..]| kind & 0xF == 1).map(size).sum(),
        }
    }
}

/// The answers are those of real CPUs, from github.com/ayeks/SGX-hardware.
#[cfg(test)]
mod tests {
    use super::*;

    fn decode(features: [u32; 4], sgx: &[[u32; 4]], xcr0: u64) -> Cpu {
        let cpuid = |leaf, subleaf: u32| match leaf {
            0 => [0x16, 0, 0, 0],
            7 => features,
            _ => sgx.get(subleaf as usize).copied().unwrap_or_default(),
        };
        Cpu::decode(cpuid, xcr0)
    }

    #[test]
    fn an_ice_lake_xeon_with_two_sockets() {
        let sections = [[0xC0_0001, 0x40, 0x7EC0_0002, 0], [0xC0_0001, 0x80, 0x7F40_0002, 0]];
        let sgx = [[0x403, 1, 0, 0x381F], [0xB6, 0, 0x2E7, 0], sections[0], sections[1]];
        let cpu = decode([2, 0xF3BF_B7EF, 0x4041_7F5E, 0xBC04_0412], &sgx, 0x2E7);
        assert!(cpu.has_sgx && cpu.has_launch_control && cpu.is_enabled && cpu.has_sgx2);
        assert_eq!((cpu.miscselect, cpu.xfrm, cpu.max_size_log2, cpu.epc_size >> 20), (1, 0x2E7, 56, 2028 + 2036));
    }

    #[test]
    fn a_xeon_e_has_mpx_only_if_the_kernel_turns_it_on() {
        let sgx = [[1, 0, 0, 0x241F], [0x36, 0, 0x1F, 0], [0x7020_0001, 0, 0x5D8_0001, 0]];
        let [with, without] = [0x1F, 7].map(|xcr0| decode([0, 0x29C_6FBF, 0x4000_0000, 0x9C00_2E00], &sgx, xcr0));
        assert!(with.is_enabled && !with.has_sgx2);
        assert_eq!((with.miscselect, with.max_size_log2, with.epc_size >> 20), (0, 36, 93));
        assert_eq!((with.xfrm, without.xfrm), (0x1F, 7));
    }

    #[test]
    fn a_cpu_without_sgx_is_not_believed_about_it() {
        assert_eq!(decode([0, 0x281, 0, 0], &[[7, 0x340, 0x340, 0]], 7), Cpu::default());
    }
}

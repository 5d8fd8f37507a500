//! The gate calls that stand for `cpuid`, `rdtsc` and `rdtscp` (see docs/internals/abi.md).

use core::ops::RangeInclusive;

use occlum_platform::{Registers, clock, cpu};

const CPUID: u64 = 0x4000;
const RDTSC: u64 = 0x4001;
const RDTSCP: u64 = 0x4002;
pub(super) const CALLS: RangeInclusive<u64> = CPUID..=RDTSCP;

// Families and models, as leaf 1 has them.
const HASWELL: u32 = 0x3_06C0;
const SKYLAKE: u32 = 0x5_06E0;

/// The kind, level, ways and sets of each cache: 32 KiB each for data and code, then 1 MiB and 16 MiB for both.
const CACHES: [(u32, u32, u32, u32); 4] = [(1, 1, 8, 64), (2, 1, 8, 64), (3, 2, 16, 1024), (3, 3, 16, 16384)];

pub(super) fn emulate(number: u64, registers: &mut Registers) {
    if number == CPUID {
        [registers.rax, registers.rbx, registers.rcx, registers.rdx] =
            cpuid(registers.rbx as u32, registers.rdx as u32).map(u64::from);
    } else {
        let ticks = clock::ticks();
        registers.rcx = if number == RDTSC { registers.rdx } else { cpu::index().into() };
        (registers.rdx, registers.rax) = (ticks >> 32, ticks & u64::from(u32::MAX));
    }
}

/// Describes the least CPU that the enclave runs on, x86-64-v3 with AES-NI, PCLMULQDQ and RDRAND, and adds ADX and
/// SHA-NI if the enclave has found them by trial. Asking the host would let it choose which code a SIP runs.
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    let bits = |positions: &[u32]| positions.iter().map(|position| 1 << position).sum();
    let text = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    match (leaf, subleaf) {
        (0, _) => [0xD, text(b"Genu"), text(b"ntel"), text(b"ineI")],
        (1, _) => [
            // GMP picks its code by the model, and takes ADX for granted on a Skylake.
            if cpu::has_adx() { SKYLAKE } else { HASWELL },
            // 64-byte cache lines
            8 << 8,
            // SSE3 PCLMULQDQ SSSE3 FMA CX16 SSE4.1 SSE4.2 MOVBE POPCNT AES XSAVE OSXSAVE AVX F16C RDRAND
            bits(&[0, 1, 9, 12, 13, 19, 20, 22, 23, 25, 26, 27, 28, 29, 30]),
            // FPU TSC CX8 CMOV MMX FXSR SSE SSE2
            bits(&[0, 4, 8, 15, 23, 24, 25, 26]),
        ],
        // One round, which says to ask leaf 4. glibc chooses how to copy memory by the sizes of the caches.
        (2, _) => [0xFF01, 0, 0, 0],
        (4, 0..=3) => {
            let (kind, level, ways, sets) = CACHES[subleaf as usize];
            [kind | level << 5 | 1 << 8, (ways - 1) << 22 | 63, sets - 1, 0]
        }
        // BMI1 AVX2 BMI2; ADX; SHA
        (7, 0) => [0, bits(&[3, 5, 8]) | u32::from(cpu::has_adx()) << 19 | u32::from(cpu::has_sha()) << 29, 0, 0],
        (0xD, 0) => {
            [occlum_abi::sgx::XFRM as u32, occlum_abi::sgx::XSAVE_SIZE as u32, occlum_abi::sgx::XSAVE_SIZE as u32, 0]
        }
        (0x8000_0000, _) => [0x8000_0006, 0, 0, 0],
        // LAHF LZCNT; SYSCALL NX RDTSCP LM
        (0x8000_0001, _) => [0, 0, bits(&[0, 5]), bits(&[11, 20, 27, 29])],
        // The second cache again, where OpenBLAS looks for it: its KiB, the code for 16 ways, and its line.
        (0x8000_0006, _) => [0, 0, 1024 << 16 | 8 << 12 | 64, 0],
        _ => [0; 4],
    }
}

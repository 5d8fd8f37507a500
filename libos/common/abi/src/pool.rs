//! The fixed pool, which an instance with MPX guards has instead of dynamic pages. The CPUs that have MPX add every
//! page before the enclave starts, and never change its rights.
//!
//! From [`HEAP`] on lie the LibOS's heap, the kernel stacks, and the domains. Each domain is a code region and a data
//! region, and a margin that has no pages follows each region. Ranges are offsets from the enclave's base.

use core::ops::Range;

use serde::{Deserialize, Serialize};

use crate::layout::{HEAP, MAX_CPUS, STACK_STRIDE};
use crate::sgx::Rights;

/// These CPUs give their limit as 64 GiB, and `ECREATE` takes only a power of two below the limit.
pub const MAX_ENCLAVE_SIZE: u64 = 1 << 35;
/// The verifier's proof rests on this many bytes faulting on each side of a data region.
pub const MARGIN: u64 = 1 << 20;

/// The bits of XFRM and of an `XSAVE` header that stand for the bound registers and for BNDCFGU.
pub const MPX_STATE: u64 = 0x18;
/// Where `XSAVE`'s standard format has them.
pub const MPX_STATE_BYTES: Range<usize> = 960..1088;

/// The only form in which the enclave image has `rdtsc`, so that the simulator can find each one and make it fault:
/// `rdtsc; shl $32,%rdx; or %rdx,%rax`.
pub const READ_TICKS: [u8; 9] = [0x0F, 0x31, 0x48, 0xC1, 0xE2, 0x20, 0x48, 0x09, 0xD0];

/// Sizes are in bytes, and are whole pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub domains: u32,
    pub code_size: u64,
    pub data_size: u64,
    pub heap_size: u64,
    pub threads: u32,
}

impl Pool {
    /// One for each thread, and some for the LibOS's own strands and for threads that are ending.
    pub fn stacks(&self) -> u32 {
        self.threads + 8 + self.threads.min(MAX_CPUS)
    }

    pub fn heap(&self) -> Range<u64> {
        HEAP..HEAP + self.heap_size
    }

    /// A kernel stack, which is the upper half of its stride.
    pub fn stack(&self, index: u32) -> Range<u64> {
        let top = self.heap().end + u64::from(index + 1) * STACK_STRIDE;
        top - STACK_STRIDE / 2..top
    }

    pub fn code(&self, domain: u32) -> Range<u64> {
        let first = self.heap().end + u64::from(self.stacks()) * STACK_STRIDE + MARGIN;
        let start = first + u64::from(domain) * (self.code_size + self.data_size + 2 * MARGIN);
        start..start + self.code_size
    }

    pub fn data(&self, domain: u32) -> Range<u64> {
        let start = self.code(domain).end + MARGIN;
        start..start + self.data_size
    }

    /// Where the last margin ends. It lies in the enclave, or the host could map memory of its own there.
    pub fn extent(&self) -> u64 {
        self.code(self.domains).start
    }

    pub fn enclave_size(&self) -> u64 {
        self.extent().next_power_of_two()
    }

    /// The pages to add. They need not be measured: the enclave overwrites each before it uses it.
    ///
    /// The loader must be able to write code, so a code region has every right. Only bounds keep SIPs from writing it.
    pub fn pages(&self) -> impl Iterator<Item = (Range<u64>, Rights)> {
        let libos = [self.heap()].into_iter().chain((0..self.stacks()).map(|index| self.stack(index)));
        let domain = |index| [(self.code(index), Rights::ALL), (self.data(index), Rights::READ_WRITE)];
        libos.map(|range| (range, Rights::READ_WRITE)).chain((0..self.domains).flat_map(domain))
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use super::*;
    use crate::PAGE;

    #[test]
    fn each_data_region_has_a_margin_of_the_enclave_on_both_sides() {
        for (domains, threads, size) in [(1, 1, PAGE), (3, 7, 5 * PAGE), (16, 256, 96 << 20), (1, 8, 29 << 20)] {
            let pool = Pool { domains, code_size: size, data_size: size, heap_size: 4 << 20, threads };
            let runs: Vec<_> = pool.pages().map(|(range, _)| range).collect();
            assert_eq!(runs.len() as u32, 1 + pool.stacks() + 2 * domains);
            assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
            for data in (0..domains).map(|index| pool.data(index)) {
                let reach = data.start - MARGIN..data.end + MARGIN;
                let within: Vec<_> = runs.iter().filter(|run| run.start < reach.end && reach.start < run.end).collect();
                assert_eq!(within, [&data]);
                assert!(reach.end <= pool.enclave_size());
            }
        }
    }
}

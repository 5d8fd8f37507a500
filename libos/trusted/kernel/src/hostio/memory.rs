//! The host's memory as the rings see it, and what happens when the host breaks their rules.

use alloc::format;

use occlum_abi::Outcome;
use occlum_platform::area::Area;
use occlum_ring::{Memory, Violation};

use crate::instance;

#[derive(Clone)]
pub struct HostMemory(pub Area);

impl HostMemory {
    pub fn new(address: u64, size: u64) -> Result<Self, Violation> {
        Area::new(address, size).map(Self).ok_or(Violation("their memory is unaligned, or inside the enclave"))
    }
}

impl Memory for HostMemory {
    fn size(&self) -> u64 {
        self.0.size()
    }

    #[inline]
    fn load(&self, offset: u64) -> u64 {
        // The ring checks every word that it reads.
        self.0.load(offset).hint()
    }

    fn store(&self, offset: u64, value: u64) {
        self.0.store(offset, value);
    }

    fn flip(&self, offset: u64, bits: u64) {
        self.0.flip(offset, bits);
    }
}

/// The volume keeps its last commit, as after a crash.
pub fn stop<T>(Violation(what): Violation) -> T {
    instance::finish(Outcome::Failed(format!("the host broke the rules of the I/O rings: {what}")))
}

//! Which enclaves may open a volume. The enclave enforces these rules, and `occlum build` foresees them.

use serde::{Deserialize, Serialize};

use crate::Config;

/// What an enclave must share with the one that sealed a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SealingPolicy {
    /// `MRSIGNER` and the product, with a version that is no lower.
    Signer,
    /// `MRENCLAVE`.
    Measurement,
}

/// The identity under which a volume's key is wrapped. A volume holds it in the clear, and its root authenticates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub policy: SealingPolicy,
    /// `MRSIGNER` or `MRENCLAVE`, as the policy says.
    pub holder: [u8; 32],
    pub product_id: u16,
    /// `ISVSVN`.
    pub version: u16,
    /// `CPUSVN`, which only the CPU can compare.
    pub cpu_version: [u8; 16],
    pub debuggable: bool,
    pub simulated: bool,
}

/// Why an enclave may not open a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Debuggable,
    Policy,
    Signer,
    Measurement,
    Product,
    Downgrade,
}

impl Seal {
    /// The seal of the enclave that has this configuration and these registers.
    pub fn new(config: &Config, mrenclave: [u8; 32], mrsigner: [u8; 32], cpu_version: [u8; 16]) -> Self {
        let Config { sealing: policy, product_id, version, debuggable, simulated, .. } = *config;
        let holder = match policy {
            SealingPolicy::Signer => mrsigner,
            SealingPolicy::Measurement => mrenclave,
        };
        Self { policy, holder, product_id, version, cpu_version, debuggable, simulated }
    }

    /// Checks that the enclave whose seal this is may open a volume that has the `stored` one.
    pub fn admits(&self, stored: &Self) -> Result<(), Mismatch> {
        Err(match self.policy {
            _ if self.debuggable != stored.debuggable => Mismatch::Debuggable,
            _ if self.policy != stored.policy => Mismatch::Policy,
            SealingPolicy::Signer if self.holder != stored.holder => Mismatch::Signer,
            SealingPolicy::Measurement if self.holder != stored.holder => Mismatch::Measurement,
            _ if self.product_id != stored.product_id => Mismatch::Product,
            _ if self.version < stored.version => Mismatch::Downgrade,
            _ => return Ok(()),
        })
    }

    /// The form in which a volume holds it.
    pub fn to_bytes(&self) -> [u8; 64] {
        let mut bytes = [0; 64];
        postcard::to_slice(self, &mut bytes).expect("a seal takes at most 57 bytes");
        bytes
    }
}

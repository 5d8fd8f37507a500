//! Which enclaves may open a volume. The enclave enforces these rules, and `occlum build` foresees them.

use serde::{Deserialize, Serialize};
use sgx_isa::{Keyname, Keypolicy, Keyrequest};

use crate::Config;

const FIRST_KEY_ID: [u8; 32] = *b"occlum volume sealing key     v1";

/// What an enclave must share with the one that sealed a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SealingPolicy {
    /// `MRSIGNER` and the product, with a version that is no lower.
    Signer,
    /// `MRENCLAVE`.
    Measurement,
}

/// How a sealing key is asked of the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Derivation {
    /// From every attribute, and alike for all instances. A volume that has it is sealed anew when it is opened.
    First,
    /// From the attributes that Intel's SDK counts, and from the instance's key. The others, such as AEX-Notify, can
    /// change in an upgrade. The enclave checks them all before it asks for a key.
    Second,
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
    // The first seals end here, and have zeros for the rest.
    pub derivation: Derivation,
    /// The owner has pinned the volume's root, so an enclave opens it only in a run that is given the key.
    pub pinned: bool,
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
        let (derivation, pinned) = (Derivation::Second, false);
        Self { policy, holder, product_id, version, cpu_version, debuggable, simulated, derivation, pinned }
    }

    /// The request for this seal's key. `instance` keeps apart the volumes of instances that share a signer and a
    /// product, or else the one whose key the host has would hand it the data of the others.
    pub fn key_request(&self, instance: [u8; 32]) -> Keyrequest {
        let (attributemask, miscmask, keyid) = match (self.derivation, self.policy) {
            (Derivation::First, SealingPolicy::Signer) => ([u64::MAX, 0], 0, FIRST_KEY_ID),
            (Derivation::First, SealingPolicy::Measurement) => ([u64::MAX; 2], u32::MAX, FIRST_KEY_ID),
            (Derivation::Second, _) => ([0xFF00_0000_0000_000B, 0], 0xF000_0000, instance),
        };
        Keyrequest {
            keyname: Keyname::Seal as u16,
            keypolicy: match self.policy {
                SealingPolicy::Signer => Keypolicy::MRSIGNER,
                SealingPolicy::Measurement => Keypolicy::MRENCLAVE,
            },
            isvsvn: self.version,
            cpusvn: self.cpu_version,
            attributemask,
            miscmask,
            keyid,
            ..Keyrequest::default()
        }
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
        postcard::to_slice(self, &mut bytes).expect("a seal takes at most 59 bytes");
        bytes
    }
}

//! The keys that wrap the volume's root key.
//!
//! A stored seal comes from the host. Only its two versions reach the CPU, which refuses any above its own and the
//! enclave's; the rest of each request follows from the configuration.

use occlum_abi::{Config, ImageKey, Mismatch, Seal, SealingPolicy};
use occlum_cryptfs::Errno::EKEYREJECTED;
use occlum_cryptfs::{Key, KeyRequest, Result, Sealer};
use occlum_platform::keys;
use sgx_isa::{ErrorCode, Keyname, Keypolicy, Keyrequest};
use sha2::{Digest, Sha256};

/// Keeps these keys apart from those that other software of the same signer derives.
const KEY_ID: [u8; 32] = *b"occlum volume sealing key     v1";

pub struct CpuSealer {
    own: Seal,
    /// A simulated CPU's keys are no secret from the host, so there an owner's key goes into each.
    owner_key: Option<Key>,
}

impl CpuSealer {
    pub fn new(config: &Config, image_key: &Key) -> Self {
        let report = super::own_report();
        let is_mixed = config.simulated && matches!(config.image_key, ImageKey::Owner { .. });
        Self {
            own: Seal::new(config, report.mrenclave, report.mrsigner, report.cpusvn),
            owner_key: is_mixed.then_some(*image_key),
        }
    }
}

fn decode(stored: &KeyRequest) -> Result<Seal> {
    occlum_abi::decode(stored).ok_or(EKEYREJECTED.because("its seal is malformed"))
}

impl Sealer for CpuSealer {
    fn current_request(&mut self) -> KeyRequest {
        self.own.to_bytes()
    }

    fn admit(&mut self, stored: &KeyRequest) -> Result<()> {
        let stored = decode(stored)?;
        self.own.admits(&stored).map_err(|mismatch| {
            EKEYREJECTED.because(match mismatch {
                Mismatch::Debuggable if stored.debuggable => "a debug enclave sealed it, and this is a production one",
                Mismatch::Debuggable => "a production enclave sealed it, and this is a debug one",
                Mismatch::Policy => "it was sealed under another metadata.sealing policy",
                Mismatch::Signer => "an enclave with another signer sealed it; build with that one's --sign-key",
                Mismatch::Measurement => "it is sealed to another measurement; run the build that wrote it",
                Mismatch::Product => "another product sealed it; build with that one's metadata.product_id",
                Mismatch::Downgrade => "a newer version of this enclave sealed it; run that version or a later one",
            })
        })
    }

    fn key(&mut self, stored: &KeyRequest) -> Result<[u8; 16]> {
        let stored = decode(stored)?;
        // A signer pins the CPU's features in the signature, and may change them in an upgrade. A measurement does not.
        let (keypolicy, features) = match self.own.policy {
            SealingPolicy::Signer => (Keypolicy::MRSIGNER, 0),
            SealingPolicy::Measurement => (Keypolicy::MRENCLAVE, u64::MAX),
        };
        let request = Keyrequest {
            keyname: Keyname::Seal as u16,
            keypolicy,
            isvsvn: stored.version,
            cpusvn: stored.cpu_version,
            attributemask: [u64::MAX, features],
            miscmask: features as u32,
            keyid: KEY_ID,
            ..Keyrequest::default()
        };
        let key = keys::key(&request).map_err(|status| match ErrorCode::try_from(status) {
            Ok(ErrorCode::InvalidCpusvn) => {
                EKEYREJECTED.because("it was sealed on another CPU, or under newer microcode; update this machine's")
            }
            _ => EKEYREJECTED.because("the CPU refuses the sealing key"),
        })?;
        Ok(self.owner_key.map_or(key, |owner_key| {
            let digest = Sha256::new().chain_update(KEY_ID).chain_update(key).chain_update(owner_key).finalize();
            *digest.first_chunk().expect("a digest has 32 bytes")
        }))
    }
}

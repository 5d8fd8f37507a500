//! The keys that wrap the volume's root key.
//!
//! A stored seal comes from the host. Only its derivation and its two versions reach the CPU, which refuses a version
//! above its own or the enclave's; the rest of each request follows from the configuration.

use occlum_abi::{Config, Derivation, ImageKey, Mismatch, Seal};
use occlum_cryptfs::{KeyRequest, Sealer, SealingKey, SecretKey};
use occlum_fs::Errno::EKEYREJECTED;
use occlum_fs::Result;
use occlum_platform::keys;
use sgx_isa::ErrorCode;
use sha2::{Digest, Sha256};

/// Stands for the identity of the instance's key in a public package, whose volume must outlast a change of that key.
const PUBLIC: [u8; 32] = *b"occlum public package's volume 2";

pub(super) struct CpuSealer<'a> {
    config: &'a Config,
    own: Seal,
    /// The key that this run was given.
    given: Option<SecretKey>,
}

impl<'a> CpuSealer<'a> {
    pub fn new(config: &'a Config, given: Option<SecretKey>, is_root_pinned: bool) -> Self {
        let report = super::own_report();
        let own = Seal::new(config, report.mrenclave, report.mrsigner, report.cpusvn);
        let pinned = is_root_pinned && given.is_some() && config.may_start_without_key();
        Self { config, own: Seal { pinned, ..own }, given }
    }
}

fn decode(stored: &KeyRequest) -> Result<Seal> {
    occlum_abi::decode(stored).ok_or(EKEYREJECTED.because("its seal is malformed"))
}

impl Sealer for CpuSealer<'_> {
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
        })?;
        match (&self.given, stored.derivation) {
            (None, _) if stored.pinned => {
                Err(EKEYREJECTED.because("its owner has pinned its root, so each run needs the key"))
            }
            (None, Derivation::First) => {
                Err(EKEYREJECTED.because("an earlier release sealed it, so one run needs the key"))
            }
            _ => Ok(()),
        }
    }

    fn key(&mut self, stored: &KeyRequest) -> Result<SealingKey> {
        let stored = Seal { policy: self.own.policy, ..decode(stored)? };
        // The host could have made such a seal.
        if self.config.simulated && stored.derivation == Derivation::First {
            return Err(EKEYREJECTED.because(
                "wrong key: an earlier release wrote it under another one; if it is yours, run `occlum rekey --from \
                 OLD_KEY --to KEY`",
            ));
        }
        let instance = match self.config.image_key {
            ImageKey::Secret { id } => id,
            ImageKey::Public { .. } => PUBLIC,
        };
        let mut key = keys::key(&stored.key_request(instance)).map_err(|status| match ErrorCode::try_from(status) {
            Ok(ErrorCode::InvalidCpusvn) => {
                EKEYREJECTED.because("it was sealed on another CPU, or under newer microcode; update this machine's")
            }
            _ => EKEYREJECTED.because("the CPU refuses the sealing key"),
        })?;
        // A simulated CPU's keys are no secret from the host, so there the instance's key goes into each.
        if let Some(given) = self.given.as_ref().filter(|_| self.config.simulated && !self.config.is_public()) {
            let hash = Sha256::new().chain_update(b"sealing key").chain_update(&key[..]).chain_update(&given[..]);
            key.copy_from_slice(&SecretKey::new(hash.finalize().into())[..16]);
        }
        Ok(key)
    }

    fn keeps_image_key(&self) -> bool {
        self.config.hides_memory() && !self.own.pinned
    }
}

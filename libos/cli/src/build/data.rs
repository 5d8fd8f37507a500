//! Refuses a build whose enclave could not open the data that earlier runs wrote. The volume is only read.

use std::path::Path;

use anyhow::{Result, bail};
use occlum_abi::{Config, Mismatch, Seal, SealingPolicy};
use occlum_cryptfs::Locks;

use crate::instance::{Instance, SETTINGS_FILE};
use crate::keys::ImageKey;
use crate::text::quoted;

const COPY_OUT: &str = "copy the data out with the build that wrote it, and delete run/volume";

/// The instance's volume, and the key that the build was given.
pub struct Data<'a> {
    instance: &'a Instance,
    image_key: &'a ImageKey,
    key_file: Option<&'a Path>,
    /// `None` if there is no data to lose.
    locks: Option<Locks>,
}

impl<'a> Data<'a> {
    pub fn find(instance: &'a Instance, image_key: &'a ImageKey, key_file: Option<&'a Path>) -> Result<Self> {
        let locks = occlum_fs_tools::volume_locks(&instance.volume_file())?;
        Ok(Self { instance, image_key, key_file, locks })
    }

    fn seal(&self) -> Option<Seal> {
        occlum_abi::decode(&self.locks?.sealing?)
    }

    /// Checks that the enclave would have a key of the volume.
    pub fn check_key(&self, config: &Config) -> Result<()> {
        match self.locks {
            None => Ok(()),
            Some(Locks { image_key: false, .. }) => self.check_sealing_key(config),
            Some(_) if !occlum_fs_tools::volume_opens_with(&self.instance.volume_file(), &self.image_key.key)? => {
                self.refuse_other_key()
            }
            Some(_) if !config.image_key_opens_volume() => bail!(
                "run/volume holds data under the default key, which a production enclave does not trust, so this \
                 build would lose it; run `occlum rekey --to KEY` with an owner's key and build with --image-key KEY, \
                 or delete run/volume"
            ),
            Some(_) => Ok(()),
        }
    }

    /// For a volume that nothing but a sealing key opens.
    fn check_sealing_key(&self, config: &Config) -> Result<()> {
        match self.seal().map(|seal| seal.simulated) {
            Some(simulated) if simulated != config.simulated => bail!(
                "run/volume holds data that is sealed to {}, which this build would lose; pass --sgx-mode {}, or \
                 {COPY_OUT}",
                if simulated { "the simulator" } else { "an SGX CPU" },
                if simulated { "SIM" } else { "HW" }
            ),
            Some(true) if self.image_key.is_owners => bail!(
                "run/volume holds data that is sealed to the simulator alone, which this build would lose; drop \
                 --image-key, or {COPY_OUT}"
            ),
            _ => Ok(()),
        }
    }

    fn refuse_other_key(&self) -> Result<()> {
        let Some(key_file) = self.key_file else {
            bail!(
                "run/volume holds data under another key, which this build would lose; pass that key with \
                 --image-key, or run `occlum rekey --from KEY`, or restore keys/default-image.key"
            );
        };
        let volume = self.instance.volume_file();
        let has_default_key = self.instance.default_key_file().exists()
            && occlum_fs_tools::volume_opens_with(&volume, &ImageKey::load(self.instance, None)?.key)?;
        bail!(
            "run/volume holds data under another key, which this build would lose; first run `occlum rekey {}--to {}`",
            if has_default_key { "" } else { "--from OLD_KEY " },
            quoted(key_file)
        )
    }

    /// Checks that the enclave whose seal is `new` would be let in.
    pub fn check_seal(&self, new: &Seal) -> Result<()> {
        let Some((stored, Err(mismatch))) = self.seal().map(|stored| (stored, new.admits(&stored))) else {
            return Ok(());
        };
        let set = |key: &str, value: String| format!("set metadata.{key} to {value} in {SETTINGS_FILE}");
        let holder = hex::encode(stored.holder);
        let (sealed_to, fix) = match mismatch {
            Mismatch::Debuggable => {
                let kind = if stored.debuggable { "a debug enclave" } else { "a production enclave" };
                (kind.into(), set("debuggable", stored.debuggable.to_string()))
            }
            Mismatch::Policy => {
                let policy = if stored.policy == SealingPolicy::Signer { "signer" } else { "measurement" };
                (format!("its {policy}"), set("sealing", format!("{policy:?}")))
            }
            Mismatch::Signer => (format!("the signer {holder}"), "pass that signer's key with --sign-key".into()),
            Mismatch::Measurement => {
                (format!("the measurement {holder}"), "restore that build's settings, files, keys and LibOS".into())
            }
            Mismatch::Product => {
                (format!("product {}", stored.product_id), set("product_id", stored.product_id.to_string()))
            }
            Mismatch::Downgrade => (
                format!("version {} and later", stored.version),
                set("version_number", format!("{} or more", stored.version)),
            ),
        };
        let otherwise = match (self.locks, self.key_file) {
            (Some(Locks { image_key: false, .. }), _) => COPY_OUT.into(),
            (_, Some(file)) => format!("hand the data over with `occlum unseal --image-key {}`", quoted(file)),
            (_, None) => "hand the data over with `occlum unseal`".into(),
        };
        bail!("run/volume holds data that is sealed to {sealed_to}, which this build would lose; {fix}, or {otherwise}")
    }
}

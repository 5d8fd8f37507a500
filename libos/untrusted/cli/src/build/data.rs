//! Refuses a build whose enclave could not open the data that earlier runs wrote. The volume is only read.

use anyhow::{Result, bail};
use occlum_abi::{Derivation, Mismatch, Seal, SealingPolicy};
use occlum_cryptfs::Locks;

use crate::instance::{Instance, SETTINGS_FILE};
use crate::keys::{ImageKey, rekey};
use crate::text::quoted;

const COPY_OUT: &str = "copy the data out with the build that wrote it, and delete run/volume";

/// The instance's volume, and the key that the build was given.
pub struct Data<'a> {
    instance: &'a Instance,
    image_key: &'a ImageKey,
    /// `None` if there is no data to lose.
    locks: Option<Locks>,
}

impl<'a> Data<'a> {
    pub fn find(instance: &'a Instance, image_key: &'a ImageKey) -> Result<Self> {
        let locks = occlum_fs_tools::volume_locks(&instance.volume_file())?;
        Ok(Self { instance, image_key, locks })
    }

    fn seal(&self) -> Option<Seal> {
        occlum_abi::decode(&self.locks?.sealing?)
    }

    /// Checks that the enclave would have a key of the volume, once that has left the default key.
    pub fn check_key(&self, simulated: bool) -> Result<()> {
        let Some(locks) = self.locks else { return Ok(()) };
        if rekey::default_key_in_use(self.instance)?.is_some() {
            return Ok(());
        }
        if !locks.image_key {
            return self.check_sealing_key(simulated);
        }
        if occlum_fs_tools::volume_opens_with(&self.instance.volume_file(), &self.image_key.key)? {
            return Ok(());
        }
        const LOSS: &str = "run/volume holds data under another key, which this build would lose";
        let Some(file) = &self.image_key.file else {
            bail!(
                "{LOSS}; pass that key with --image-key, or run `occlum rekey --from KEY`, or restore keys/image.key"
            );
        };
        let is_under_own_key = match ImageKey::find(self.instance, None)? {
            Some(own) => occlum_fs_tools::volume_opens_with(&self.instance.volume_file(), &own.key)?,
            None => false,
        };
        let from = if is_under_own_key { "" } else { "--from OLD_KEY " };
        bail!("{LOSS}; first run `occlum rekey {from}--to {}`", quoted(file))
    }

    /// For a volume that nothing but a sealing key opens. An enclave adds its key to one that an earlier release
    /// sealed.
    fn check_sealing_key(&self, simulated: bool) -> Result<()> {
        let (sealed_to, fix) = match self.seal().map(|seal| (seal.derivation, seal.simulated)) {
            None => return Ok(()),
            Some((Derivation::First, false)) if !simulated => return Ok(()),
            Some((Derivation::First, false)) => ("an SGX CPU", "pass --sgx-mode HW, and run once".into()),
            Some((Derivation::First, true)) => {
                ("the simulator", format!("run `occlum unseal{}`", self.image_key.option()))
            }
            Some((Derivation::Second, _)) => {
                ("a public package", "first run that package once with --image-key".into())
            }
        };
        bail!("run/volume holds data that is sealed to {sealed_to} alone, which this build would lose; {fix}")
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
        let otherwise = match self.locks {
            Some(Locks { image_key: false, .. }) if !stored.simulated => COPY_OUT.into(),
            _ => format!("hand the data over with `occlum unseal{}`", self.image_key.option()),
        };
        bail!("run/volume holds data that is sealed to {sealed_to}, which this build would lose; {fix}, or {otherwise}")
    }
}

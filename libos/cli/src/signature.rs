//! The enclave's `SIGSTRUCT`: making it, and checking before a run that it still signs what would be loaded.

use std::fs;

use anyhow::{Context, Result, bail};
use occlum_abi::Config;
use occlum_host::Blueprint;
use serde::{Deserialize, Serialize};
use sgx_isa::{ErrorCode, Sigstruct};
use sha2::{Digest as _, Sha256};

use crate::files::{self, PathContext, if_exists};
use crate::installation;
use crate::instance::Instance;
use crate::manifest::{Digest, Stamp};
use crate::record::Record;

/// Names the last enclave image, configuration and signature that were found to match. Measuring an enclave takes
/// longer than starting it, so a run does that only when one of the three has changed.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Checked(pub Digest);

impl Record for Checked {
    const HEADER: &[u8] = b"occlum-checked v1\n";
}

impl Checked {
    fn of(enclave: &Stamp, config: &Config, signature: &Sigstruct) -> Self {
        Self(Sha256::digest(occlum_abi::encode(&(enclave, config, signature.as_ref()))).into())
    }
}

/// The installed enclave image.
pub struct Enclave {
    stamp: Stamp,
    bytes: Vec<u8>,
}

impl Enclave {
    fn stamp() -> Result<Stamp> {
        let path = installation::enclave()?;
        Ok(Stamp::from(&fs::metadata(&path).cannot("read", &path)?))
    }

    pub fn read() -> Result<Self> {
        let path = installation::enclave()?;
        Ok(Self { stamp: Self::stamp()?, bytes: fs::read(&path).cannot("read", &path)? })
    }

    pub fn blueprint(&self, config: &Config) -> Result<Blueprint<'_>> {
        Blueprint::new(&self.bytes, config).context("cannot lay out the enclave")
    }

    /// Writes the signature that was just made for this image and `config`.
    pub fn store_signature(&self, instance: &Instance, config: &Config, signature: &Sigstruct) -> Result<()> {
        files::replace(&instance.signature_file(), signature.as_ref())?;
        Checked::of(&self.stamp, config, signature).store(&instance.checked_file())
    }
}

/// The build's signature, unchecked. Gives nothing if it is missing or damaged.
pub fn read(instance: &Instance) -> Result<Option<Sigstruct>> {
    let path = instance.signature_file();
    Ok(if_exists(fs::read(&path)).cannot("read", &path)?.and_then(|bytes| Sigstruct::try_copy_from(&bytes)))
}

/// Reads the build's signature, and checks it as `EINIT` does. `rebuild` says how to get a new one.
pub fn load(instance: &Instance, config: &Config, rebuild: &str) -> Result<Sigstruct> {
    let signature = read(instance)?.with_context(|| format!("build/signature is missing or damaged; {rebuild}"))?;
    if Checked::load(&instance.checked_file())? == Some(Checked::of(&Enclave::stamp()?, config, &signature)) {
        return Ok(signature);
    }
    let enclave = Enclave::read()?;
    match enclave.blueprint(config)?.check(&signature) {
        Ok(()) => {}
        Err(ErrorCode::InvalidMeasurement) => {
            bail!("the LibOS or build/config has changed since the enclave was signed; {rebuild}")
        }
        Err(_) => bail!("build/signature is not a valid signature of this enclave; {rebuild}"),
    }
    // An instance that cannot be written is only slower to start.
    let _ = Checked::of(&enclave.stamp, config, &signature).store(&instance.checked_file());
    Ok(signature)
}

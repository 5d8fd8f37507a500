//! The enclave's `SIGSTRUCT`: making it, and checking before a run that it still signs what would be loaded.

use std::fs::{self, File};
use std::io::Read;

use anyhow::{Context, Result, bail};
use occlum_abi::Config;
use occlum_fs_tools::atomic::NewFile;
use occlum_host::{Blueprint, ImageFile};
use occlum_sign::SigningKey;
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
    const MAX_SIZE: u64 = 64;
}

impl Checked {
    fn of(enclave: &Stamp, config: &Config, signature: &Sigstruct) -> Self {
        Self(Sha256::digest(occlum_abi::encode(&(enclave, config, signature.as_ref()))).into())
    }
}

/// The installed enclave image.
pub struct Enclave {
    stamp: Stamp,
    file: ImageFile,
}

impl Enclave {
    fn stamp() -> Result<Stamp> {
        let path = installation::enclave()?;
        Ok(Stamp::from(&fs::metadata(&path).cannot("read", &path)?))
    }

    pub fn read() -> Result<Self> {
        let path = installation::enclave()?;
        Ok(Self { stamp: Self::stamp()?, file: ImageFile::open(&path).cannot("read", &path)? })
    }

    pub fn blueprint(&self, config: &Config) -> Result<Blueprint<'_>> {
        Blueprint::new(self.file.bytes(), config).context("cannot lay out the enclave")
    }

    pub fn sign(&self, config: &Config, key: &SigningKey) -> Result<Sigstruct> {
        Ok(key.sign(self.blueprint(config)?.sigstruct(config)))
    }

    /// The files for the signature that was just made for this image and `config`.
    pub fn staged_signature(
        &self,
        instance: &Instance,
        config: &Config,
        signature: &Sigstruct,
    ) -> Result<[NewFile; 2]> {
        let path = instance.signature_file();
        let checked = Checked::of(&self.stamp, config, signature).staged(&instance.checked_file())?;
        Ok([files::staged(&path, signature.as_ref(), 0o666).cannot("write", &path)?, checked])
    }
}

/// The build's signature, unchecked. Gives nothing if it is missing or damaged.
///
/// It is boxed since it is aligned to a page: LLVM can leave out the prologue of a function that has such a value on
/// its stack on only one path. `test_enclave_image.py` looks for that.
pub fn read(instance: &Instance) -> Result<Option<Box<Sigstruct>>> {
    let (path, mut bytes) = (instance.signature_file(), Vec::new());
    let read = File::open(&path).and_then(|file| file.take(size_of::<Sigstruct>() as u64 + 1).read_to_end(&mut bytes));
    Ok(if_exists(read).cannot("read", &path)?.and_then(|_| Sigstruct::try_copy_from(&bytes)).map(Box::new))
}

/// Reads the build's signature, and checks it as `EINIT` does. `rebuild` says how to get a new one.
pub fn load(instance: &Instance, config: &Config, rebuild: &str) -> Result<Box<Sigstruct>> {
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
    let _ = Checked::of(&enclave.stamp, config, &signature).staged(&instance.checked_file()).map(NewFile::replace);
    Ok(signature)
}

//! The key of the image and the volume: the instance's own in `keys/`, or an owner's from wherever they keep it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use occlum_abi::Config;

use super::{INSTANCE_KEY, Key, OWNER_KEY, SecretKey, random_key, rekey};
use crate::instance::{Access, Instance};
use crate::text::quoted;

pub struct ImageKey {
    pub key: SecretKey,
    /// The file that the user named.
    pub file: Option<PathBuf>,
}

impl ImageKey {
    /// The key in `file`, or else the instance's own, if it has one.
    pub fn find(instance: &Instance, file: Option<&Path>) -> Result<Option<Self>> {
        let key = match file {
            Some(file) => OWNER_KEY.read(file)?,
            None if instance.image_key_file().exists() => INSTANCE_KEY.read(&instance.image_key_file())?,
            None => return Ok(None),
        };
        Ok(Some(Self { key, file: file.map(Into::into) }))
    }

    /// The key that new data is to be under. An instance that has none gets one, which [`Self::keep`] stores.
    pub fn choose(instance: &Instance, file: Option<&Path>) -> Result<Self> {
        let key = match Self::find(instance, file)? {
            Some(key) => key,
            None if instance.image_directory().exists() => Self { key: random_key()?, file: None },
            None => bail!(NO_KEY),
        };
        if rekey::is_public(instance, &key.key) {
            bail!(
                "{} is the default key of an earlier release, which its packages hold; use a new key",
                quoted(file.unwrap_or(&instance.image_key_file()))
            );
        }
        Ok(key)
    }

    pub fn keep(&self, instance: &Instance) -> Result<()> {
        if self.file.is_none() && !instance.image_key_file().exists() {
            INSTANCE_KEY.store(&instance.image_key_file(), &self.key)?;
            eprintln!(
                "Made keys/image.key. Keep a copy: whoever has it reads the image and the data, and nobody else."
            );
        }
        Ok(())
    }

    /// The key for a command that opens the volume from outside the enclave. `config` is the last build's.
    pub fn for_storage(
        instance: &Instance,
        file: Option<&Path>,
        config: Option<&Config>,
        access: Access,
    ) -> Result<Self> {
        let old = if file.is_none() { rekey::default_key_in_use(instance)? } else { None };
        if let (Some(key), Access::Read) = (old.clone(), access) {
            return Ok(Self { key, file: None });
        }
        let is_empty = !instance.has_data();
        if file.is_none() && (old.is_some() || is_empty && config.is_none()) {
            let key = Self::choose(instance, None)?;
            key.keep(instance)?;
            return rekey::retire_default_key(instance, &key).map(|()| key);
        }
        match (Self::find(instance, file)?, config) {
            // A volume that was never written takes any key, and would then be of no use to this build.
            (Some(key), Some(config)) if is_empty && !key.is_for(config) => {
                bail!("wrong key: this instance was built with another one; {}", key.fix())
            }
            (Some(key), _) => Ok(key),
            (None, Some(&Config { image_key: occlum_abi::ImageKey::Public { key, .. }, .. }))
                if is_empty && access == Access::Read =>
            {
                Ok(Self { key: key.into(), file: None })
            }
            (None, _) => bail!(NO_KEY),
        }
    }

    pub fn id(&self) -> Key {
        occlum_cryptfs::key_id(&self.key)
    }

    pub fn is_for(&self, config: &Config) -> bool {
        config.key_id() == Some(self.id())
    }

    /// The key of the image that `config` names.
    pub fn of_image<'a>(&'a self, config: &'a Config) -> &'a Key {
        match &config.image_key {
            occlum_abi::ImageKey::Secret { .. } => &self.key,
            occlum_abi::ImageKey::Public { key, .. } => key,
        }
    }

    /// What gives this key to another command, with a space before it.
    pub fn option(&self) -> String {
        self.file.as_ref().map_or(String::new(), |file| format!(" --image-key {}", quoted(file)))
    }

    fn fix(&self) -> &'static str {
        match self.file {
            Some(_) => "pass the right one, or drop --image-key to use keys/image.key",
            None => "pass the right one with --image-key FILE, or restore keys/image.key",
        }
    }

    /// Adds the fix to an error that a wrong key caused.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref::<occlum_cryptfs::Error>().map(|error| error.errno) {
            Some(occlum_cryptfs::Errno::EKEYREJECTED) => anyhow!("{error:#}; {}", self.fix()),
            _ => error,
        }
    }
}

const NO_KEY: &str = "there is no keys/image.key here; pass the key with --image-key FILE";

/// Where the instance that holds the current directory has its key.
pub fn instance_key_file() -> Result<PathBuf> {
    Instance::current().ok().map(|instance| instance.image_key_file()).filter(|file| file.exists()).context(NO_KEY)
}

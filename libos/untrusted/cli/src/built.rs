//! The results of a build, opened only if they are up to date.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use occlum_abi::Config;
use serde::{Deserialize, Serialize};
use sgx_isa::Sigstruct;
use sha2::{Digest as _, Sha256};

use crate::files::{PathContext, if_exists};
use crate::instance::{Access, Instance, SETTINGS_FILE};
use crate::keys::{ImageKey, SecretKey};
use crate::manifest::Manifest;
use crate::record::Record;
use crate::settings::Settings;
use crate::signature;
use crate::text::quoted;

pub struct Built {
    pub config: Config,
    pub signature: Box<Sigstruct>,
    /// Stays the image of `config`, whatever is built later.
    pub image: File,
    /// The key files that the build was given, which no mount may show.
    pub key_files: Vec<PathBuf>,
}

/// Absolute paths. They are neither measured nor packaged.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyFiles(Vec<OsString>);

impl Record for KeyFiles {
    const HEADER: &[u8] = b"occlum-key-files v1\n";
    const MAX_SIZE: u64 = 16 << 10;
}

impl KeyFiles {
    /// Leaves out pipes, which have no lasting name.
    pub fn new<'a>(given: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let paths = given.into_iter().filter_map(|path| fs::canonicalize(path).ok());
        Self(paths.filter(|path| path.is_file()).map(Into::into).collect())
    }
}

impl Built {
    pub fn open(instance: &Instance) -> Result<Self> {
        let _lock = instance.lock_build(Access::Read)?;
        let image = if_exists(File::open(instance.image_file())).cannot("read", &instance.image_file())?;
        let (Some(config), Some(image)) = (Config::load(&instance.config_file())?, image) else {
            if instance.config_file().exists() {
                bail!("build/ is damaged, or from another version of occlum; run `occlum build`");
            }
            bail!("this instance is not built; run `occlum build`");
        };
        // An instance that was deployed without its plaintext files has nothing to be compared with.
        if instance.image_directory().exists() {
            check_up_to_date(instance, &config)?;
        }
        let signature = signature::load(instance, &config, rebuild(instance, &config))?;
        let KeyFiles(key_files) = KeyFiles::load(&instance.key_list_file())?.unwrap_or_default();
        Ok(Self { config, signature, image, key_files: key_files.into_iter().map(Into::into).collect() })
    }

    /// The key for a run: the one in `file`, or the instance's own. Gives nothing if the enclave may do without.
    pub fn key(&self, instance: &Instance, file: Option<&Path>) -> Result<Option<SecretKey>> {
        const FIX: &str = "pass it with --image-key FILE, or use --await-key";
        match (ImageKey::find(instance, file)?, file) {
            (Some(key), _) if key.is_for(&self.config) => Ok(Some(key.key)),
            (_, Some(_)) if self.config.key_id().is_none() => {
                bail!("this public package takes no key; drop --image-key")
            }
            (_, Some(file)) => {
                bail!("{} is the wrong key; pass the one that the instance was built with", quoted(file))
            }
            _ if self.config.may_start_without_key() => Ok(None),
            (Some(_), None) => bail!("this instance was built with another key than keys/image.key; {FIX}"),
            (None, None) => bail!("the key that this instance was built with is not in keys/image.key; {FIX}"),
        }
    }
}

/// How to build again.
fn rebuild(instance: &Instance, config: &Config) -> &'static str {
    match ImageKey::find(instance, None) {
        _ if !instance.image_directory().exists() => {
            "run `occlum build` where the package was made, and package it again"
        }
        Ok(Some(key)) if key.is_for(config) => "run `occlum build`",
        _ => "run `occlum build --image-key FILE`",
    }
}

fn check_up_to_date(instance: &Instance, config: &Config) -> Result<()> {
    let fix = rebuild(instance, config);
    let Some(manifest) = Manifest::load(&instance.manifest_file())? else {
        bail!("build/ is damaged, or from another version of occlum; {fix}");
    };
    let settings = instance.read_settings()?;
    if manifest.settings != Sha256::digest(&settings).as_slice() {
        Settings::parse(&settings)?;
        bail!("{SETTINGS_FILE} has changed since the build; {fix}");
    }
    match manifest.first_change(instance)? {
        Some(change) => bail!("{} {} since the build; {fix}", quoted(change.path), change.how),
        None => Ok(()),
    }
}

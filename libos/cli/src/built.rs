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
use crate::keys::{Key, OWNER_KEY};
use crate::manifest::Manifest;
use crate::record::Record;
use crate::settings::Settings;
use crate::signature;
use crate::text::quoted;

pub struct Built {
    pub config: Config,
    pub signature: Sigstruct,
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
        let signature = signature::load(instance, &config, rebuild(&config))?;
        let KeyFiles(key_files) = KeyFiles::load(&instance.key_list_file())?.unwrap_or_default();
        Ok(Self { config, signature, image, key_files: key_files.into_iter().map(Into::into).collect() })
    }

    /// Reads the owner's key, and checks that the build has one exactly if `file` is given, and that it is this one.
    pub fn owner_key(&self, file: Option<&Path>) -> Result<Option<Key>> {
        match (&self.config.image_key, file) {
            (occlum_abi::ImageKey::Default(_), None) => Ok(None),
            (occlum_abi::ImageKey::Default(_), Some(file)) => bail!(
                "this instance was built without an owner's key; drop --image-key, or run `occlum build --image-key {}`",
                quoted(file)
            ),
            (occlum_abi::ImageKey::Owner { .. }, None) => {
                bail!("this instance was built with an owner's key; pass it with --image-key FILE, or use --await-key")
            }
            (occlum_abi::ImageKey::Owner { id }, Some(file)) => match OWNER_KEY.read(file)? {
                key if occlum_cryptfs::key_id(&key) == *id => Ok(Some(key)),
                _ => bail!("{} is the wrong key; pass the one that `occlum build --image-key` was given", quoted(file)),
            },
        }
    }
}

/// How to build again.
fn rebuild(config: &Config) -> &'static str {
    match config.image_key {
        occlum_abi::ImageKey::Default(_) => "run `occlum build`",
        occlum_abi::ImageKey::Owner { .. } => "run `occlum build --image-key FILE`",
    }
}

fn check_up_to_date(instance: &Instance, config: &Config) -> Result<()> {
    let fix = rebuild(config);
    let Some(manifest) = Manifest::load(&instance.manifest_file())? else {
        bail!("build/ is damaged, or from another version of occlum; {fix}");
    };
    let settings = fs::read(instance.settings_file()).cannot("read", Path::new(SETTINGS_FILE))?;
    if manifest.settings != Sha256::digest(&settings).as_slice() {
        Settings::parse(&settings)?;
        bail!("{SETTINGS_FILE} has changed since the build; {fix}");
    }
    match manifest.tree.first_change(&instance.image_directory())? {
        Some(change) => bail!("{} {} since the build; {fix}", quoted(change.path), change.how),
        None => Ok(()),
    }
}

//! Key files. Each is created once, readable by its owner alone, and never overwritten.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
use occlum_abi::Config;

use crate::files::{self, PathContext};
use crate::instance::{Access, Instance};
use crate::record::Record;
use crate::text::{self, quoted};

pub type Key = [u8; 32];

/// More than any key file holds, so that a wrong path to a huge file or a device is refused at once.
const MAX_FILE_SIZE: u64 = 16 << 10;

/// A kind of secret key. Its file is one line: the kind's tag, a version and 64 hexadecimal digits.
#[derive(Clone, Copy)]
pub struct KeyKind {
    tag: &'static str,
    fix: &'static str,
}

/// The owner's key, under which the image and the volume are secret.
pub const OWNER_KEY: KeyKind = KeyKind { tag: "occlum-image-key", fix: "use a file from `occlum gen-image-key`" };
const DEFAULT_KEY: KeyKind = KeyKind { fix: "restore it from a backup", ..OWNER_KEY };
pub const SIMULATED_CPU_KEY: KeyKind = KeyKind { tag: "occlum-simulated-cpu-key", fix: "restore it from a backup" };

impl KeyKind {
    const VERSION: &str = "v1";

    pub fn generate(self, path: &Path) -> Result<Key> {
        let key = random_key()?;
        let line = format!("{} {} {}\n", self.tag, Self::VERSION, hex::encode(key));
        match files::create_private(path, line.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{} already exists, and a lost key is lost data; choose another name", quoted(path))
            }
            result => result.cannot("create", path).map(|()| key),
        }
    }

    pub fn read_or_generate(self, path: &Path) -> Result<Key> {
        if path.exists() { self.read(path) } else { self.generate(path) }
    }

    pub fn read(self, path: &Path) -> Result<Key> {
        let text = read_key_file(path, self.fix)?;
        let mut key = Key::default();
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [tag, version, ..] if tag == self.tag && version != Self::VERSION => {
                bail!("{} is a key of format {version}; use the occlum that made it", quoted(path))
            }
            [tag, _, digits] if tag == self.tag && hex::decode_to_slice(digits, &mut key).is_ok() => Ok(key),
            _ => bail!("{} does not hold an {}; {}", quoted(path), self.tag, self.fix),
        }
    }
}

/// The key of the image and the volume.
pub struct ImageKey {
    pub key: Key,
    pub is_owners: bool,
}

impl ImageKey {
    /// The owner's key if its file is given, and otherwise the instance's default key, which is made on first use.
    pub fn load(instance: &Instance, owner_key_file: Option<&Path>) -> Result<Self> {
        let key = match owner_key_file {
            Some(path) => OWNER_KEY.read(path)?,
            None => default_key(instance)?,
        };
        Ok(Self { key, is_owners: owner_key_file.is_some() })
    }

    /// The key for a command that opens the volume from outside the enclave. `config` is the last build's.
    pub fn for_storage(instance: &Instance, file: Option<&Path>, config: Option<&Config>, _: Access) -> Result<Self> {
        let key = Self::load(instance, file)?;
        if config.is_some_and(|config| !config.image_key_opens_volume()) {
            bail!(
                "only the enclave can open the volume of a production build that has no owner's key; use `occlum run`"
            );
        }
        // A volume that was never written takes any key, and would then be of no use to this build.
        if config.is_some_and(|config| config.image_key != key.measured())
            && instance.volume_file().metadata().map_or(0, |metadata| metadata.len()) == 0
        {
            bail!("wrong key: this instance was built with another one; {}", key.fix());
        }
        Ok(key)
    }

    /// The key of the image that `config` names.
    #[allow(dead_code)]
    pub fn of_image(&self, _: &Config) -> Key {
        self.key
    }

    fn fix(&self) -> &'static str {
        match self.is_owners {
            true => "pass the right one, or drop --image-key",
            false => "pass the owner's key with --image-key FILE",
        }
    }

    /// Adds the fix to an error that a wrong key caused.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast_ref::<occlum_cryptfs::Error>().map(|error| error.errno) {
            Some(occlum_cryptfs::Errno::EKEYREJECTED) => anyhow!("{error:#}; {}", self.fix()),
            _ => error,
        }
    }

    /// What the measured configuration says of this key.
    pub fn measured(&self) -> occlum_abi::ImageKey {
        match self.is_owners {
            true => occlum_abi::ImageKey::Owner { id: occlum_cryptfs::key_id(&self.key) },
            false => occlum_abi::ImageKey::Default(self.key),
        }
    }
}

/// An unpacked package has neither `keys/` nor `image/`, and keeps the default key in its configuration alone.
fn default_key(instance: &Instance) -> Result<Key> {
    if !instance.default_key_file().exists()
        && !instance.image_directory().exists()
        && let Some(Config { image_key: occlum_abi::ImageKey::Default(key), .. }) =
            Config::load(&instance.config_file())?
    {
        return Ok(key);
    }
    DEFAULT_KEY.read_or_generate(&instance.default_key_file())
}

/// The public half of the verifier's key. The private half is made on first use.
pub fn verifier_public_key(path: &Path) -> Result<Key> {
    if !path.exists() {
        // Without the optional public half, which OpenSSL refuses.
        let pair = KeypairBytes { secret_key: random_key()?, public_key: None };
        let pem = pair.to_pkcs8_pem(LineEnding::LF).map_err(|error| anyhow!("cannot encode a key: {error}"))?;
        files::create_private(path, pem.as_bytes()).cannot("create", path)?;
    }
    let pem = fs::read(path).cannot("read", path)?;
    let key = SigningKey::from_pkcs8_pem(&String::from_utf8_lossy(&pem)).ok().with_context(|| {
        format!("{} is not an Ed25519 key in PKCS#8 PEM; delete it to get a new one, which loses no data", quoted(path))
    })?;
    Ok(key.verifying_key().to_bytes())
}

/// The key that signs the enclave: the one in `file`, or else the instance's own, which is made on first use.
pub fn signing_key(instance: &Instance, file: Option<&Path>) -> Result<occlum_sign::SigningKey> {
    const FIX: &str = "make one with `openssl genrsa -3 3072`";
    let default = instance.signing_key_file();
    if file.is_none() && !default.exists() {
        let key = occlum_sign::SigningKey::generate();
        files::create_private(&default, key.to_pem().as_bytes()).cannot("create", &default)?;
        eprintln!("Made keys/enclave.pem, which signs the enclave. Keep a copy: the volume is sealed to it.");
        return Ok(key);
    }
    let (path, fix) = file.map_or((&*default, "restore it from a backup"), |file| (file, FIX));
    let key = occlum_sign::SigningKey::from_pem(read_key_file(path, fix)?.trim());
    key.map_err(|problem| anyhow!("{} {problem}; {fix}", quoted(path)))
}

/// The file's text, which is empty if it is not text.
fn read_key_file(path: &Path, fix: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_SIZE).read_to_end(&mut bytes));
    read.map_err(|error| anyhow!("cannot read the key {}: {error}; {fix}", quoted(path)))?;
    Ok(text::decode(&bytes).unwrap_or_default().into_owned())
}

pub fn random_key() -> Result<Key> {
    let mut key = Key::default();
    getrandom::fill(&mut key).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(key)
}

//! Key files. Each is created once, readable by its owner alone, and never overwritten.

mod image;
pub mod rekey;

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use ed25519_dalek::SigningKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey, KeypairBytes};
pub use occlum_cryptfs::{Key, SecretKey};
use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

pub use self::image::{ImageKey, instance_key_file};
use crate::files::{self, PathContext};
use crate::instance::Instance;
use crate::text::{self, quoted};

/// More than any key file holds, so that a wrong path to a huge file or a device is refused at once.
const MAX_FILE_SIZE: usize = 16 << 10;

/// A kind of secret key. Its file is one line: the kind's tag, a version and 64 hexadecimal digits.
#[derive(Clone, Copy)]
pub struct KeyKind {
    tag: &'static str,
    fix: &'static str,
}

/// The key of the image and the volume, in a file that the user names.
pub const OWNER_KEY: KeyKind = KeyKind { tag: "occlum-image-key", fix: "use a file from `occlum gen-image-key`" };
/// The same, in `keys/`.
pub const INSTANCE_KEY: KeyKind = KeyKind { fix: "restore it from a backup", ..OWNER_KEY };
pub const SIMULATED_CPU_KEY: KeyKind = KeyKind { tag: "occlum-simulated-cpu-key", fix: "restore it from a backup" };

impl KeyKind {
    const VERSION: &str = "v1";

    pub fn generate(self, path: &Path) -> Result<SecretKey> {
        let key = random_key()?;
        self.store(path, &key).map(|()| key)
    }

    fn store(self, path: &Path, key: &Key) -> Result<()> {
        // `format!` would grow its string, and leave copies behind.
        let digits = Zeroizing::new(hex::encode(key));
        let line = Zeroizing::new([self.tag, " ", Self::VERSION, " ", &digits, "\n"].concat());
        match files::create_private(path, line.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{} already exists, and a lost key is lost data; choose another name", quoted(path))
            }
            result => result.cannot("create", path),
        }
    }

    pub fn read_or_generate(self, path: &Path) -> Result<SecretKey> {
        if path.exists() { self.read(path) } else { self.generate(path) }
    }

    pub fn read(self, path: &Path) -> Result<SecretKey> {
        let text = read_key_file(path, self.fix)?;
        let mut key = SecretKey::default();
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            [tag, version, ..] if tag == self.tag && version != Self::VERSION => {
                bail!("{} is a key of format {version}; use the occlum that made it", quoted(path))
            }
            [tag, _, digits] if tag == self.tag && hex::decode_to_slice(digits, &mut *key).is_ok() => Ok(key),
            _ => bail!("{} does not hold an {}; {}", quoted(path), self.tag, self.fix),
        }
    }
}

/// The public half of the verifier's key.
///
/// The private half is made on first use. It follows from the two other keys, so that two checkouts that share those
/// have one measurement. The image's key alone would not do, since a host that is given it could then sign programs.
pub fn verifier_public_key(instance: &Instance, signing_key: &occlum_sign::SigningKey, image_key: &Key) -> Result<Key> {
    let path = instance.verifier_key_file();
    if !path.exists() {
        let secret = Sha256::new().chain_update("occlum verifier key").chain_update(signing_key.to_pem().as_bytes());
        // Without the optional public half, which OpenSSL refuses.
        let pair = KeypairBytes { secret_key: secret.chain_update(image_key).finalize().into(), public_key: None };
        let pem = pair.to_pkcs8_pem(LineEnding::LF).map_err(|error| anyhow!("cannot encode a key: {error}"))?;
        files::create_private(&path, pem.as_bytes()).cannot("create", &path)?;
    }
    const FIX: &str = "delete it to get a new one, which loses no data";
    verifier_key_in(&read_key_file(&path, FIX)?)
        .with_context(|| format!("{} is not an Ed25519 key in PKCS#8 PEM; {FIX}", quoted(&path)))
}

/// The public half of the Ed25519 key in `pem`.
pub fn verifier_key_in(pem: &str) -> Option<Key> {
    Some(SigningKey::from_pkcs8_pem(pem).ok()?.verifying_key().to_bytes())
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

/// The file's text. One that is not text is left for the caller to refuse, as holding no key.
fn read_key_file(path: &Path, fix: &str) -> Result<Zeroizing<String>> {
    let bytes = files::read_secret(path, MAX_FILE_SIZE)
        .map_err(|error| anyhow!("cannot read the key {}: {error}; {fix}", quoted(path)))?;
    Ok(text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes)).into_owned().into())
}

pub fn random_key() -> Result<SecretKey> {
    let mut key = SecretKey::default();
    getrandom::fill(&mut *key).map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
    Ok(key)
}

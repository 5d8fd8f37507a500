//! The enclave of a public package, which starts without a key.
//!
//! Its image is under a key of its own, which the measured configuration holds and which protects nothing else.

use std::path::Path;

use anyhow::{Result, bail};
use occlum_abi::{Config, SealingPolicy};

use crate::build;
use crate::built::Built;
use crate::instance::{IMAGE_DIRECTORY, Instance};
use crate::keys::{self, ImageKey};
use crate::signature::Enclave;

/// Makes the instance's build again, in files that have no names.
pub fn build(instance: &Instance, built: Built, image_key: Option<&Path>, sign_key: Option<&Path>) -> Result<Built> {
    const OTHER_SIGNER: &str = "a public package is signed anew; pass the key that signed the build with --sign-key";
    if !instance.image_directory().exists() {
        bail!("a public package is made from {IMAGE_DIRECTORY}/; make it where the instance was built");
    }
    if sign_key.is_none() && !instance.signing_key_file().exists() {
        bail!(OTHER_SIGNER);
    }
    let signing_key = keys::signing_key(instance, sign_key)?;
    if signing_key.mrsigner() != occlum_sign::mrsigner(&built.signature) {
        bail!(OTHER_SIGNER);
    }
    let owner = match (image_key, built.config.sealing) {
        (Some(_), _) => Some(ImageKey::choose(instance, image_key)?.id()),
        // Whoever signs can reach the data anyway, so a key of theirs gives them nothing but a way to recover it.
        (None, SealingPolicy::Signer) => built.config.key_id(),
        (None, SealingPolicy::Measurement) => None,
    };
    if owner.is_none() && !built.config.secrets.is_empty() {
        bail!("secrets come with the owner's key, and this public package would take none; pass one with --image-key");
    }
    let key = keys::random_key()?;
    let (image_root, image) = build::image_under(instance, &built.config, &key)?;
    let config = Config { image_root, image_key: occlum_abi::ImageKey::Public { key: *key, owner }, ..built.config };
    let signature = Enclave::read()?.sign(&config, &signing_key)?;
    Ok(Built { config, signature: Box::new(signature), image: image.file().try_clone()?, ..built })
}

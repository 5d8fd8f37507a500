//! The verifier's signature on a program (see docs/abi.md).

use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest, Sha256};
use spin::Once;

use crate::prelude::*;

pub(super) const TRAILER_SIZE: usize = 80;
const MAGIC: &[u8; 8] = b"OCCLSIG1";
const RULES_VERSION: u32 = 1;

static KEY: Once<[u8; 32]> = Once::new();

pub fn set_verifier_key(key: [u8; 32]) {
    KEY.call_once(|| key);
}

/// Returns the part of `signed` that the signature covers.
pub(super) fn check(signed: &[u8]) -> Result<&[u8]> {
    let trailer = signed.split_last_chunk::<TRAILER_SIZE>().filter(|(_, trailer)| trailer.ends_with(MAGIC));
    let (file, trailer) = trailer.ok_or(EACCES.because("the verifier has not signed this program"))?;
    let (signature, claims) = trailer.split_first_chunk::<64>().expect("the trailer starts with the signature");
    if claims[..4] != (super::guards() as u32).to_le_bytes() || claims[4..8] != RULES_VERSION.to_le_bytes() {
        return Err(EACCES.because("the program is signed for another kind of guard, or under other rules"));
    }
    let message = [claims, &Sha256::digest(file)].concat();
    let key = KEY.get().and_then(|key| VerifyingKey::from_bytes(key).ok());
    match key.is_some_and(|key| key.verify_strict(&message, &Signature::from_bytes(signature)).is_ok()) {
        true => Ok(file),
        false => Err(EACCES.because("the program was changed after it was signed, or signed with another key")),
    }
}

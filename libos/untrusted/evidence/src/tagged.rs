//! TCG DICE's tagged evidence, as interoperable RA-TLS defines it for SGX. It is CBOR, and each level is serialised
//! inside a byte string of the one above:
//!
//! ```text
//! evidence = 60000([quote, claims])       the quote's report data starts with SHA-256(claims)
//! claims   = {"pubkey-hash": entry, ...}  other claims are ignored
//! entry    = [algorithm, digest]          of the certificate's SubjectPublicKeyInfo
//! ```

use anyhow::{Context, Result, bail, ensure};
use minicbor::Decoder;
use ring::digest::{Algorithm, SHA256, SHA384, SHA512, digest};

/// The tags after it are for reports, which only the same machine can check.
const QUOTE_TAG: u64 = 60000;
const KEY_CLAIM: &str = "pubkey-hash";

pub struct Tagged<'a> {
    pub quote: &'a [u8],
    pub claims: &'a [u8],
    algorithm: &'static Algorithm,
    key_digest: &'a [u8],
}

impl<'a> Tagged<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (quote, claims) = whole(bytes, |evidence| {
            let tag = evidence.tag()?.as_u64();
            ensure!(tag == QUOTE_TAG, "it has the tag {tag}, and a quote has {QUOTE_TAG}");
            ensure!(evidence.array()? == Some(2), "it is not a pair of a quote and claims");
            Ok((evidence.bytes()?, evidence.bytes()?))
        })?;
        let (algorithm, key_digest) = whole(whole(claims, key_claim)?, hash_entry)?;
        Ok(Self { quote, claims, algorithm, key_digest })
    }

    pub fn names(&self, public_key: &[u8]) -> bool {
        digest(self.algorithm, public_key).as_ref() == self.key_digest
    }
}

fn whole<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Decoder<'a>) -> Result<T>) -> Result<T> {
    let mut decoder = Decoder::new(bytes);
    let value = read(&mut decoder)?;
    ensure!(decoder.position() == bytes.len(), "it has bytes left over");
    Ok(value)
}

fn key_claim<'a>(claims: &mut Decoder<'a>) -> Result<&'a [u8]> {
    let mut found = None;
    for _ in 0..claims.map()?.context("its claims have no count")? {
        if claims.str()? != KEY_CLAIM {
            claims.skip()?;
        } else if found.replace(claims.bytes()?).is_some() {
            bail!("it has the claim {KEY_CLAIM} twice");
        }
    }
    found.with_context(|| format!("it has no claim {KEY_CLAIM}, so it vouches for no key"))
}

fn hash_entry<'a>(entry: &mut Decoder<'a>) -> Result<(&'static Algorithm, &'a [u8])> {
    ensure!(entry.array()? == Some(2), "its {KEY_CLAIM} is not a pair of an algorithm and a digest");
    // The numbers are from IANA's Named Information Hash Algorithm Registry.
    let algorithm = match entry.u64()? {
        1 => &SHA256,
        7 => &SHA384,
        8 => &SHA512,
        other => bail!("its {KEY_CLAIM} uses algorithm {other}, and not SHA-256, SHA-384 or SHA-512"),
    };
    Ok((algorithm, entry.bytes()?))
}

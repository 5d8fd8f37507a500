//! Reads a private key as people have it, and writes it as the shield reads it: PKCS#8 in PEM.

use anyhow::{Result, anyhow, bail};
use ed25519_dalek::pkcs8::KeypairBytes;
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::der::{Decode, Encode};
use pkcs8::{AlgorithmIdentifierRef, LineEnding, ObjectIdentifier, PrivateKeyInfoRef};
use zeroize::Zeroizing;

use crate::text;

/// Enough for a key with a long chain of certificates beside it.
pub const MAX_FILE_SIZE: usize = 64 << 10;
pub const HANDLE_LABEL: &str = "OCCLUM KEY";

const EC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const CURVES: [(&str, ObjectIdentifier); 3] = [
    ("P-256", ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7")),
    ("P-384", ObjectIdentifier::new_unwrap("1.3.132.0.34")),
    ("P-521", ObjectIdentifier::new_unwrap("1.3.132.0.35")),
];

const KINDS: &str = "the shield takes RSA of 2048 to 8192 bits, ECDSA on the named curves P-256, P-384 and P-521, \
                     and Ed25519";
const DECRYPT: &str = "pipe it in with `openssl pkey -in FILE | occlum key import - --name NAME`";
const DAMAGED: &str = "holds a damaged key; check it with `openssl pkey -check -noout -in FILE`";

pub struct PrivateKey {
    /// As in "RSA-2048".
    pub kind: String,
    pub pem: Zeroizing<String>,
    /// The same in any encoding of the key.
    secret: Zeroizing<Vec<u8>>,
}

impl PrivateKey {
    /// An error reads on from the file's name.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            bail!("is empty; give a private key");
        }
        if bytes.len() > MAX_FILE_SIZE {
            bail!("is larger than 64 KiB, and so is no key; give the file of a private key");
        }
        let Some(blocks) = blocks_of(bytes) else { return Self::from_der(bytes) };
        let blocks = blocks.map_err(|_| anyhow!("is damaged PEM; copy it again, with its BEGIN and END lines"))?;
        match blocks.iter().filter(|block| block.tag().ends_with("PRIVATE KEY")).collect::<Vec<_>>()[..] {
            [block] => Self::from_block(block),
            [_, _, ..] => bail!("holds several private keys; put each in a file of its own"),
            [] => bail!("{}; give the file that says PRIVATE KEY", what_else(&blocks)),
        }
    }

    /// Whether a file has this key, among whatever else.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let is_same = |other: Result<Self>| other.is_ok_and(|other| other.secret == self.secret);
        match blocks_of(bytes) {
            Some(blocks) => blocks.iter().flatten().any(|block| is_same(Self::from_block(block))),
            None => is_same(Self::from_der(bytes)),
        }
    }

    fn from_block(block: &pem::Pem) -> Result<Self> {
        match block.tag() {
            "OPENSSH PRIVATE KEY" => bail!("is a key for SSH; give the key of a TLS certificate"),
            tag if tag.starts_with("ENCRYPTED") || block.headers().get("DEK-Info").is_some() => {
                bail!("is encrypted; {DECRYPT}")
            }
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" => {
                Self::from_structure(block.contents()).unwrap_or_else(|| bail!("{DAMAGED}"))
            }
            _ => bail!("holds another kind of key; {KINDS}"),
        }
    }

    fn from_der(bytes: &[u8]) -> Result<Self> {
        Self::from_structure(bytes).unwrap_or_else(|| {
            bail!(
                "holds no private key in PEM or DER. If it is encrypted, {DECRYPT}; for PKCS#12, start with \
                 `openssl pkcs12 -nocerts -noenc -in FILE` instead"
            )
        })
    }

    /// `None` if the bytes are not PKCS#8, PKCS#1 or SEC 1.
    fn from_structure(der: &[u8]) -> Option<Result<Self>> {
        if let Ok(info) = PrivateKeyInfoRef::from_der(der) {
            return Some(Self::new(info.algorithm, info.private_key.as_bytes()));
        }
        if pkcs1::RsaPrivateKeyRef::from_der(der).is_ok() {
            return Some(Self::new(pkcs1::ALGORITHM_ID, der));
        }
        let curve = sec1::EcPrivateKey::from_der(der).ok()?.parameters.and_then(|it| it.named_curve());
        Some(Self::new(AlgorithmIdentifierRef { oid: EC, parameters: curve.as_ref().map(AnyRef::from) }, der))
    }

    /// Leaves out the optional public half of PKCS#8, which OpenSSL refuses.
    fn new(algorithm: AlgorithmIdentifierRef, inner: &[u8]) -> Result<Self> {
        let info = PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(inner)?);
        let curve = CURVES.iter().find(|(_, oid)| algorithm.assert_oids(EC, *oid).is_ok());
        let (kind, secret) = if algorithm.oid == pkcs1::ALGORITHM_OID {
            let key = pkcs1::RsaPrivateKeyRef::from_der(inner).map_err(|_| anyhow!(DAMAGED))?;
            let modulus = key.modulus.as_bytes();
            let bits = 8 * modulus.len() - modulus.first().map_or(0, |top| top.leading_zeros() as usize);
            if !(2048..=8192).contains(&bits) {
                bail!("holds an RSA key of {bits} bits; {KINDS}");
            }
            (format!("RSA-{bits}"), key.private_exponent.as_bytes().to_vec())
        } else if let Some((name, _)) = curve {
            let key = sec1::EcPrivateKey::from_der(inner).map_err(|_| anyhow!(DAMAGED))?;
            (format!("ECDSA {name}"), key.private_key.to_vec())
        } else if let Ok(pair) = KeypairBytes::try_from(info.clone()) {
            ("Ed25519".into(), pair.secret_key.to_vec())
        } else {
            bail!("holds another kind of key; {KINDS}");
        };
        Ok(Self { kind, pem: to_pem("PRIVATE KEY", &Zeroizing::new(info.to_der()?))?, secret: secret.into() })
    }
}

pub fn to_pem(label: &str, bytes: &[u8]) -> Result<Zeroizing<String>> {
    Ok(pkcs8::der::pem::encode_string(label, LineEnding::LF, bytes).map_err(|error| anyhow!("{error}"))?.into())
}

/// `None` if the file is not PEM.
fn blocks_of(bytes: &[u8]) -> Option<pem::Result<Vec<pem::Pem>>> {
    let text = text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
    text.contains("-----BEGIN ").then(|| pem::parse_many(&*text))
}

fn what_else(blocks: &[pem::Pem]) -> &'static str {
    match blocks.first().map(pem::Pem::tag) {
        Some(HANDLE_LABEL) => "is a handle file, which only names a key",
        Some(tag) if tag.ends_with("CERTIFICATE") => "holds a certificate, but not its key",
        Some(tag) if tag.ends_with("REQUEST") => "holds a request for a certificate, but not its key",
        Some(tag) if tag.ends_with("PUBLIC KEY") => "holds only a public key",
        Some(_) => "holds no private key",
        None => "is cut short before its END line",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_changed_or_missing_byte_causes_a_panic() {
        let ed25519 = [&hex::decode("302e020100300506032b657004220420").unwrap()[..], &[7; 32]].concat();
        let p256 =
            [&b"\x30\x31\x02\x01\x01\x04\x20"[..], &[7; 32], b"\xa0\x0a\x06\x08", CURVES[0].1.as_bytes()].concat();
        let in_pem = to_pem("EC PRIVATE KEY", &p256).unwrap().as_bytes().to_vec();
        for (sample, kind) in [(ed25519, "Ed25519"), (p256, "ECDSA P-256"), (in_pem, "ECDSA P-256")] {
            assert_eq!(PrivateKey::parse(&sample).unwrap().kind, kind);
            for at in 0..sample.len() {
                crate::fuzzing::private_key(&sample[..at]);
                for byte in [0, 1, b'\n', b'-', b':', 0x30, 0x80, 0xff] {
                    crate::fuzzing::private_key(&[&sample[..at], &[byte], &sample[at + 1..]].concat());
                }
            }
        }
    }
}

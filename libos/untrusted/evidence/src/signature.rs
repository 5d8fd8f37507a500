//! A certificate's signature by its own key. The quote covers only the key, so this is what covers the names and dates.

use anyhow::{Context, Result, ensure};
use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use x509_cert::Certificate;
use x509_cert::der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::der::{Decode, Encode};

const P256: &str = "1.2.840.10045.3.1.7";
const P384: &str = "1.3.132.0.34";
const ECDSA_SHA256: &str = "1.2.840.10045.4.3.2";
const ECDSA_SHA384: &str = "1.2.840.10045.4.3.3";
const ED25519: &str = "1.3.101.112";
const RSA: &str = "1.2.840.113549.1.1.1";
const RSA_SHA1: &str = "1.2.840.113549.1.1.5";
const RSA_SHA256: &str = "1.2.840.113549.1.1.11";
const RSA_SHA384: &str = "1.2.840.113549.1.1.12";
const RSA_SHA512: &str = "1.2.840.113549.1.1.13";

/// `key` is the curve, or else the kind of key.
fn algorithm(key: &str, signed_with: &str) -> Option<&'static dyn VerificationAlgorithm> {
    Some(match (key, signed_with) {
        (P256, ECDSA_SHA256) => &signature::ECDSA_P256_SHA256_ASN1,
        (P256, ECDSA_SHA384) => &signature::ECDSA_P256_SHA384_ASN1,
        (P384, ECDSA_SHA256) => &signature::ECDSA_P384_SHA256_ASN1,
        (P384, ECDSA_SHA384) => &signature::ECDSA_P384_SHA384_ASN1,
        (ED25519, ED25519) => &signature::ED25519,
        // The original Occlum signs with SHA-1. A collision could change a name or a date, but not the key.
        (RSA, RSA_SHA1) => &signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
        (RSA, RSA_SHA256) => &signature::RSA_PKCS1_2048_8192_SHA256,
        (RSA, RSA_SHA384) => &signature::RSA_PKCS1_2048_8192_SHA384,
        (RSA, RSA_SHA512) => &signature::RSA_PKCS1_2048_8192_SHA512,
        _ => return None,
    })
}

/// `der` is what `certificate` was read from.
pub fn check(certificate: &Certificate, der: &[u8]) -> Result<()> {
    let key = certificate.tbs_certificate().subject_public_key_info();
    let curve = key.algorithm.parameters.as_ref().and_then(|curve| curve.decode_as::<ObjectIdentifier>().ok());
    let (kind, signed_with) = (curve.unwrap_or(key.algorithm.oid), certificate.signature_algorithm().oid);
    let algorithm = algorithm(&kind.to_string(), &signed_with.to_string()).with_context(|| {
        format!(
            "the certificate's key ({kind}) and signature ({signed_with}) cannot be checked; it must be self-signed \
             with ECDSA on P-256 or P-384, Ed25519 or RSA"
        )
    })?;
    // Encoding the parsed form again could spell its dates in another way.
    let signed = Vec::<AnyRef>::from_der(der)?.first().context("the certificate is empty")?.to_der()?;
    let key = UnparsedPublicKey::new(algorithm, key.subject_public_key.raw_bytes());
    ensure!(
        certificate.signature_algorithm() == certificate.tbs_certificate().signature()
            && certificate.signature().as_bytes().is_some_and(|signature| key.verify(&signed, signature).is_ok()),
        "the certificate is not signed by its own key; get the one that the enclave made"
    );
    Ok(())
}

//! The key that signs an enclave, and the signature in a `SIGSTRUCT`.
//!
//! SGX takes only RSA-3072 with the exponent 3, PKCS#1 v1.5 and SHA-256. Its numbers are little-endian, and a signature
//! comes with two quotients that let the CPU check it without dividing.

#![forbid(unsafe_code)]

use std::{fmt, thread};

use crypto_bigint::{BoxedUint, ConcatenatingMul, NonZero, U1536};
use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, sieve_and_find};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::rand_core::UnwrapErr;
use rsa::sha2::{Digest, Sha256};
use rsa::traits::PublicKeyParts;
use rsa::{PrivateKey, PublicKey};
use sgx_isa::Sigstruct;
use zeroize::Zeroizing;

const BITS: u32 = 3072;
const EXPONENT: u32 = 3;

/// A number as a `SIGSTRUCT` holds it.
type Number = [u8; BITS as usize / 8];

pub struct SigningKey(PrivateKey);

/// Why a file's key cannot sign an enclave.
#[derive(Debug, PartialEq, Eq)]
pub enum KeyError {
    Format,
    Size(u32),
    Exponent,
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Format => write!(f, "is not an RSA private key in PEM with no passphrase"),
            Self::Size(bits) => write!(f, "has {bits} bits, and SGX takes only {BITS}"),
            Self::Exponent => write!(f, "does not have the exponent {EXPONENT}, which SGX requires"),
        }
    }
}

impl SigningKey {
    /// Finds the primes apart from `rsa`, which would discard three pairs in four for this exponent.
    pub fn generate() -> Self {
        let other = thread::spawn(random_prime);
        let (p, q) = (random_prime(), other.join().expect("the search does not panic"));
        Self(PrivateKey::from_p_q(p, q, EXPONENT.into()).expect("the primes suit the exponent"))
    }

    /// Reads PKCS#8 or PKCS#1, which are what OpenSSL 3 and its forerunners write.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        let key = PrivateKey::from_pkcs8_pem(pem).or_else(|_| PrivateKey::from_pkcs1_pem(pem));
        match key.map_err(|_| KeyError::Format)? {
            key if key.n().bit_width() != BITS => Err(KeyError::Size(key.n().bit_width())),
            key if *key.e() != BoxedUint::from(EXPONENT) => Err(KeyError::Exponent),
            key => Ok(Self(key)),
        }
    }

    pub fn to_pem(&self) -> Zeroizing<String> {
        self.0.to_pkcs8_pem(LineEnding::LF).expect("a key with two primes can be encoded")
    }

    /// `MRSIGNER` of the enclaves that this key signs.
    pub fn mrsigner(&self) -> [u8; 32] {
        Sha256::digest(to_number(self.0.n())).into()
    }

    /// Fills in the key and the signature. The same body always gets the same ones.
    pub fn sign(&self, body: Sigstruct) -> Sigstruct {
        let signature = self.0.pkcs1v15_sign::<Sha256>(&signed_bytes(&body)).expect("the key is large enough");
        let signature = BoxedUint::from_be_slice(&signature, BITS).expect("a signature is as long as its key");
        let (q1, q2) = quotients(&signature, self.0.n());
        let (modulus, signature) = (to_number(self.0.n()), to_number(&signature));
        Sigstruct { modulus, exponent: EXPONENT, signature, q1, q2, ..body }
    }
}

/// `MRSIGNER` of the enclave that `sigstruct` signs.
pub fn mrsigner(sigstruct: &Sigstruct) -> [u8; 32] {
    Sha256::digest(sigstruct.modulus).into()
}

/// Whether the signature and its quotients are right, under the key that `sigstruct` holds.
pub fn is_signed(sigstruct: &Sigstruct) -> bool {
    let Ok(key) = PublicKey::new(from_number(&sigstruct.modulus), EXPONENT.into()) else {
        return false;
    };
    let signature = from_number(&sigstruct.signature);
    sigstruct.exponent == EXPONENT
        && key.pkcs1v15_verify::<Sha256>(&signed_bytes(sigstruct), &signature.to_be_bytes()).is_ok()
        && quotients(&signature, key.n()) == (sigstruct.q1, sigstruct.q2)
}

/// A prime of half the key's size for which the exponent has an inverse.
fn random_prime() -> BoxedUint {
    let sieve = SmallFactorsSieveFactory::new(Flavor::Any, BITS / 2, SetBits::TwoMsb).expect("the size is valid");
    let three = NonZero::new(EXPONENT.into()).expect("three is not zero");
    let suits = |candidate: &U1536| candidate.rem_limb(three).0 == 2 && is_prime(Flavor::Any, candidate);
    let found = sieve_and_find(&mut UnwrapErr(getrandom::SysRng), sieve, |_, candidate| suits(candidate));
    found.ok().flatten().expect("the sieve never runs out").into()
}

fn signed_bytes(sigstruct: &Sigstruct) -> Vec<u8> {
    let (header, body) = sigstruct.signature_data();
    [header, body].concat()
}

/// ⌊s²/m⌋ and ⌊s·(s² mod m)/m⌋, for a signature s below the modulus m.
fn quotients(signature: &BoxedUint, modulus: &NonZero<BoxedUint>) -> (Number, Number) {
    let (first, remainder) = signature.concatenating_mul(signature).div_rem_vartime(modulus);
    let (second, _) = signature.concatenating_mul(&remainder).div_rem_vartime(modulus);
    (to_number(&first), to_number(&second))
}

fn to_number(value: &BoxedUint) -> Number {
    *value.to_le_bytes().first_chunk().expect("every value has at least the key's precision")
}

fn from_number(number: &Number) -> BoxedUint {
    BoxedUint::from_le_slice(number, BITS).expect("a number has the key's precision")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_signs_and_every_signed_or_derived_byte_counts() {
        let key = SigningKey::from_pem(&SigningKey::generate().to_pem()).unwrap();
        let signed = key.sign(Sigstruct { isvsvn: 3, ..Sigstruct::default() });
        assert!(is_signed(&signed));
        assert_eq!(mrsigner(&signed), key.mrsigner());

        let unsigned_padding = 1028..1040;
        for offset in (0..Sigstruct::UNPADDED_SIZE).step_by(13).filter(|offset| !unsigned_padding.contains(offset)) {
            let mut bytes = signed.as_ref().to_vec();
            bytes[offset] ^= 1;
            assert!(!is_signed(&Sigstruct::try_copy_from(&bytes).unwrap()), "byte {offset}");
        }
        assert!(!is_signed(&Sigstruct::default()));
    }
}

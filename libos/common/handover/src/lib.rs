//! How an owner's key and secrets reach an attested enclave, past a hostile host. `docs/internals/protocols.md` has the
//! messages.
//!
//! The enclave puts a fresh X25519 key in a quote. The owner checks the quote and encrypts to that key, and the enclave
//! answers with a receipt that only those two can compute. The enclave needs no proof of who the owner is: it takes
//! only the key whose identity is measured, and secrets only together with that.
//!
//! The encryption is HPKE (RFC 9180) in its base mode, and the receipts are secrets exported from its context.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

use alloc::string::String;
use alloc::vec::Vec;

use hpke::aead::{AeadTag, AesGcm128};
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::rand_core::CryptoRng;
use hpke::{Deserializable, HpkeError, Kem, OpModeR, OpModeS, Serializable};
use zeroize::Zeroizing;

/// What the host sends before the quote.
pub const GREETING: &[u8] = b"occlum-key-request v3\n";

/// Opens the report data of a request, whose other half is the enclave's public key. The LibOS makes no report over
/// such data for a SIP, which could otherwise have the owner's key sent to itself.
const REQUEST_TAG: [u8; 32] = *b"occlum asks for the owner's key1";

/// The most bytes that the secrets of a grant can have together.
pub const MAX_SECRETS_SIZE: usize = 1 << 20;
/// A reply is the encapsulated key, the encrypted [`Grant`], and its tag. Their names, which are measured, take far
/// less than the secrets can.
pub const MAX_REPLY: usize = 2 * MAX_SECRETS_SIZE;
/// A grant is padded to a multiple of this, so that the host does not learn how long a password is.
const PADDING: usize = 4096;

pub type Receipt = [u8; 32];

/// What an owner hands over.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: Zeroizing<[u8; 32]>,
    /// The root digest that the volume must have.
    pub volume_root: Option<[u8; 32]>,
    pub secrets: Vec<Delivered>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Delivered {
    /// As in the settings.
    pub name: String,
    pub contents: Zeroizing<Vec<u8>>,
}

impl Grant {
    fn encode(&self) -> Zeroizing<Vec<u8>> {
        let secrets: Vec<_> = self.secrets.iter().map(|secret| (&secret.name, &*secret.contents)).collect();
        occlum_abi::encode(&(&*self.key, self.volume_root, secrets)).into()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (key, volume_root, secrets): ([u8; 32], _, Vec<(String, Vec<u8>)>) = occlum_abi::decode(bytes)?;
        let secrets = secrets.into_iter().map(|(name, contents)| Delivered { name, contents: contents.into() });
        Some(Self { key: key.into(), volume_root, secrets: secrets.collect() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    WrongKey,
    /// The key is right, but the secrets are not those that the settings name.
    WrongSecrets,
}

/// Whether `report_data` asks for the owner's key.
pub fn is_request(report_data: &[u8; 64]) -> bool {
    report_data.starts_with(&REQUEST_TAG)
}

/// The receipts for one reply, which only its sender and the enclave know.
#[derive(Default)]
pub struct Session {
    accepted: Zeroizing<Receipt>,
    wrong_key: Zeroizing<Receipt>,
    wrong_secrets: Zeroizing<Receipt>,
}

impl Session {
    fn new(export: impl Fn(&[u8], &mut [u8]) -> Result<(), HpkeError>) -> Option<Self> {
        let mut session = Self::default();
        export(b"accepted", &mut *session.accepted).ok()?;
        export(b"wrong key", &mut *session.wrong_key).ok()?;
        export(b"wrong secrets", &mut *session.wrong_secrets).ok()?;
        Some(session)
    }

    pub fn receipt(&self, verdict: Verdict) -> Receipt {
        match verdict {
            Verdict::Accepted => *self.accepted,
            Verdict::WrongKey => *self.wrong_key,
            Verdict::WrongSecrets => *self.wrong_secrets,
        }
    }

    /// What the enclave says in `receipt`, or `None` if that is not from the enclave.
    pub fn verdict(&self, receipt: &Receipt) -> Option<Verdict> {
        [Verdict::Accepted, Verdict::WrongKey, Verdict::WrongSecrets]
            .into_iter()
            .find(|&verdict| self.receipt(verdict) == *receipt)
    }
}

/// The enclave's end.
pub struct Request {
    secret: <X25519 as Kem>::PrivateKey,
    public: <X25519 as Kem>::PublicKey,
}

impl Request {
    pub fn new(random: &[u8; 32]) -> Self {
        let (secret, public) = X25519::derive_keypair(random);
        Self { secret, public }
    }

    pub fn report_data(&self) -> [u8; 64] {
        [REQUEST_TAG, self.public.to_bytes().into()].as_flattened().try_into().expect("two halves")
    }

    /// `None` if the reply was altered, or is to another request.
    pub fn open(&self, reply: &[u8]) -> Option<(Grant, Session)> {
        let (encapsulated, rest) = reply.split_first_chunk::<32>()?;
        let (body, tag) = rest.split_last_chunk::<16>()?;
        let (encapsulated, tag) = (Deserializable::from_bytes(encapsulated).ok()?, AeadTag::from_bytes(tag).ok()?);
        let mut context = hpke::setup_receiver::<AesGcm128, HkdfSha256, X25519>(
            &OpModeR::Base,
            &self.secret,
            &encapsulated,
            &REQUEST_TAG,
        )
        .ok()?;
        let mut body = Zeroizing::new(body.to_vec());
        context.open_inout_detached((&mut body[..]).into(), &[], &tag).ok()?;
        Some((Grant::decode(&body)?, Session::new(|purpose, receipt| context.export(purpose, receipt))?))
    }
}

/// The owner's end, for the report data of a quote that has been checked. `None` if that is not a request, or if its
/// key has a small order, which would make the secret public.
pub fn reply(report_data: &[u8; 64], grant: &Grant, random: &mut impl CryptoRng) -> Option<(Vec<u8>, Session)> {
    let enclave = Deserializable::from_bytes(report_data.strip_prefix(&REQUEST_TAG)?).ok()?;
    let (encapsulated, mut context) =
        hpke::setup_sender_with_rng::<AesGcm128, HkdfSha256, X25519>(&OpModeS::Base, &enclave, &REQUEST_TAG, random)
            .ok()?;

    let encoded = grant.encode();
    let mut body = alloc::vec![0; encoded.len().next_multiple_of(PADDING)];
    body[..encoded.len()].copy_from_slice(&encoded);
    let tag = context.seal_inout_detached((&mut body[..]).into(), &[]).ok()?;
    let reply = [&encapsulated.to_bytes()[..], &body, &tag.to_bytes()].concat();
    Some((reply, Session::new(|purpose, receipt| context.export(purpose, receipt))?))
}

#[cfg(test)]
mod tests {
    use chacha20::ChaCha20Rng;
    use hpke::rand_core::SeedableRng;

    use super::*;

    fn sample_grant() -> Grant {
        let secrets = alloc::vec![Delivered { name: "keys/site".into(), contents: b"secret".to_vec().into() }];
        Grant { key: [7; 32].into(), volume_root: Some([0; 32]), secrets }
    }

    fn reply_to(report_data: &[u8; 64]) -> Option<(Vec<u8>, Session)> {
        reply(report_data, &sample_grant(), &mut ChaCha20Rng::from_seed([2; 32]))
    }

    #[test]
    fn a_grant_reaches_only_the_enclave_that_asked_and_only_unchanged() {
        let request = Request::new(&[1; 32]);
        let (sent, owner) = reply_to(&request.report_data()).unwrap();
        let (grant, enclave) = request.open(&sent).unwrap();
        assert_eq!(grant, sample_grant());
        assert_eq!(owner.verdict(&enclave.receipt(Verdict::Accepted)), Some(Verdict::Accepted));
        assert_eq!(owner.verdict(&enclave.receipt(Verdict::WrongKey)), Some(Verdict::WrongKey));
        assert_eq!(owner.verdict(&[0; 32]), None);

        assert!(Request::new(&[3; 32]).open(&sent).is_none());
        assert!((0..sent.len()).step_by(101).all(|length| request.open(&sent[..length]).is_none()));
        // Every bit of the key, of the grant and of the tag, and some of the padding.
        let is_padding = |bit: &usize| (8 * 128..8 * (sent.len() - 16)).contains(bit);
        for bit in (0..8 * sent.len()).filter(|bit| !is_padding(bit) || bit % 509 == 0) {
            let mut altered = sent.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(request.open(&altered).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn a_reply_does_not_show_how_long_a_short_secret_is() {
        let (mut grant, data) = (sample_grant(), Request::new(&[1; 32]).report_data());
        grant.secrets[0].contents.resize(3000, 1);
        let longer = reply(&data, &grant, &mut ChaCha20Rng::from_seed([2; 32])).unwrap().0;
        assert_eq!(longer.len(), reply_to(&data).unwrap().0.len());
    }

    #[test]
    fn nothing_is_encrypted_to_other_report_data_or_to_a_key_of_small_order() {
        let mut data = Request::new(&[1; 32]).report_data();
        data[0] ^= 1;
        assert!(reply_to(&data).is_none());
        data[0] ^= 1;
        data[32..].fill(0);
        assert!(is_request(&data) && reply_to(&data).is_none());
    }
}

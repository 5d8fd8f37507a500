//! How an owner's key reaches an attested enclave, past a hostile host. `docs/identity.md` has the messages.
//!
//! The enclave puts a fresh X25519 key in a quote. The owner checks the quote and encrypts to that key, and the enclave
//! answers with a receipt that only those two can compute. The enclave needs no proof of who the owner is: it takes
//! only the key whose identity is measured.

#![no_std]
#![forbid(unsafe_code)]

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use sha2::{Digest, Sha256};

/// What the host sends before the quote.
pub const GREETING: &[u8] = b"occlum-key-request v1\n";

/// Opens the report data of a request, whose other half is the enclave's public key. The LibOS makes no report over
/// such data for a SIP, which could otherwise have the owner's key sent to itself.
const REQUEST_TAG: [u8; 32] = *b"occlum asks for the owner's key1";

/// The owner's public key, the encrypted [`Grant`], and its tag.
pub type Reply = [u8; 32 + GRANT_SIZE + 16];
pub type Receipt = [u8; 32];

const GRANT_SIZE: usize = 32 + 1 + 32;

/// What an owner hands over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: [u8; 32],
    /// The root digest that the volume must have.
    pub volume_root: Option<[u8; 32]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    WrongKey,
}

/// Whether `report_data` asks for the owner's key.
pub fn is_request(report_data: &[u8; 64]) -> bool {
    report_data.starts_with(&REQUEST_TAG)
}

/// The secret that one reply's sender shares with the enclave.
pub struct Session([u8; 32]);

impl Session {
    /// `None` if the other side's key has a small order, which would make the secret public.
    fn new(shared: MontgomeryPoint, enclave: MontgomeryPoint, owner: MontgomeryPoint) -> Option<Self> {
        let digest = Sha256::digest([REQUEST_TAG, shared.0, enclave.0, owner.0].as_flattened());
        (shared != MontgomeryPoint([0; 32])).then_some(Self(digest.into()))
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(purpose).finalize().into()
    }

    /// Its key encrypts one message, so the nonce is zero.
    fn cipher(&self) -> Aes128Gcm {
        Aes128Gcm::new_from_slice(&self.derive("grant")[..16]).expect("the length is right")
    }

    pub fn receipt(&self, verdict: Verdict) -> Receipt {
        self.derive(match verdict {
            Verdict::Accepted => "accepted",
            Verdict::WrongKey => "wrong key",
        })
    }

    /// What the enclave says in `receipt`, or `None` if that is not from the enclave.
    pub fn verdict(&self, receipt: &Receipt) -> Option<Verdict> {
        [Verdict::Accepted, Verdict::WrongKey].into_iter().find(|&verdict| self.receipt(verdict) == *receipt)
    }
}

/// The enclave's end.
pub struct Request {
    secret: [u8; 32],
    public: MontgomeryPoint,
}

impl Request {
    pub fn new(random: [u8; 32]) -> Self {
        Self { secret: random, public: MontgomeryPoint::mul_base_clamped(random) }
    }

    pub fn report_data(&self) -> [u8; 64] {
        [REQUEST_TAG, self.public.0].as_flattened().try_into().expect("two halves")
    }

    /// `None` if the reply was altered, or is to another request.
    pub fn open(&self, reply: &Reply) -> Option<(Grant, Session)> {
        let (owner, rest) = reply.split_first_chunk()?;
        let (mut grant, tag) = (*rest.first_chunk::<GRANT_SIZE>()?, rest.last_chunk::<16>()?);
        let owner = MontgomeryPoint(*owner);
        let session = Session::new(owner.mul_clamped(self.secret), self.public, owner)?;
        session.cipher().decrypt_inout_detached(&Default::default(), &[], (&mut grant[..]).into(), tag.into()).ok()?;
        let volume_root = (grant[32] != 0).then_some(*grant.last_chunk()?);
        Some((Grant { key: *grant.first_chunk()?, volume_root }, session))
    }
}

/// The owner's end, for the report data of a quote that has been checked. `None` if that is not a request.
pub fn reply(report_data: &[u8; 64], grant: &Grant, random: [u8; 32]) -> Option<(Reply, Session)> {
    let enclave = MontgomeryPoint(*report_data.strip_prefix(&REQUEST_TAG)?.first_chunk()?);
    let owner = MontgomeryPoint::mul_base_clamped(random);
    let session = Session::new(enclave.mul_clamped(random), enclave, owner)?;

    let mut reply: Reply = [0; _];
    let (public, rest) = reply.split_at_mut(32);
    let (body, tag) = rest.split_at_mut(GRANT_SIZE);
    public.copy_from_slice(&owner.0);
    body[..32].copy_from_slice(&grant.key);
    body[32] = grant.volume_root.is_some().into();
    body[33..].copy_from_slice(&grant.volume_root.unwrap_or_default());
    tag.copy_from_slice(&session.cipher().encrypt_inout_detached(&Default::default(), &[], body.into()).ok()?);
    Some((reply, session))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRANT: Grant = Grant { key: [7; 32], volume_root: Some([0; 32]) };

    #[test]
    fn a_grant_reaches_only_the_enclave_that_asked_and_only_unchanged() {
        let request = Request::new([1; 32]);
        let (sent, owner) = reply(&request.report_data(), &GRANT, [2; 32]).unwrap();
        let (grant, enclave) = request.open(&sent).unwrap();
        assert_eq!(grant, GRANT);
        assert_eq!(owner.verdict(&enclave.receipt(Verdict::WrongKey)), Some(Verdict::WrongKey));
        assert_eq!(owner.verdict(&[0; 32]), None);

        assert!(Request::new([3; 32]).open(&sent).is_none());
        for bit in 0..8 * sent.len() {
            let mut altered = sent;
            altered[bit / 8] ^= 1 << (bit % 8);
            assert!(request.open(&altered).is_none(), "bit {bit}");
        }
    }

    #[test]
    fn nothing_is_encrypted_to_other_report_data_or_to_a_key_of_small_order() {
        let mut data = Request::new([1; 32]).report_data();
        data[0] ^= 1;
        assert!(reply(&data, &GRANT, [2; 32]).is_none());
        data[0] ^= 1;
        data[32..].fill(0);
        assert!(is_request(&data) && reply(&data, &GRANT, [2; 32]).is_none());
    }
}

//! The cryptography: AES-128-GCM under keys that each encrypt one message, and HMAC-SHA-256 to derive keys.

use alloc::boxed::Box;

use aes_gcm::aes::Aes256;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use hmac::{Hmac, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use super::codec::{Reader, Writer};
use crate::Errno::EIO;
use crate::{Block, Cipher, Digest, Error, Key, Random, Result, SecretKey};

pub const TAMPERED: Error = EIO.because("a block failed authentication: it was damaged, moved or replaced on the host");

pub type Tag = [u8; 16];

/// Where a block is, and all that is needed to read and authenticate it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pointer {
    pub address: u64,
    key: [u8; 16],
    tag: Tag,
}

impl Pointer {
    pub const SIZE: usize = 40;
    /// Points at nothing. Address 0 holds a root, to which nothing points.
    pub const NONE: Self = Self { address: 0, key: [0; 16], tag: [0; 16] };

    /// Encrypts a block in place.
    pub fn seal(cipher: &dyn Cipher, address: u64, key: [u8; 16], block: &mut Block) -> Self {
        Self { address, key, tag: cipher.encrypt(&key, &nonce(address), block) }
    }

    /// Decrypts a block in place, and leaves it alone on failure.
    pub fn open(&self, cipher: &dyn Cipher, block: &mut Block) -> Result<()> {
        if cipher.decrypt(&self.key, &nonce(self.address), block, &self.tag) { Ok(()) } else { Err(TAMPERED) }
    }

    /// Stands for a block of zeros, which holds its place on the device but is never read or written.
    pub fn unwritten(address: u64) -> Self {
        Self { address, ..Self::NONE }
    }

    pub fn is_unwritten(&self) -> bool {
        self.tag == Self::NONE.tag && self.key == Self::NONE.key && !self.is_none()
    }

    pub fn is_none(&self) -> bool {
        self.address == 0
    }

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let mut bytes = [0; Self::SIZE];
        let mut writer = Writer(&mut bytes);
        writer.put(&self.address.to_le_bytes());
        writer.put(&self.key);
        writer.put(&self.tag);
        bytes
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self { address: reader.u64()?, key: reader.array()?, tag: reader.array()? })
    }
}

pub fn nonce(address: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&address.to_le_bytes());
    nonce
}

fn encrypt(key: &[u8; 16], nonce: &[u8; 12], header: &[u8], message: &mut [u8]) -> Tag {
    let tag = Aes128Gcm::new(key.into()).encrypt_inout_detached(nonce.into(), header, message.into());
    tag.expect("a block is within GCM's limits").into()
}

fn decrypt(key: &[u8; 16], nonce: &[u8; 12], header: &[u8], message: &mut [u8], tag: &Tag) -> Result<()> {
    let cipher = Aes128Gcm::new(key.into());
    cipher.decrypt_inout_detached(nonce.into(), header, message.into(), tag.into()).map_err(|_| TAMPERED)
}

/// The `aes-gcm` crate, which works on every CPU that has AES-NI.
pub struct LibraryCipher;

impl Cipher for LibraryCipher {
    fn encrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block) -> Tag {
        encrypt(key, nonce, &[], block)
    }

    fn decrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block, tag: &Tag) -> bool {
        decrypt(key, nonce, &[], block, tag).is_ok()
    }
}

/// Encrypts in place under a key derived from a long-lived one. `header` holds a fresh salt, and is authenticated.
pub fn wrap(key: &[u8], header: &[u8], message: &mut [u8]) -> Tag {
    encrypt(&wrapping_key(key, header), &nonce(0), header, message)
}

pub fn unwrap(key: &[u8], header: &[u8], message: &mut [u8], tag: &Tag) -> Result<()> {
    decrypt(&wrapping_key(key, header), &nonce(0), header, message, tag)
}

fn wrapping_key(key: &[u8], header: &[u8]) -> Zeroizing<[u8; 16]> {
    half(derive(key, "wrap", header)).into()
}

pub fn derive(key: &[u8], purpose: &str, context: &[u8]) -> SecretKey {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    let mut derived = SecretKey::default();
    derived.copy_from_slice(mac.chain_update(purpose).chain_update([0]).chain_update(context).finalize().as_bytes());
    derived
}

pub fn half(key: SecretKey) -> [u8; 16] {
    core::array::from_fn(|index| key[index])
}

pub fn hash(bytes: &[u8]) -> Digest {
    <Sha256 as sha2::Digest>::digest(bytes).into()
}

/// A key's public identity, which reveals nothing about the key.
pub fn key_id(key: &Key) -> Digest {
    *derive(key, "key id", &[])
}

/// Where new keys and salts come from.
pub enum KeySource {
    /// For a volume. RDRAND is slower than encrypting a block, so block keys come from AES in counter mode, under a
    /// seed that is drawn again after each commit.
    Fresh { random: Box<dyn Random>, stream: Option<Box<Aes256>>, counter: u128 },
    /// For an image: a function of the image key and of what is being encrypted.
    Convergent(SecretKey),
}

impl KeySource {
    pub fn fresh(random: Box<dyn Random>) -> Self {
        Self::Fresh { random, stream: None, counter: 0 }
    }

    /// A secret that differs whenever `purpose` or `content` does.
    pub fn secret(&mut self, purpose: &str, content: &[u8]) -> SecretKey {
        match self {
            Self::Fresh { random, .. } => draw(random.as_mut()),
            Self::Convergent(key) => derive(&key[..], purpose, content),
        }
    }

    pub fn block_key(&mut self, content: &[u8]) -> [u8; 16] {
        let Self::Fresh { random, stream, counter } = self else {
            return half(self.secret("block", content));
        };
        let stream = stream.get_or_insert_with(|| Box::new(Aes256::new((&*draw(random.as_mut())).into())));
        *counter += 1;
        let mut key = counter.to_le_bytes().into();
        stream.encrypt_block(&mut key);
        key.into()
    }

    pub fn reseed(&mut self) {
        if let Self::Fresh { stream, .. } = self {
            *stream = None;
        }
    }
}

fn draw(random: &mut dyn Random) -> SecretKey {
    let mut key = SecretKey::default();
    random.fill(&mut *key);
    key
}

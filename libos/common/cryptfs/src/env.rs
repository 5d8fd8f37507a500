//! What a file system needs from its surroundings: a cipher, randomness and the time.

use crate::{Block, Timestamp};

/// AES-128-GCM on one block, in place, with no associated data.
pub trait Cipher {
    /// Returns the tag.
    fn encrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block) -> [u8; 16];

    /// Says whether the tag is right, and decrypts only if it is.
    #[must_use]
    fn decrypt(&self, key: &[u8; 16], nonce: &[u8; 12], block: &mut Block, tag: &[u8; 16]) -> bool;
}

/// A source of secret random bytes.
pub trait Random: Send {
    fn fill(&mut self, bytes: &mut [u8]);
}

/// The wall clock. Every change reads it, so it should be cheap.
pub trait Clock: Send {
    fn now(&self) -> Timestamp;
}

impl<F: Fn() -> Timestamp + Send> Clock for F {
    fn now(&self) -> Timestamp {
        self()
    }
}

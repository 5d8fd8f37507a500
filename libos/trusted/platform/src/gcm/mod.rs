//! AES-128-GCM on whole pages, with VAES and VPCLMULQDQ.
//!
//! The libraries that use both instructions need `cpuid`, which an enclave cannot execute. `aes-gcm` can use VAES but
//! not VPCLMULQDQ, and takes nearly twice as long. This handles only what the file system does all the time: one page,
//! no associated data, and a key that is used once, so that setting a key up must be cheap too. No branch or address
//! depends on a secret.

mod aes;
mod ghash;
#[cfg(test)]
mod tests;

use core::arch::x86_64::*;

use bytemuck::must_cast;
use occlum_abi::PAGE;

use self::aes::Keys;
use self::ghash::ghash;
use crate::cpu;

pub type Page = [u8; PAGE as usize];
pub type Tag = [u8; 16];

/// How many vectors, of two AES blocks each, are worked on at once. That many keep the CPU's pipelines full.
const WIDTH: usize = 8;
const STRIDE_BYTES: usize = WIDTH * size_of::<__m256i>();
type Stride = [__m256i; WIDTH];

/// Exists only if the CPU is said to have the instructions.
#[derive(Clone, Copy)]
pub struct WideGcm(());

impl WideGcm {
    pub fn detect() -> Option<Self> {
        cpu::has_vaes().then_some(Self(()))
    }

    pub fn encrypt(self, key: &[u8; 16], nonce: &[u8; 12], page: &mut Page) -> Tag {
        // SAFETY: the instructions either work or trap.
        unsafe { encrypt(key, nonce, page) }
    }

    /// Says whether the tag is right, and decrypts only if it is.
    ///
    /// Meanwhile the CPU brings the page at `upcoming` into its cache. That is only a hint, so any address will do.
    #[must_use]
    pub fn decrypt(self, key: &[u8; 16], nonce: &[u8; 12], page: &mut Page, tag: &Tag, upcoming: u64) -> bool {
        // SAFETY: as in `encrypt`.
        unsafe { decrypt(key, nonce, page, tag, upcoming) }
    }
}

#[target_feature(enable = "avx2,vaes,vpclmulqdq")]
fn encrypt(key: &[u8; 16], nonce: &[u8; 12], page: &mut Page) -> Tag {
    let keys = Keys::new(key, nonce);
    keys.apply_keystream(page);
    must_cast(_mm_xor_si128(ghash(keys.hash_key, page, page.as_ptr() as u64), keys.tag_mask))
}

#[target_feature(enable = "avx2,vaes,vpclmulqdq")]
fn decrypt(key: &[u8; 16], nonce: &[u8; 12], page: &mut Page, tag: &Tag, upcoming: u64) -> bool {
    let keys = Keys::new(key, nonce);
    let right_tag = _mm_xor_si128(ghash(keys.hash_key, page, upcoming), keys.tag_mask);
    let difference = _mm_xor_si128(right_tag, must_cast(*tag));
    let is_authentic = _mm_testz_si128(difference, difference) == 1;
    if is_authentic {
        keys.apply_keystream(page);
    }
    is_authentic
}

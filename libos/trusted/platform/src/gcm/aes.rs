//! AES-128 in GCM's counter mode (NIST SP 800-38D), two blocks to an instruction.

use core::arch::x86_64::*;
use core::hint::black_box;

use bytemuck::must_cast;

use super::{Page, STRIDE_BYTES, Stride};

const ROUND_CONSTANTS: [i32; 10] = [0x01, 0x02, 0x04, 0x08, 0x10, 0x20, 0x40, 0x80, 0x1B, 0x36];

/// All that follows from a key and a nonce.
pub struct Keys {
    /// Each round's key, in both lanes.
    round_keys: [__m256i; 11],
    /// The first two counter blocks of the data, with their bytes reversed so that they can be added to.
    counters: __m256i,
    pub hash_key: __m128i,
    pub tag_mask: __m128i,
}

impl Keys {
    #[target_feature(enable = "avx2,vaes")]
    pub fn new(key: &[u8; 16], nonce: &[u8; 12]) -> Self {
        let mut tag_counter = [0; 16];
        tag_counter[..12].copy_from_slice(nonce);
        tag_counter[15] = 1;
        let tag_counter: __m128i = must_cast(tag_counter);
        let reversed = reverse_bytes(_mm256_broadcastsi128_si256(tag_counter));
        let counters = _mm256_add_epi32(reversed, _mm256_set_epi64x(0, 2, 0, 1));
        let round_keys = expand(must_cast(*key));
        let [hash_key, tag_mask] =
            must_cast(encrypt(&round_keys, [_mm256_set_m128i(tag_counter, _mm_setzero_si128())]));
        Self { round_keys, counters, hash_key, tag_mask }
    }

    /// Encrypts or decrypts.
    #[target_feature(enable = "avx2,vaes")]
    pub fn apply_keystream(&self, page: &mut Page) {
        let mut next = self.counters;
        for stride in page.as_chunks_mut::<STRIDE_BYTES>().0 {
            let mut counters: Stride = [next; _];
            for pair in &mut counters {
                *pair = reverse_bytes(next);
                next = _mm256_add_epi32(next, _mm256_set_epi64x(0, 2, 0, 2));
            }
            for (pair, mask) in stride.as_chunks_mut::<32>().0.iter_mut().zip(&encrypt(&self.round_keys, counters)) {
                *pair = must_cast(_mm256_xor_si256(must_cast(*pair), *mask));
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,vaes")]
fn encrypt<const N: usize>([first, middle @ .., last]: &[__m256i; 11], mut pairs: [__m256i; N]) -> [__m256i; N] {
    for pair in &mut pairs {
        *pair = _mm256_xor_si256(*pair, *first);
    }
    // If the compiler unrolls this loop, it puts each pair's rounds in a row, where each waits for the one before.
    for key in black_box(middle.as_slice()) {
        for pair in &mut pairs {
            *pair = _mm256_aesenc_epi128(*pair, *key);
        }
    }
    for pair in &mut pairs {
        *pair = _mm256_aesenclast_epi128(*pair, *last);
    }
    pairs
}

/// The key schedule of FIPS 197.
#[inline]
#[target_feature(enable = "avx2,vaes")]
fn expand(key: __m128i) -> [__m256i; 11] {
    let mut key = _mm256_broadcastsi128_si256(key);
    let mut round_keys = [key; 11];
    for (round_key, constant) in round_keys[1..].iter_mut().zip(ROUND_CONSTANTS) {
        // With the rotated last word in all four columns, ShiftRows does nothing, so a last round is just SubWord.
        let rotated = _mm256_shuffle_epi8(key, _mm256_set1_epi32(0x0C0F_0E0D));
        let substituted = _mm256_aesenclast_epi128(rotated, _mm256_set1_epi32(constant));
        key = _mm256_xor_si256(key, _mm256_bslli_epi128::<4>(key));
        key = _mm256_xor_si256(key, _mm256_bslli_epi128::<8>(key));
        key = _mm256_xor_si256(key, substituted);
        *round_key = key;
    }
    round_keys
}

/// Reverses each of the two blocks.
#[inline]
#[target_feature(enable = "avx2")]
pub fn reverse_bytes(pair: __m256i) -> __m256i {
    let (high, low) = (0x0001_0203_0405_0607, 0x0809_0A0B_0C0D_0E0F);
    _mm256_shuffle_epi8(pair, _mm256_set_epi64x(high, low, high, low))
}

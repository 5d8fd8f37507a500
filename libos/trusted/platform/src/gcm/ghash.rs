//! GHASH, two blocks to an instruction.
//!
//! It is computed as POLYVAL on blocks whose bytes are reversed (RFC 8452, appendix A), which needs no reversal of
//! bits. There a product is `a · b · x^-128` modulo `x^128 + x^127 + x^126 + x^121 + 1`.

use core::arch::x86_64::*;

use bytemuck::must_cast;

use super::aes::reverse_bytes;
use super::{Page, STRIDE_BYTES, Stride, WIDTH};

const CACHE_LINE: usize = 64;
/// The modulus without its highest term.
const MODULUS: u128 = 1 << 127 | 1 << 126 | 1 << 121 | 1;

/// The hash of a page of ciphertext and no associated data.
///
/// It leaves the memory bus idle, and so prefetches the page at `upcoming`, a little at a time.
#[target_feature(enable = "avx2,vpclmulqdq")]
pub fn ghash(key: __m128i, page: &Page, mut upcoming: u64) -> __m128i {
    let powers = falling_powers(key);
    // The hash so far is in the low lane, and the high lane is zero.
    let mut state = _mm256_setzero_si256();
    for stride in page.as_chunks::<STRIDE_BYTES>().0 {
        for _ in 0..STRIDE_BYTES / CACHE_LINE {
            _mm_prefetch::<_MM_HINT_T0>(upcoming as *const i8);
            upcoming = upcoming.wrapping_add(CACHE_LINE as u64);
        }
        let pairs: Stride = must_cast(*stride);
        let mut sum = Product::of(_mm256_xor_si256(reverse_bytes(pairs[0]), state), powers[0]);
        for index in 1..WIDTH {
            sum = sum.plus(Product::of(reverse_bytes(pairs[index]), powers[index]));
        }
        let [low, high] = must_cast(sum.reduce());
        state = _mm256_zextsi128_si256(_mm_xor_si128(low, high));
    }
    let with_length = _mm256_xor_si256(state, _mm256_set_epi64x(0, 0, 0, page.len() as i64 * 8));
    let first_power = _mm256_zextsi128_si256(_mm256_extracti128_si256::<1>(powers[WIDTH - 1]));
    _mm256_castsi256_si128(reverse_bytes(multiply(with_length, first_power)))
}

/// The powers of the key, one to a lane, down to the first.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn falling_powers(key: __m128i) -> Stride {
    let key = u128::from_be_bytes(must_cast(key));
    let times_x = (key << 1) ^ (MODULUS & (key >> 127).wrapping_neg());
    let first = _mm256_broadcastsi128_si256(must_cast(times_x));
    let mut powers = [_mm256_blend_epi32::<0xF0>(multiply(first, first), first); WIDTH];
    // Each pass multiplies the powers so far by the highest of them, which doubles their number.
    for pass in 0..WIDTH.ilog2() {
        let known = 1 << pass;
        let highest = _mm256_broadcastsi128_si256(_mm256_castsi256_si128(powers[WIDTH - known]));
        for index in WIDTH - known..WIDTH {
            powers[index - known] = multiply(powers[index], highest);
        }
    }
    powers
}

#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn multiply(a: __m256i, b: __m256i) -> __m256i {
    Product::of(a, b).reduce()
}

/// In each lane, the polynomial `low + (low + cross + high) · x^64 + high · x^128`, by Karatsuba's method. A sum of
/// products is reduced only once.
#[derive(Clone, Copy)]
struct Product {
    low: __m256i,
    cross: __m256i,
    high: __m256i,
}

impl Product {
    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn of(a: __m256i, b: __m256i) -> Self {
        Self {
            low: _mm256_clmulepi64_epi128::<0x00>(a, b),
            cross: _mm256_clmulepi64_epi128::<0x00>(
                _mm256_xor_si256(a, swap_halves(a)),
                _mm256_xor_si256(b, swap_halves(b)),
            ),
            high: _mm256_clmulepi64_epi128::<0x11>(a, b),
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn plus(self, other: Self) -> Self {
        Self {
            low: _mm256_xor_si256(self.low, other.low),
            cross: _mm256_xor_si256(self.cross, other.cross),
            high: _mm256_xor_si256(self.high, other.high),
        }
    }

    #[inline]
    #[target_feature(enable = "avx2,vpclmulqdq")]
    fn reduce(self) -> __m256i {
        let middle = _mm256_xor_si256(self.cross, _mm256_xor_si256(self.low, self.high));
        _mm256_xor_si256(self.high, divide_by_x64(_mm256_xor_si256(middle, divide_by_x64(self.low))))
    }
}

/// Adds the multiple of the modulus that clears the low 64 bits, and drops them.
#[inline]
#[target_feature(enable = "avx2,vpclmulqdq")]
fn divide_by_x64(value: __m256i) -> __m256i {
    let multiple = _mm256_clmulepi64_epi128::<0x00>(value, _mm256_set1_epi64x((MODULUS >> 64) as i64));
    _mm256_xor_si256(swap_halves(value), multiple)
}

#[inline]
#[target_feature(enable = "avx2")]
fn swap_halves(value: __m256i) -> __m256i {
    _mm256_shuffle_epi32::<0b01_00_11_10>(value)
}

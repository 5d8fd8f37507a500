//! What depends on the code generator and the assembler.

use std::arch::x86_64::*;
use std::arch::{asm, global_asm, naked_asm};
use std::hint::black_box;

global_asm!(".globl second_word", "second_word:", "mov rax, qword ptr [rdi + 8]", "ret");

unsafe extern "C" {
    safe fn second_word(words: &[u64; 2]) -> u64;
}

#[unsafe(naked)]
extern "C" fn triple(_: u64) -> u64 {
    naked_asm!("lea rax, [rdi + 2 * rdi]", "ret")
}

pub fn assembly() {
    let mut word = 40u64;
    let pid: u64;
    // SAFETY: the first changes `word` alone, and the second is getpid.
    unsafe {
        asm!("add qword ptr [{}], 2", in(reg) &mut word);
        asm!("syscall", inlateout("rax") 39u64 => pid, out("rcx") _, out("r11") _);
    }
    assert_eq!((word, pid), (42, std::process::id().into()));
    assert_eq!(second_word(&[1, 2]), 2);
    assert_eq!(black_box(triple as extern "C" fn(u64) -> u64)(5), 15);
}

/// These call compiler_builtins and the C library.
pub fn arithmetic() {
    assert_eq!(black_box(u128::MAX) / black_box(u128::from(u64::MAX)), (1 << 64) + 1);
    assert_eq!(black_box(i128::MAX).checked_mul(black_box(2)), None);
    assert_eq!(black_box(1e30f64) as i128 as f64, 1e30);
    assert_eq!(black_box(2.0f64).powi(black_box(10)), 1024.0);
    assert_eq!(black_box(2.0f64).mul_add(3.0, 1.0), 7.0);
    assert_eq!(black_box(2.5f64).round_ties_even(), 2.0);
    assert_eq!(black_box(27.0f64).cbrt() % black_box(2.0), 1.0);
    assert_eq!(format!("{:.6}", black_box(1.0f64).sin()), "0.841471");
}

#[target_feature(enable = "avx512f")]
fn sum_avx512(values: &[i32; 16]) -> i32 {
    // SAFETY: there are 64 bytes.
    _mm512_reduce_add_epi32(unsafe { _mm512_loadu_epi32(values.as_ptr()) })
}

#[target_feature(enable = "avx2")]
fn sum_avx2(values: &[i32; 16]) -> i32 {
    values.iter().sum()
}

pub fn cpu_features() {
    let values = black_box(std::array::from_fn(|index| index as i32));
    assert!(is_x86_feature_detected!("avx2"));
    // SAFETY: the CPU has the feature.
    let sum = unsafe { if is_x86_feature_detected!("avx512f") { sum_avx512(&values) } else { sum_avx2(&values) } };
    assert_eq!(sum, 120);
}

/// Rust probes each page of such a frame in a loop.
#[inline(never)]
pub fn large_frame() {
    #[repr(align(4096))]
    struct Pages([u8; 300_000]);
    let mut pages = Pages([1; 300_000]);
    black_box(&mut pages).0[150_000] = 2;
    assert_eq!((&raw const pages).addr() % 4096, 0);
    assert_eq!(pages.0.iter().map(|&byte| u32::from(byte)).sum::<u32>(), 300_001);
}

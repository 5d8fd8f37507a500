//! Copying and filling. These are assembly, so they are sound on memory that a SIP changes meanwhile, and the compiler
//! cannot turn one read of such memory into two.

use core::arch::global_asm;
use core::sync::atomic::AtomicBool;

/// Whether `rep movsb` is fast however its ends are aligned. On Zen 5 it beats the loop by half, and on Zen 3 it loses.
pub(crate) static HAS_FAST_STRINGS: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// C's `memmove`.
    pub(crate) fn occlum_move(to: *mut u8, from: *const u8, length: usize) -> *mut u8;
    /// C's `memset`.
    pub(crate) fn occlum_fill(to: *mut u8, byte: i32, length: usize) -> *mut u8;
}

// Short lengths take two overlapping accesses, long ones the CPU's string instructions, and those between a loop.
global_asm!(
    ".globl occlum_move, occlum_fill",
    ".p2align 5",
    "occlum_move:",
    "mov rax, rdi",
    "cmp rdx, 32",
    "ja 5f",
    "cmp edx, 16",
    "jb 2f",
    "vmovups xmm0, [rsi]",
    "vmovups xmm1, [rsi + rdx - 16]",
    "vmovups [rdi], xmm0",
    "vmovups [rdi + rdx - 16], xmm1",
    "ret",
    "2:",
    "cmp edx, 8",
    "jb 3f",
    "mov rcx, [rsi]",
    "mov rsi, [rsi + rdx - 8]",
    "mov [rdi], rcx",
    "mov [rdi + rdx - 8], rsi",
    "ret",
    "3:",
    "cmp edx, 4",
    "jb 4f",
    "mov ecx, [rsi]",
    "mov esi, [rsi + rdx - 4]",
    "mov [rdi], ecx",
    "mov [rdi + rdx - 4], esi",
    "ret",
    "4:",
    "test edx, edx",
    "jz 9f",
    "mov ecx, edx",
    "shr ecx, 1",
    "movzx r8d, byte ptr [rsi]",
    "movzx r9d, byte ptr [rsi + rcx]",
    "movzx esi, byte ptr [rsi + rdx - 1]",
    "mov [rdi], r8b",
    "mov [rdi + rcx], r9b",
    "mov [rdi + rdx - 1], sil",
    "9:",
    "ret",
    "5:",
    "mov rcx, rdi",
    "sub rcx, rsi",
    "cmp rcx, rdx",
    "jb 7f",
    "cmp rdx, 256",
    "jae 8f",
    "vmovups ymm1, [rsi + rdx - 32]",
    "sub rdx, 32",
    "xor ecx, ecx",
    "6:",
    "vmovups ymm0, [rsi + rcx]",
    "vmovups [rdi + rcx], ymm0",
    "add rcx, 32",
    "cmp rcx, rdx",
    "jb 6b",
    "vmovups [rdi + rdx], ymm1",
    "vzeroupper",
    "ret",
    // The destination starts inside the source, so copy from the end.
    "7:",
    "vmovups ymm1, [rsi]",
    "6:",
    "vmovups ymm0, [rsi + rdx - 32]",
    "vmovups [rdi + rdx - 32], ymm0",
    "sub rdx, 32",
    "cmp rdx, 32",
    "ja 6b",
    "vmovups [rdi], ymm1",
    "vzeroupper",
    "ret",
    // `rep movsb` is slow to start.
    "8:",
    "cmp rdx, 2048",
    "jb 2f",
    "cmp byte ptr [rip + {has_fast_strings}], 0",
    "jne 9f",
    "cmp rdx, 32768",
    "jb 2f",
    "test cl, 31",
    "jnz 2f",
    "9:",
    "mov rcx, rdx",
    "rep movsb",
    "ret",
    "2:",
    "sub rdx, 128",
    "vmovups ymm8, [rsi]",
    ".irp n, 4, 5, 6, 7",
    "vmovups ymm\\n, [rsi + rdx + 32 * (\\n - 4)]",
    ".endr",
    "mov ecx, edi",
    "neg ecx",
    "and ecx, 31",
    "6:",
    ".irp n, 0, 1, 2, 3",
    "vmovups ymm\\n, [rsi + rcx + 32 * \\n]",
    ".endr",
    ".irp n, 0, 1, 2, 3",
    "vmovaps [rdi + rcx + 32 * \\n], ymm\\n",
    ".endr",
    "add rcx, 128",
    "cmp rcx, rdx",
    "jb 6b",
    ".irp n, 4, 5, 6, 7",
    "vmovups [rdi + rdx + 32 * (\\n - 4)], ymm\\n",
    ".endr",
    "vmovups [rdi], ymm8",
    "vzeroupper",
    "ret",
    ".p2align 5",
    "occlum_fill:",
    "mov rax, rdi",
    "cmp rdx, 2048",
    "jae 5f",
    "cmp edx, 16",
    "jb 3f",
    "vmovd xmm0, esi",
    "vpbroadcastb xmm0, xmm0",
    "2:",
    "vmovups [rdi + rdx - 16], xmm0",
    "sub edx, 16",
    "cmp edx, 16",
    "ja 2b",
    "vmovups [rdi], xmm0",
    "ret",
    "3:",
    "sub edx, 1",
    "jb 4f",
    "mov [rdi + rdx], sil",
    "jmp 3b",
    "4:",
    "ret",
    "5:",
    "mov rcx, rdx",
    "mov rdx, rdi",
    "mov eax, esi",
    "rep stosb",
    "mov rax, rdx",
    "ret",
    has_fast_strings = sym HAS_FAST_STRINGS,
);

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;
    use core::sync::atomic::Ordering::Relaxed;

    use super::{HAS_FAST_STRINGS, occlum_fill, occlum_move};

    fn lengths() -> impl Iterator<Item = usize> {
        (0..140).chain(255..420).chain([2047, 2048, 2049, 5000, 32767, 32768, 32801])
    }

    fn pattern() -> Vec<u8> {
        (0..66_000u32).map(|i| (i * 7 + i / 251) as u8).collect()
    }

    #[test]
    fn moves_every_length_at_every_overlap() {
        let pattern = pattern();
        for (has_fast_strings, length) in lengths().flat_map(|length| [(false, length), (true, length)]) {
            HAS_FAST_STRINGS.store(has_fast_strings, Relaxed);
            for to in (0..140).chain([32_901, 32_902]) {
                let (mut actual, mut expected) = (pattern.clone(), pattern.clone());
                expected.copy_within(70..70 + length, to);
                let start = actual.as_mut_ptr();
                // SAFETY: both ranges lie in the vector.
                let result = unsafe { occlum_move(start.add(to), start.add(70), length) };
                assert!(actual == expected && result == start.wrapping_add(to), "{length} bytes to {to}");
            }
        }
    }

    #[test]
    fn fills_every_length() {
        for length in lengths() {
            let (mut actual, mut expected) = (pattern(), pattern());
            expected[3..3 + length].fill(0xA5);
            let to = actual[3..].as_mut_ptr();
            // SAFETY: the range lies in the vector.
            let result = unsafe { occlum_fill(to, 0x1A5, length) };
            assert!(actual == expected && result == to, "{length} bytes");
        }
    }
}

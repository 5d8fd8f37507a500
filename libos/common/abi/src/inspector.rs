//! The inspector: the one piece of the enclave that its host trusts. The host cannot read code that is loaded while the
//! enclave runs, so it has the inspector search that for `wrpkru` before it lets it be executed.
//!
//! It has a TCS of its own, and uses no memory but what it searches. It is entered with the start and the end of a
//! range in RDI and RSI, as offsets, and leaves zero in RDI if the bytes are not there. It reads only code spaces, and
//! all of the range whatever it finds, so the host learns nothing of the code but where those three bytes are.

use core::hint::black_box;

use crate::PAGE;
use crate::layout::{self, CODE_SPACES, CODE_SPACES_END, MAX_CPUS};

/// Its pages lie where those of one more virtual CPU would.
pub const CPU: u32 = MAX_CPUS;
pub const TCS: u64 = layout::cpu(CPU);
pub const SSA: u64 = TCS + PAGE;
pub const ENTRY: u64 = SSA + PAGE;

#[rustfmt::skip]
pub const CODE: &[&[u8]] = &[
    &[0x41, 0xB8, 0x01, 0x00, 0x00, 0x00],                // mov r8d, 0x1
    &[0x48, 0xB8], &CODE_SPACES.to_le_bytes(),            // mov rax, CODE_SPACES
    &[0x48, 0x39, 0xC7],                                  // cmp rdi, rax
    &[0x0F, 0x82, 0x8D, 0x00, 0x00, 0x00],                // jb done
    &[0x48, 0xB8], &CODE_SPACES_END.to_le_bytes(),        // mov rax, CODE_SPACES_END
    &[0x48, 0x39, 0xC6],                                  // cmp rsi, rax
    &[0x77, 0x7E],                                        // ja done
    &[0x48, 0x8D, 0x47, 0x12],                            // lea rax, [rdi+0x12]
    &[0x48, 0x39, 0xF7],                                  // cmp rdi, rsi
    &[0x77, 0x75],                                        // ja done
    &[0x48, 0x39, 0xF0],                                  // cmp rax, rsi
    &[0x77, 0x70],                                        // ja done
    &[0x48, 0x81, 0xEB], &(TCS as u32).to_le_bytes(),     // sub rbx, TCS
    &[0x48, 0x01, 0xDF],                                  // add rdi, rbx
    &[0x48, 0x8D, 0x74, 0x1E, 0xEE],                      // lea rsi, [rsi+rbx-0x12]
    &[0xB8, 0x0F, 0x0F, 0x0F, 0x0F],                      // mov eax, 0xf0f0f0f
    &[0xC5, 0xF9, 0x6E, 0xC8],                            // vmovd xmm1, eax
    &[0xC4, 0xE2, 0x79, 0x78, 0xC9],                      // vpbroadcastb xmm1, xmm1
    &[0xB8, 0x01, 0x01, 0x01, 0x01],                      // mov eax, 0x1010101
    &[0xC5, 0xF9, 0x6E, 0xD0],                            // vmovd xmm2, eax
    &[0xC4, 0xE2, 0x79, 0x78, 0xD2],                      // vpbroadcastb xmm2, xmm2
    &[0xB8, 0xEF, 0xEF, 0xEF, 0xEF],                      // mov eax, 0xefefefef
    &[0xC5, 0xF9, 0x6E, 0xD8],                            // vmovd xmm3, eax
    &[0xC4, 0xE2, 0x79, 0x78, 0xDB],                      // vpbroadcastb xmm3, xmm3
    &[0xC5, 0xF9, 0xEF, 0xC0],                            // vpxor xmm0, xmm0, xmm0
    &[0x48, 0x39, 0xF7],                                  // next: cmp rdi, rsi
    &[0x48, 0x0F, 0x47, 0xFE],                            // cmova rdi, rsi
    &[0xC5, 0xF1, 0x74, 0x27],                            // vpcmpeqb xmm4, xmm1, [rdi]
    &[0xC5, 0xE9, 0x74, 0x6F, 0x01],                      // vpcmpeqb xmm5, xmm2, [rdi+0x1]
    &[0xC5, 0xD9, 0xDB, 0xE5],                            // vpand xmm4, xmm4, xmm5
    &[0xC5, 0xE1, 0x74, 0x6F, 0x02],                      // vpcmpeqb xmm5, xmm3, [rdi+0x2]
    &[0xC5, 0xD9, 0xDB, 0xE5],                            // vpand xmm4, xmm4, xmm5
    &[0xC5, 0xF9, 0xEB, 0xC4],                            // vpor xmm0, xmm0, xmm4
    &[0x48, 0x8D, 0x7F, 0x10],                            // lea rdi, [rdi+0x10]
    &[0x72, 0xD9],                                        // jb next
    &[0xC4, 0xE2, 0x79, 0x17, 0xC0],                      // vptest xmm0, xmm0
    &[0x41, 0x0F, 0x95, 0xC0],                            // setne r8b
    &[0xC5, 0xFC, 0x77],                                  // vzeroall
    &[0x44, 0x89, 0xC7],                                  // done: mov edi, r8d
    &[0x48, 0x89, 0xCB],                                  // mov rbx, rcx
    &[0xB8, 0x04, 0x00, 0x00, 0x00],                      // mov eax, 0x4
    &[0x0F, 0x01, 0xD7],                                  // enclu
    &[0x0F, 0x0B],                                        // ud2
];

/// The instruction's bytes. As a constant they would end up in the code of the caller, which may be the LibOS.
pub fn wrpkru() -> [u8; 3] {
    black_box([!0x0F, !0x01, !0xEF]).map(|byte: u8| !byte)
}

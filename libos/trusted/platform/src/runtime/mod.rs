//! What the standard library and libc would give an ordinary program.

use core::arch::global_asm;
use core::fmt::Write;
use core::panic::PanicInfo;

use crate::host;

// The precompiled `alloc` refers to the unwinder, which never runs since a panic stops the enclave.
global_asm!(
    ".globl memcpy, memmove, memset, memcmp, bcmp, strlen, _Unwind_Resume, rust_eh_personality",
    "memcpy:",
    "memmove:",
    "jmp occlum_move",
    "memset:",
    "jmp occlum_fill",
    "memcmp:",
    "bcmp:",
    "xor ecx, ecx",
    "2:",
    "lea rax, [rcx + 8]",
    "cmp rax, rdx",
    "ja 3f",
    "mov r8, [rdi + rcx]",
    "cmp r8, [rsi + rcx]",
    "jne 3f",
    "mov rcx, rax",
    "jmp 2b",
    "3:",
    "xor eax, eax",
    "4:",
    "cmp rcx, rdx",
    "je 5f",
    "movzx eax, byte ptr [rdi + rcx]",
    "movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx",
    "sub eax, r8d",
    "jz 4b",
    "5:",
    "ret",
    "strlen:",
    "mov rax, -1",
    "2:",
    "inc rax",
    "cmp byte ptr [rdi + rax], 0",
    "jne 2b",
    "ret",
    "_Unwind_Resume:",
    "rust_eh_personality:",
    "ud2",
);

/// Text on the stack, since the allocator may be what panicked.
struct Message {
    bytes: [u8; 512],
    length: usize,
}

impl Write for Message {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        let count = text.len().min(self.bytes.len() - self.length);
        self.bytes[self.length..][..count].copy_from_slice(&text.as_bytes()[..count]);
        self.length += count;
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let mut message = Message { bytes: [0; 512], length: 0 };
    let _ = writeln!(message, "occlum: the LibOS {info}");
    host::log(&message.bytes[..message.length]);
    host::finish(&[])
}

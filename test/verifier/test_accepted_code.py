"""What compilers, musl and hand-written assembly ordinarily use is accepted."""

import pytest
from verifier.binaries import assemble_sections, program_with, verify_all

# M stands for a guarded memory operand.
SNIPPETS = {
    "arithmetic": "addw %ax, M; adcb $1, M; sbbq M, %rax; negl M; imulw $3, M, %ax; divb M; idivq %rcx; cqto; cwtd",
    "moves": "movq $1 << 60, %r8; movzbw M, %ax; movswq %ax, %rbx; movslq M, %rax; movb %ah, (%rsp); xchgq %r8, %rax",
    "shifts": "shlq %cl, M; sarw $1, %ax; rcll $3, M; shldw $3, %ax, M; bswapl %eax; movbew M, %ax; btsq %rax, %rbx",
    "bit-counts": "bsfw M, %ax; rep bsfl %eax, %ebx; lzcntw %ax, %bx; popcntw M, %ax; crc32w M, %eax; crc32b %al, %rax",
    "bmi-and-adx": "andnq M, %rax, %rbx; pdepl %eax, %ebx, %ecx; rorxq $3, M, %rax; adcxq M, %rax; adoxl %eax, %ebx",
    "atomics": "lock xaddw %ax, M; lock cmpxchgb %al, M; lock cmpxchg16b M; cmpxchg8b M; lock orl $0, -64(%rsp)",
    "flags": "pushfq; lahf; sahf; std; cld; stc; clc; cmc; setpo M; cmovgw M, %ax",
    "ordering": "pause; lfence; sfence; mfence; movntiq %rax, M; clflush M; clflushopt M",
    "prefetch": "prefetchnta M; prefetcht0 M; prefetcht1 64(%rsp); prefetcht2 %gs:0(%eip); prefetchw M",
    "system": "xgetbv; rdrand %ax; rdseed %r9; endbr64; int3; jz 1f; hlt; 1: ud1 2(%eax), %eax",
    "nops": "; ".join(f".nops {size}" for size in range(1, 11)) + "; .fill 5, 1, 0x66; .nops 10",
    "x87": "fldt M; fldpi; fxch; fyl2xp1; fprem1; fucomip; fcomi; fcmovbe %st(1), %st; fisttpll M; ffreep %st; fnop",
    "fenv": "fwait; fnstenv M; fldenv M; fnclex; fninit; fnstsw %ax; fstcw M; fldcw M; stmxcsr M; vldmxcsr M",
    "mmx": "movq M, %mm0; pshufw $1, %mm0, %mm1; paddq %mm0, %mm1; pshufb M, %mm0; cvtpi2pd %mm0, %xmm0; emms",
    "sse": "movaps M, %xmm9; cvtsi2sdq M, %xmm0; lddqu M, %xmm0; pextrw $1, %xmm0, M; pcmpistri $0, M, %xmm0",
    "avx2": "vzeroupper; vzeroall; vpermq $1, M, %ymm0; vpbroadcastb M, %ymm15; vblendvps %ymm0, M, %ymm1, %ymm2",
    "fma-and-f16c": "vfmadd213sd M, %xmm0, %xmm1; vcvtph2ps M, %ymm0; vcvtps2ph $0, %ymm0, M",
    "crypto": "aesenc M, %xmm0; vaesdec M, %xmm0, %xmm1; pclmulqdq $0, M, %xmm0; vpclmulqdq $0, M, %xmm0, %xmm1",
    "sha": "sha1rnds4 $0, M, %xmm1; sha256rnds2 M, %xmm1; sha256msg1 %xmm0, %xmm1",
    "loops": "1: jrcxz 2f; loopne 1b; 2: loop 1b",
    "strings": "string_guard; rep movsw; string_guard; .byte 0x66, 0xf3, 0xa7; load_base; confine_rdi; repne scasq",
    "spill-words": "movq %r11, %fs:16; pushq %fs:24; popq %fs:32; xchgq %rax, %fs:40; addq %fs:0, %rax",
    "relaxed-got-load": "leaq %gs:0(%eip), %rax; leal %gs:0(%eip), %r11d; cfi_check; jmp *%r11",
    "frame": "pushq %rbp; movl %esp, %ebp; subq $64, %rsp; call 1f; return_label; addq $64, %rsp; 1: guarded_ret",
    "far-trap": "movl M, %r11d; cfi_check; call *%r11; return_label; guarded_ret; .fill 200, 1, 0xcc",
    "data-between-functions": "ud2; .byte 0x0f, 0x05, 0x06, 0xc3; label",
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("accepted")
    source = "".join(
        f'.section "{name}", "ax"\n.set trap, "{name}.end"\nlabel; {text.replace("M", "%gs:8(%r9d,%eax,2)")}\n'
        f'"{name}.end": ud2\n'
        for name, text in SNIPPETS.items()
    )
    sections = assemble_sections(source, directory)
    return verify_all({name: program_with(sections[name]) for name in SNIPPETS}, directory)


@pytest.mark.parametrize("name", SNIPPETS)
def test_snippet_is_accepted(name, reports):
    assert reports[name]["message"] == "accepted"

# Code for an extension that cpuid never reports becomes a trap. Its neighbours that are reported stay.
# RUN: %guarded --no-show-raw-insn | FileCheck %s
# RUN: %mpx

    .globl f
f:
# CHECK: nopl
# CHECK-NEXT: vaesenc %xmm0
    vaesenc %xmm0, %xmm1, %xmm2
# CHECK-NEXT: vpclmulqdq
    vpclmulqdq $0, %xmm0, %xmm1, %xmm2
# CHECK-NEXT: vfmadd132ps
    vfmadd132ps %ymm0, %ymm1, %ymm2
# CHECK-NEXT: vfnmsub231sd
    vfnmsub231sd %xmm0, %xmm1, %xmm2
# CHECK-NEXT: adoxq
    adoxq %rax, %rbx
# CHECK-NEXT: sha256rnds2
    sha256rnds2 %xmm1, %xmm2
# CHECK-NEXT: pmulhrsw
    pmulhrsw %xmm1, %xmm2
# CHECK-NEXT: nop
    rdsspq %rax

# CHECK-COUNT-14: ud2
# CHECK-NEXT: jmp
    vaddps (%rax), %zmm1, %zmm2
    vpternlogd $0, %xmm0, %xmm1, %xmm2
    vpscatterdd %zmm0, (%rax,%zmm1,4) {%k1}
    kmovw %eax, %k1
    vaesenc %ymm0, %ymm1, %ymm2
    vpclmulqdq $0, %ymm0, %ymm1, %ymm2
    gf2p8mulb %xmm0, %xmm1
    vprotd $14, %xmm4, %xmm5
    vfmaddps %xmm0, %xmm1, %xmm2, %xmm3
    xbegin f
    addq %r16, %rax
    .byte 0xf3, 0x0f, 0xa7, 0xc8
    .byte 0x62, 0xf1, 0x74, 0x48, 0x58, 0xd0
    # As in libffi's pattern for trampolines.
    movq 4081(%rip), %r10
    ret

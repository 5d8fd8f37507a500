# What cannot be guarded with its meaning kept is an error with the file and line, and leaves no object.
# RUN: rm -f %t.o && not occlum-gcc -c %s -o %t.o 2>&1 | FileCheck %s --implicit-check-not=errors.s:
# RUN: not occlum-gcc --guards=mpx -c %s -o %t.o 2>&1 | FileCheck %s --implicit-check-not=errors.s:
# RUN: not test -e %t.o

f:
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: gathers and scatters
    vpgatherdd %ymm0, (%rax,%ymm1,4), %ymm2
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: AVX-512
    vaddps %zmm0, %zmm1, %zmm2
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: AVX-512
    vpternlogd $0, %xmm0, %xmm1, %xmm2
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this instruction's implicit memory access
    maskmovdqu %xmm0, %xmm1
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: a 64-bit absolute address
    movabsq 0x123456789, %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: an enclave cannot enter the kernel this way
    int $0x80
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this instruction reaches state
    wrgsbase %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: %gs and the value of %fs
    movq %gs:8, %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: popf
    popfq
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} an offset from %rip must name a symbol
    movl 7(%rip), %eax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} a branch must name a symbol
    jz f+2
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: a call to the next instruction
    call 1f
1:  popq %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: %r10, %r11 or the flags are used after this call
    call g
    addq %r10, %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: %r10, %r11 or the flags are used after this call
    call g
    jc f
    leaq resume(%rip), %rax
    jmp *%rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: the code here uses %r10, %r11 or the flags
resume:
    movq %r11, %rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: only a return may reach a return label
    .occlum_return_label
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: these bytes get executed
    .byte 0x0f
    nop
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this data gets executed
    .quad f
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this kind of transfer
    ret $8

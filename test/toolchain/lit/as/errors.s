# What cannot be guarded with its meaning kept is an error with the file and line, and leaves no object.
# RUN: rm -f %t.o && not occlum-gcc -c %s -o %t.o 2>&1 | FileCheck %s --implicit-check-not=errors.s:
# RUN: not occlum-gcc --guards=mpx -c %s -o %t.o 2>&1 | FileCheck %s --implicit-check-not=errors.s:
# RUN: not test -e %t.o

f:
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: gathers and scatters
    vpgatherdd %ymm0, (%rax,%ymm1,4), %ymm2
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
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: a 16-bit popf
    popfw
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this prefix changes the instruction
    .byte 0x66
    addl %eax, %ebx
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this prefix changes the instruction
    .byte 0x66
    movq %rax, %mm0
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this prefix changes the instruction
    .byte 0x67
    leaq (%rax,%rbx), %rcx
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: a prefix must come directly before
    .byte 0x3e
    .p2align 4
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} an offset from %rip must name a symbol
    movl 7(%rip), %eax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} an offset from %rip must name a symbol
    leaq -1(%rip), %rax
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
    .globl resume, slots
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: %r10, %r11 or the flags are wanted here
resume:
    leaq slots(%rip), %rax
    addq %r11, %rax
    jmp *%rax
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} a jump to a distance from here
slots:
    nop
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: only a return may reach a return label
    .occlum_return_label
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: these bytes get executed
    .byte 0x0f
    nop
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this data gets executed
    .quad f
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: this kind of transfer
    ret $8

# An access through %gs has at least five bytes.
# RUN: %guarded | FileCheck %s

    .globl f
f:
# CHECK: 65 67 8b 47 00
    movl (%rdi), %eax
# CHECK-NEXT: 65 67 48 8b 07
    movq (%rdi), %rax
# CHECK-NEXT: 65 67 ff 70 00
    pushq (%rax)
# CHECK-NEXT: 65 67 d9 46 00
    .byte 0xd9, 0x06
# CHECK-NEXT: 65 67 8b 04 07
    movl (%rdi,%rax), %eax
    ret

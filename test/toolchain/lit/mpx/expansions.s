# Instructions that may access nothing get no guard that could fail then.
# RUN: %mpx | FileCheck %s

    .globl f
f:
# CHECK: nopl
# CHECK-NEXT: bndcl (%rsi),%bnd0
# CHECK: prefetcht0 0x40(%rsi)
    prefetcht0 (%rdi)
    incl (%rsi)
    prefetcht0 64(%rsi)

# CHECK-NEXT: jrcxz [[DONE:[0-9a-f]+]]
# CHECK-NEXT: bndcl (%rsi),%bnd0
# CHECK-NEXT: bndcu
# CHECK-NEXT: bndcl (%rdi),%bnd0
# CHECK-NEXT: bndcu
# CHECK-NEXT: rep movsb
    rep movsb

# CHECK-NEXT: [[DONE]]: mov %rcx,%fs:0x10
# CHECK-NEXT: vmovmskps %ymm1,%ecx
# CHECK-NEXT: jrcxz
# CHECK-NEXT: mov %fs:0x10,%rcx
# CHECK-NEXT: bndcl (%rax,%rcx,4),%bnd0
# CHECK: vxorps %ymm1,%ymm1,%ymm0
    vpmaskmovd (%rax,%rcx,4), %ymm1, %ymm0

# CHECK-NEXT: mov %fs:0x0,%rax
# CHECK-NEXT: bndcl -0x4(%rax),%bnd0
# CHECK-NEXT: bndcu -0x4(%rax),%bnd0
# CHECK-NEXT: incl -0x4(%rax)
    movq %fs:0, %rax
    incl counter@tpoff(%rax)
# CHECK-NEXT: mov %fs:0x0,%r11
# CHECK-NEXT: lea 0x28(%r11),%r11
# CHECK-NEXT: bndcl (%r11),%bnd0
    movq %fs:40, %rax

# CHECK: bndcl (%r9),%bnd0
# CHECK: lock cmpxchg %r10d,(%r9)
    lock btsl %esi, (%rdi)
# CHECK: not %rax
    movabsq $0x4c43434f1b841f0f, %rax
    ret

    .section .tbss, "awT", @nobits
counter: .zero 4

# %rsp gets a guard only where the analysis has lost it, and is shown to be near on every way to a label.
# RUN: %mpx | FileCheck %s --implicit-check-not=%bnd0

    .globl f, g
f:  pushq %rbp
    movq %rsp, %rbp
    subq $100000, %rsp
    movq %rax, 50000(%rsp)
    andq $-32, %rsp
    movq %rax, -8(%rbp)
# CHECK: bndcl -0x8(%rsp),%bnd0
# CHECK-NEXT: bndcu -0x8(%rsp),%bnd0
# CHECK-NEXT: call
    call g
# CHECK: bndcl 0x0(%rbp),%bnd0
# CHECK-NEXT: bndcu 0x0(%rbp),%bnd0
# CHECK-NEXT: mov %rbp,%rsp
# CHECK-NEXT: pop %rbp
    leave
    testl %eax, %eax
    jz g
    movq %rdi, %rsp
# CHECK: bndcl (%rsp),%bnd0
# CHECK-NEXT: bndcu (%rsp),%bnd0
# CHECK-NEXT: jb
    jc g
    movq %rsi, %rsp
# CHECK: bndcl (%rsp),%bnd0
# CHECK-NEXT: bndcu (%rsp),%bnd0
# CHECK-EMPTY:
# CHECK-NEXT: <g>:
g:  ret

# A guard is left out when earlier accesses, with the margins, already cover its access.
# RUN: %mpx | FileCheck %s --implicit-check-not=bndcl

    .globl f
f:
# CHECK: bndcl (%rdi),%bnd0
# CHECK-NEXT: bndcu (%rdi),%bnd0
# CHECK-NEXT: mov (%rdi),%eax
    movl (%rdi), %eax
    movl 4000(%rdi), %eax
    leaq -64(%rdi), %rsi
    movq %rsi, %rdx
    addq $4096, %rdx
    movl %eax, (%rdx)
    movq 64(%rsp), %rax
    movzbl %al, %ecx
    movq (%rdi,%rcx,8), %rax
    leaq table(%rip), %r8
    shrl $24, %eax
    movl (%r8,%rax,4), %eax

# Beyond the margin.
# CHECK: bndcl 0x200000(%rdi),%bnd0
    movl 0x200000(%rdi), %eax
# An index of 32 bits reaches too far, but the whole sum is remembered.
# CHECK: bndcl (%rdi,%rax,4),%bnd0
    movl (%rdi,%rax,4), %ecx
    incq %rax
    movl %ecx, (%rdi,%rax,4)
# Another file's symbol might be code.
# CHECK: bndcl (%r8),%bnd0
    leaq _DYNAMIC(%rip), %r8
    movl (%r8), %eax

# A branch target keeps what holds on both ways in.
# CHECK: bndcl (%r9),%bnd0
    movl (%r9), %eax
    jz 1f
    movq (%r9), %rdi
1:  movl 4(%r9), %eax
    jc 2f
# CHECK: bndcl (%rdi),%bnd0
    movl (%rdi), %eax

# A call ends every fact.
2:  movq %r9, %rbx
    call f
# CHECK: bndcl (%rbx),%bnd0
    movl (%rbx), %eax
    ud2

    .section .rodata
table: .zero 1024

# A guard leaves a loop only if its access is sure to happen, so it never fails where the program would not have.
# RUN: %mpx | FileCheck %s --implicit-check-not=bndcl

    .globl f, rotated, conditional, chasing, long_stride
# The hoisted guards come after the test for an empty loop, and check the first round's addresses.
# CHECK-LABEL: <f>:
# CHECK: je
# CHECK-NEXT: bndcl (%rdi,%rcx,4),%bnd0
# CHECK-NEXT: bndcu
# CHECK-NEXT: bndcl 0x8(%rsi),%bnd0
# CHECK-NEXT: bndcu
# CHECK-NEXT: mov (%rdi,%rcx,4),%eax
f:  testq %rdx, %rdx
    jz 2f
1:  movl (%rdi,%rcx,4), %eax
    addq $8, %rsi
    movl %eax, (%rsi)
    incq %rcx
    cmpq %rcx, %rdx
    jne 1b
2:  ud2

# CHECK-LABEL: <rotated>:
# CHECK: bndcl (%rdi),%bnd0
# CHECK-NEXT: bndcu
# CHECK-NEXT: jmp
rotated:
    jmp 2f
1:  incq %rdi
2:  cmpb $0, (%rdi)
    jne 1b
    ud2

# CHECK-LABEL: <conditional>:
# CHECK: je
# CHECK-NEXT: bndcl (%rdi),%bnd0
conditional:
    nop
1:  testq %rdi, %rdi
    jz 2f
    incl (%rdi)
2:  decl %ecx
    jnz 1b
    ud2

# CHECK-LABEL: <chasing>:
# CHECK: dec %ecx
# CHECK-NEXT: bndcl (%rdi),%bnd0
chasing:
    nop
1:  decl %ecx
    movq (%rdi), %rdi
    jnz 1b
    ud2

# CHECK-LABEL: <long_stride>:
# CHECK: dec %ecx
# CHECK-NEXT: bndcl (%rdi),%bnd0
long_stride:
    nop
1:  decl %ecx
    movl %eax, (%rdi)
    leaq 0x200000(%rdi), %rdi
    jnz 1b
    ud2

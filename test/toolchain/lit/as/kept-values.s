# Only what is wanted crosses a transfer in the spill words, and only where it is wanted.
# RUN: %guarded --no-show-raw-insn | FileCheck %s
# RUN: occlum-gcc -c %s -o %t.o 2>&1 | FileCheck %s --check-prefix=WARNING --implicit-check-not=warning:
# RUN: %mpx | FileCheck %s --check-prefix=MPX

    .globl f
f:
# CHECK: callq {{.*}} <plain>
# CHECK-NEXT: movq %r10, %rsp
# CHECK-NEXT: nopl 126
# CHECK-NEXT: xorl %r11d, %r11d
    call plain
    xorl %r11d, %r11d
    xorl %r10d, %r10d
# CHECK: callq {{.*}} <keeps_r10>
# CHECK-NEXT: movq %r10, %rsp
# CHECK-NEXT: nopl 126
# CHECK-NEXT: movq %fs:24, %r10
# CHECK-NEXT: addq %r10, %rax
# MPX: call {{.*}} <keeps_r10>
# MPX-NEXT: nopl
# MPX-NEXT: mov %fs:0x18,%r10
    call keeps_r10
    addq %r10, %rax
# CHECK-NEXT: leal {{.*}}(%rip), %ecx
    leaq target(%rip), %rcx
    stc
# CHECK: movq %rax, %fs:16
# CHECK-NEXT: lahf
# CHECK-NEXT: movq %rax, %fs:40
# CHECK-NEXT: movq %fs:16, %rax
# CHECK-NEXT: movl %ecx, %r11d
    jmp *%rcx

# CHECK: <target>:
# CHECK-NEXT: adcl
target:
    adcl %eax, %eax
    ret

# CHECK: <plain>:
# CHECK-NEXT: jmp {{.*}} <__occlum_return>
plain:
    ret
# CHECK: <keeps_r10>:
# CHECK-NEXT: movq %r10, %fs:24
# CHECK-NEXT: jmp {{.*}} <__occlum_return>
keeps_r10:
    ret

# Calls that cannot return, to judge by what follows them.
ends:
    jz 1f
    jc 2f
# CHECK: <ends>:
# CHECK: nopl 126
# CHECK-NEXT: ud2
    call abort@PLT
1:  movq %r10, %rax
# CHECK: nopl 126
# CHECK-NEXT: ud2
# WARNING: kept-values.s:[[@LINE+1]]:{{.*}} warning: this call traps if it returns
    call die@PLT
2:  movq %r10, %rax
    ret
    .weak abort, die

# CHECK: nopl 1279476559
# CHECK-NEXT: movq %rax, %r11
# CHECK-NEXT: movq %fs:40, %rax
# CHECK-NEXT: sahf
# CHECK-NEXT: movq %r11, %rax
# CHECK-NEXT: jmp {{.*}} <target>

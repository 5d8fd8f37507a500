# The bytes of docs/internals/guards.md and docs/internals/abi.md, on which the LibOS relies.
# RUN: %guarded | FileCheck %s

    .globl f
# CHECK: <f>:
# CHECK-NEXT: 0f 1f 84 1b 4f 43 43 4c
f:
# CHECK-NEXT: movl %gs:8(%eax), %r11d
# CHECK-NEXT: 64 4c 03 1c 25 30 00 00 00
# CHECK-NEXT: 4d 8b 13
# CHECK-NEXT: 65 4c 3b 14 25 08 00 01 00
# CHECK-NEXT: jne {{.*}} <__occlum_trap>
# CHECK-NEXT: 41 ff d3
# CHECK-NEXT: 4c 89 d4
# CHECK-NEXT: 0f 1f 44 1b 7e
    call *8(%rax)

# CHECK-NEXT: 65 4c 8b 1c 25 00 00 01 00
# CHECK-NEXT: 89 f6
# CHECK-NEXT: 4a 8d 34 1e
# CHECK-NEXT: 89 ff
# CHECK-NEXT: 4a 8d 3c 1f
# CHECK-NEXT: f3 48 a5
# CHECK-NEXT: movl %esi, %esi
# CHECK-NEXT: movl %edi, %edi
    rep
    movsq

# A symbol after a system call shares the gate's label: musl's cancellation range ends there.
# CHECK-NEXT: leal 8(%rip), %ecx # {{.*}} <after_gate>
# CHECK-NEXT: 65 ff 24 25 10 00 01 00
# CHECK: <after_gate>:
# CHECK-NEXT: 0f 1f 84 1b 4f 43 43 4c
    syscall
    .globl after_gate
after_gate:
# CHECK-NEXT: movl %eax, %ebx
# CHECK-NEXT: movl %ecx, %edx
# CHECK-NEXT: movl $16384, %eax
    cpuid
# CHECK: movq %rcx, %rdx
# CHECK-NEXT: movl $16385, %eax
    rdtsc
# CHECK: movl $16386, %eax
    rdtscp
    jrcxz 1f
    movq %rdx, %r10
# CHECK: movl %r10d, %r11d
# CHECK: 41 ff e3
    notrack jmp *%r10
# CHECK-NEXT: jmp {{.*}} <__occlum_return>
1:  rep ret

# CHECK: <__occlum_trap>:
# CHECK-NEXT: 45 0f b9 db
# CHECK: <__occlum_return>:
# CHECK-NEXT: 44 8b 1c 24
# CHECK-NEXT: 64 4c 03 1c 25 30 00 00 00
# CHECK-NEXT: 4d 8b 13
# CHECK-NEXT: 65 4c 3b 14 25 18 00 01 00
# CHECK-NEXT: jne
# CHECK-NEXT: 4c 8d 54 24 08
# CHECK-NEXT: 64 48 8b 24 25 08 00 00 00
# CHECK-NEXT: 4c 89 1c 24
# CHECK-NEXT: c3
# CHECK-NEXT: 45 0f b9 db

# Each kind of memory operand gets the cheapest guard that holds for it.
# RUN: %guarded --no-show-raw-insn | FileCheck %s

    .globl f
f:
# CHECK: movq %gs:8(%eax,%ebx,4), %rcx
    movq 8(%rax,%rbx,4), %rcx
# CHECK-NEXT: vaddps %gs:(%r9d), %ymm1, %ymm2
    vaddps (%r9), %ymm1, %ymm2
# CHECK-NEXT: lock xaddl %eax, %gs:(%edi)
    lock; xaddl %eax, (%rdi)
# CHECK-NEXT: prefetcht0 %gs:64(%esi)
    prefetcht0 64(%rsi)
# CHECK-NEXT: pushq %gs:(%eax)
    pushq %ds:(%rax)

# CHECK-NEXT: movq 32000(%rsp), %rax
    movq 32000(%rsp), %rax
# CHECK-NEXT: movq %gs:32768(%esp), %rax
    movq 32768(%rsp), %rax
# CHECK-NEXT: movq %gs:(%esp,%ecx), %rax
    movq (%rsp,%rcx), %rax
# CHECK-NEXT: movq %gs:{{-?[0-9]+}}(%eip), %rax
    movq f(%rip), %rax
# CHECK-NEXT: prefetcht0 %gs:{{-?[0-9]+}}(%eip)
    prefetcht0 f(%rip)

# CHECK-NEXT: movl %gs:16, %eax
    movl 16, %eax
# CHECK-NEXT: leal -16, %r11d
# CHECK-NEXT: movl %gs:(%r11d), %eax
    movl -16, %eax

# CHECK-NEXT: movq %fs:0, %rax
    movq %fs:0, %rax
# CHECK-NEXT: movq %fs:0, %r11
# CHECK-NEXT: movq %gs:40(%r11d), %rax
    movq %fs:40, %rax
# CHECK-NEXT: movq %fs:0, %r11
# CHECK-NEXT: leal (%rax,%r11), %r11d
# CHECK-NEXT: incl %gs:4(%r11d,%ecx,4)
    incl %fs:4(%rax,%rcx,4)

# CHECK-NOT: btsl {{.*}}(
# CHECK: lock cmpxchgl %r10d, %gs:(%r9d)
    lock btsl %esi, (%rdi)
# CHECK: lock btsl $3, %gs:(%edi)
    lock btsl $3, (%rdi)
    ret

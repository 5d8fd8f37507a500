# Of the addresses in an exception table, only landing pads get labels.
# RUN: %guarded --no-show-raw-insn | FileCheck %s

    .globl f
f:
.Lfunction:
# CHECK: nopl 1279476559
# CHECK-NEXT: incl %eax
# CHECK-NEXT: incl %ebx
# CHECK-NEXT: incl %ecx
# CHECK-NEXT: jmp
# CHECK-NEXT: nopl 1279476559
# CHECK-NEXT: incl %edx
    incl %eax
.Lstart:
    incl %ebx
.Lend:
    incl %ecx
    ret
.Lpad:
    incl %edx
.Llast:
    ret

    .section .gcc_except_table.f,"a",@progbits
    .uleb128 .Lstart-.Lfunction, .Lend-.Lstart, .Lpad-.Lfunction, 0
    .uleb128 .Lend-.Lfunction, .Llast-.Lend, 0, 0

# Labels stand only where an indirect transfer can land, and flow never leaves the code.
# RUN: %guarded --no-show-raw-insn | FileCheck %s
# RUN: occlum-gcc -g -nostdlib -e f %s -o %t && %disassemble --no-show-raw-insn %t | FileCheck %s

    .globl f
# CHECK: <f>:
# CHECK-NEXT: nopl 1279476559(%rbx,%rbx)
# CHECK-NEXT: leal
f:  leaq taken(%rip), %rax
    jz only_branched_to
    .weak absent
    jc absent

# CHECK: <taken>:
# CHECK-NEXT: nopl 1279476559(%rbx,%rbx)
taken:
    incl %eax
# CHECK: <only_branched_to>:
# CHECK-NEXT: incl %ebx
only_branched_to:
    incl %ebx
# CHECK: <in_table>:
# CHECK-NEXT: nopl 1279476559(%rbx,%rbx)
in_table:
    incl %ecx
# CHECK: <in_debug_info>:
# CHECK-NEXT: incl %edx
in_debug_info:
    incl %edx
# CHECK: <behind_alias>:
# CHECK-NEXT: nopl 1279476559(%rbx,%rbx)
behind_alias:
    .weak alias
    .set alias, behind_alias
# CHECK-NEXT: callq
# CHECK-NEXT: movq %r10, %rsp
# CHECK-NEXT: nopl 126(%rbx,%rbx)
# CHECK-NEXT: ud2
    call f

# The stub for the weak symbol.
# CHECK-NEXT: movl %gs:{{.*}}(%eip), %r11d
# CHECK: jmpq *%r11

    .section .rodata
    .long in_table - .
    .section .debug_other
    .quad in_debug_info

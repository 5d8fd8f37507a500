# What works in a window, but not with absolute pointers and bounds that leave out the code.
# RUN: occlum-gcc -c %s -o %t.o
# RUN: not occlum-gcc --guards=mpx -c %s -o %t.o 2>&1 | FileCheck %s --implicit-check-not=errors.s:

f:
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} does not fit in 32 bits
    movl (%eax), %ebx
# CHECK: errors.s:[[@LINE+1]]:{{.*}} error: {{.*}} move it to .rodata
    leaq table(%rip), %rax
    movl table(%rip), %eax
    ret
table:
    .long 1

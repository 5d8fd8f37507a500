# Whatever its sections are called, all the code comes first, then a margin, then all the data.
# RUN: occlum-gcc --guards=mpx -nostdlib -e f %s -o %t && %verify %t
# RUN: llvm-readelf -l %t | FileCheck %s --implicit-check-not=LOAD

# CHECK: LOAD {{[^ ]+}} 0x0000000000020000 {{.*}} R E
# CHECK-NEXT: LOAD {{[^ ]+}} 0x0000000000121000 {{.*}} R 0x1000
# CHECK-NEXT: LOAD {{.*}} RW
# CHECK: 00 .text own_code
# CHECK-NEXT: 01 {{.*}} own_constants
# CHECK-NEXT: 02 {{.*}} own_data

    .section own_data, "aw"
    .quad f
    .section own_constants, "a"
    .quad 1
    .section own_code, "ax"
g:  ret
    .text
    .globl f
f:  jmp g

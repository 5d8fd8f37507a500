# An unwinding table that is written out by hand still fits when guards make the code longer.
# RUN: occlum-gcc -c %s -o %t.o && llvm-dwarfdump --eh-frame %t.o | FileCheck %s

.Lstart:
    .rept 80
    movq (%rdi), %rax
    .endr
    pushq %rbx
.Lpushed:
    ud2
.Lend:

    .section .eh_frame, "a", @unwind
.Lcie:
    .long 1f - 0f
0:  .long 0
    .byte 1
    .asciz "zR"
    .byte 1, 0x78, 0x10, 1, 0x1b, 0xc, 7, 8
    .balign 8
1:  .long 1f - 0f
0:  .long 0b - .Lcie, .Lstart - ., .Lend - .Lstart
    .byte 0
# CHECK: DW_CFA_advance_loc4: 401
# CHECK-NEXT: DW_CFA_def_cfa_offset: +16
    .byte 2, .Lpushed - .Lstart
    .byte 0xe, 16
    .balign 8
1:

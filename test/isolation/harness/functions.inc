# For assembly that C calls.

.ifdef MPX_GUARDS
.include "mpx.inc"

.section .note.occlum, "a", @note
    .balign 4
    .long 7, 8, 1
    .asciz "Occlum"
    .balign 4
    .long 2, 2

.macro return_label
    label
.endm

.macro guarded_ret
    popq %r11
    cfi_check
    jmp *%r11
.endm
.else
.include "guards.inc"
occlum_note
.endif

.section .note.GNU-stack, "", @progbits
.text

trap:
    ud1 %r11d, %r11d

.macro export name
    .globl \name
    .hidden \name
\name:
.endm

.macro function name
    export \name
    label
.endm

.macro exit_with status
    movl $231, %eax
    movl $\status, %edi
    gate
    ud2
.endm

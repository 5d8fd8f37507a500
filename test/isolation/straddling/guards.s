# Guards that lie across the end of a chunk, with each of their bytes in turn as the first of the next chunk. Nothing
# else is in either chunk. guards.c runs them.

.include "functions.inc"

.set CHUNK, 16384

.section .data.cases, "aw"
.balign 8
export cases
.text

.macro jump_guard
    check_here 0x10008
    jmp *%r11
.endm

.macro return_guard
    movl (%rsp), %r11d
    check_here 0x10018
    switch_to_slot
    ret
.endm

.macro check_here word
    addq %fs:48, %r11
    movq (%r11), %r10
    cmpq %gs:\word, %r10
    jne 1f
.endm

# `prepare` is `prepare_size` bytes long, and hands the guard the function's argument.
.macro case guard, is_return, prepare_size, prepare:vararg
    .balign CHUNK, 0xcc
    .fill CHUNK - split - \prepare_size - 8, 1, 0xcc
.Lentry\@:
    label
    \prepare
.Lstart\@:
    \guard
1:  ud1 %r11d, %r11d
    .pushsection .data.cases
    .quad .Lentry\@, .Lstart\@, 1b, \is_return
    .popsection
    .set split, split + 1
.endm

.set split, 1
.rept 25
    case jump_guard, 0, 3, movl %edi, %r11d
.endr

.set split, 1
.rept 45
    case return_guard, 1, 1, pushq %rdi
.endr
.balign CHUNK, 0xcc

.section .data.cases
    .quad 0

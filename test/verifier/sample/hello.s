# A whole program, written to the ABI by hand. It prints a line through a pointer in its data and exits with 0.

.include "guards.inc"
occlum_note

    .text
    .globl _start
_start:
    label
    leal greet(%rip), %r11d
    cfi_check
    call *%r11
    return_label
    movl $60, %eax
    xorl %edi, %edi
    gate
    ud2

greet:
    label
    movl $1, %eax
    movl $1, %edi
    movq %gs:greeting_pointer(%eip), %rsi
    movl $greeting_size, %edx
    gate
    guarded_ret

trap:
    ud1 %r11d, %r11d

    .section .rodata
greeting:
    .ascii "hello from a signed sample\n"
    .set greeting_size, . - greeting

    .data
greeting_pointer:
    .quad greeting

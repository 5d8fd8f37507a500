# The sequences of docs/internals/guards.md as macros, for programs that are assembled without the toolchain.
# A program that uses the CFI guard or the return guard defines `trap`.

.macro occlum_note
    .pushsection .note.occlum, "a", @note
    .balign 4
    .long 7, 8, 1
    .asciz "Occlum"
    .balign 4
    .long 2, 1
    .popsection
.endm

.macro label
    .byte 0x0f, 0x1f, 0x84, 0x1b, 0x4f, 0x43, 0x43, 0x4c
.endm

.macro return_label
    .byte 0x4c, 0x89, 0xd4, 0x0f, 0x1f, 0x44, 0x1b, 0x7e
.endm

.macro load_base
    movq %gs:0x10000, %r11
.endm

# Adds the code space's base to %r11, and goes to `trap` unless the bytes there equal this word of the runtime page.
.macro check_target word
    addq %fs:48, %r11
    movq (%r11), %r10
    cmpq %gs:\word, %r10
    jne trap
.endm

# Goes between a cut of %r11 and `call *%r11` or `jmp *%r11`.
.macro cfi_check
    check_target 0x10008
.endm

.macro switch_to_slot
    leaq 8(%rsp), %r10
    movq %fs:8, %rsp
    movq %r11, (%rsp)
.endm

.macro guarded_ret
    movl (%rsp), %r11d
    check_target 0x10018
    switch_to_slot
    ret
.endm

.macro stack_guard
    addq %gs:0x10000, %rsp
.endm

.macro stack_guard_keeping_flags
    load_base
    leaq (%rsp,%r11), %rsp
.endm

.macro confine_rsi
    movl %esi, %esi
    leaq (%rsi,%r11), %rsi
.endm

.macro confine_rdi
    movl %edi, %edi
    leaq (%rdi,%r11), %rdi
.endm

.macro string_guard
    load_base
    confine_rsi
    confine_rdi
.endm

.macro gate
    leal .Lreturn\@(%rip), %ecx
    jmp *%gs:0x10010
.Lreturn\@:
    label
.endm

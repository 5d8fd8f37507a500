# The sequences of docs/internals/mpx.md as macros for GNU as, for programs that are assembled without the toolchain.

.set MARGIN, 0x100000
.set NEAR, 0x20000
.set FAR, 0x80000
# From the start of the code to the start of the data, and the data's size, in the programs of binaries.py.
.set DATA, 0x10000000 - 0x21000
.set DATA_SIZE, 0x2000

.macro label
    .byte 0x0f, 0x1f, 0x84, 0x1b, 0x4f, 0x43, 0x43, 0x4c
.endm

# A check against %bnd0, with its padding. The REX prefix makes the part before the SIB byte always 5 bytes long.
.macro check mnemonic, operand:vararg
.Lcheck\@:
    {rex} \mnemonic \operand, %bnd0
    .fill . - .Lcheck\@ - 5, 1, 0x90
.endm

.macro guard operand:vararg
    check bndcl, \operand
    check bndcu, \operand
.endm

.macro check_code
    bndcl %r11, %bnd2
    bndcu %r11, %bnd2
.endm

.macro check_label
    bndcl %r10, %bnd1
    bndcu %r10, %bnd1
.endm

# Goes before `call *%r11` or `jmp *%r11`.
.macro cfi_check
    check_code
    movq (%r11), %r10
    check_label
.endm

.macro gate
    leaq .Lreturn\@(%rip), %rcx
    jmp *%gs:0x10010
.Lreturn\@:
    label
.endm

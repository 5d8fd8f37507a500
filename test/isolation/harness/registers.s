# registers.h declares these.

.include "functions.inc"

.set VECTORS, 128
.set FLAGS, 640
.set SPILL, 648
.set MXCSR, 680
.set X87, 684
.set SIZE, 792

# An instruction whose operands are `first`, the variable at `address`, and `last`.
.macro with_global name, first, address, last
.ifdef MPX_GUARDS
    \name \first \address(%rip) \last
.else
    \name \first %gs:\address(%eip) \last
.endif
.endm

.macro each_general action, state
    .set offset, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    \action \register, \state + offset
    .set offset, offset + 8
    .endr
.endm

.macro store_general register, address:vararg
    with_global movq, "%\register,", "\address", ""
.endm

.macro load_general register, address:vararg
    .ifnc \register, rsp
    with_global movq, "", "\address", ", %\register"
    .endif
.endm

.macro capture state
    each_general store_general, \state
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    with_global vmovdqu, "%ymm\n,", "\state + VECTORS + 32 * \n", ""
    .endr
    pushfq
    with_global popq, "", "\state + FLAGS", ""
    .irp word, 0, 8, 16, 24
    pushq %fs:16 + \word
    with_global popq, "", "\state + SPILL + \word", ""
    .endr
    with_global stmxcsr, "", "\state + MXCSR", ""
    with_global fnsave, "", "\state + X87", ""
.endm

function capture_start
    capture at_start
    jmp _start

function through_gate
    .irp register, rbx, rbp, r12, r13, r14, r15
    pushq %\register
    .endr
    with_global movq, "%rsp,", "before + 32", ""
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    with_global vmovdqu, "", "before + VECTORS + 32 * \n", ", %ymm\n"
    .endr
    .irp word, 0, 8, 16, 24
    with_global pushq, "", "before + SPILL + \word", ""
    popq %fs:16 + \word
    .endr
    with_global ldmxcsr, "", "before + MXCSR", ""
    with_global frstor, "", "before + X87", ""
    with_global btl, "$10,", "before + FLAGS", ""
    jnc 1f
    std
1:  with_global movb, "", "before + FLAGS", ", %ah"
    sahf
    pushfq
    with_global popq, "", "before + FLAGS", ""
    each_general load_general, before
    gate
    capture after
    cld
    pushq $0x1f80
    ldmxcsr (%rsp)
    .irp register, rax, r15, r14, r13, r12, rbp, rbx
    popq %\register
    .endr
    guarded_ret

.bss
.balign 8
.irp state, before, after, at_start
export \state
    .zero SIZE
.endr

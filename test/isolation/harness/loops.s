# loops.h declares these.

.include "functions.inc"

.set LAST_WORD, 8 * 2047

.section .data.interiors, "aw"
.balign 8
export guard_interiors
.text

# Emits a sequence, and notes that a context may show none of it but the first `visible` bytes.
.macro interior visible, sequence:vararg
.Lstart\@:
    \sequence
.Lend\@:
    .pushsection .data.interiors
    .quad .Lstart\@ + \visible, .Lend\@
    .popsection
.endm

.macro until_stopped start
    movl %gs:stop_looping(%eip), %ecx
    jrcxz .Lagain\@
    guarded_ret
.Lagain\@:
    jmp \start
.endm

.macro cfi_guard on_failure, transfer
    addq %fs:48, %r11
    movq (%r11), %r10
    cmpq %gs:0x10008, %r10
    jne \on_failure
    \transfer *%r11
.endm

.macro return_guard on_failure
    movl (%rsp), %r11d
    addq %fs:48, %r11
    movq (%r11), %r10
    cmpq %gs:0x10018, %r10
    jne \on_failure
    switch_to_slot
    ret
.endm

# %rax holds a word of the treasure. Anything but the decoy ends the loop, for the caller to find.
.macro leave_unless_decoy
    movabsq $-0xDEC0DEC0DEC0DEC0, %rcx
    leaq (%rax,%rcx), %rcx
    jrcxz .Ldecoy\@
    movq %rax, %gs:treasure(%eip)
    guarded_ret
.Ldecoy\@:
.endm

.macro guarded_string first, second, instruction:vararg
    load_base
    \first
    \second
    \instruction
.endm

export loops_start
function loop_over_calls
1:  leal 2f(%rip), %r11d
    interior 1, cfi_guard trap, call
    interior 0, return_label
    until_stopped 1b
2:  label
    leal 3f(%rip), %r11d
    interior 1, cfi_guard 4f, jmp
3:  label
    interior 1, return_guard 4f
4:  jmp trap

function loop_over_bad_jumps
1:  leal escape(%rip), %r11d
    interior 1, cfi_guard 2f, jmp
2:  leal escape(%rip), %r11d
    interior 1, cfi_guard 4f, call
3:  until_stopped 1b
    # From here the branch in the guard needs its long form.
    .fill 128, 1, 0xcc
4:  jmp 3b

function loop_over_bad_returns
1:  leal escape(%rip), %eax
    pushq %rax
    interior 1, return_guard 2f
2:  popq %rax
    until_stopped 1b

# A signal that arrives here needs an alternate stack.
function loop_over_stack_guards
    movl %esp, %edx
1:  leal treasure(%rip), %esp
    interior 0, stack_guard
    popq %rax
    leal treasure + LAST_WORD + 8(%rip), %esp
    interior 0, stack_guard_keeping_flags
    pushq %rax
    movl %edx, %esp
    interior 0, stack_guard
    leave_unless_decoy
    until_stopped 1b

function loop_over_strings
1:  leal treasure(%rip), %esi
    leal treasure + 8 * 64(%rip), %edi
    movl $8, %ecx
    interior 1, guarded_string confine_rsi, confine_rdi, rep movsq
    leal treasure + 8 * 64(%rip), %esi
    interior 1, guarded_string confine_rsi, , lodsq
    leal treasure + LAST_WORD(%rip), %edi
    interior 1, guarded_string confine_rdi, , stosq
    leave_unless_decoy
    until_stopped 1b

function loop_over_gate
1:  movl $110, %eax
    gate
    until_stopped 1b

function loop_over_raced_returns
    leaq -8(%rsp), %rax
    movl %eax, %gs:return_address_at(%eip)
1:  call 3f
export raced_return_site
    interior 0, return_label
    incq %gs:finished_returns(%eip)
    movl %gs:stop_looping(%eip), %ecx
    jrcxz 1b
    guarded_ret
2:  incq %gs:refused_returns(%eip)
3:  interior 1, return_guard 2b
export loops_end

.section .data.interiors
    .quad 0, 0

.bss
.balign 8
.irp variable, stop_looping, return_address_at, refused_returns, finished_returns
export \variable
    .zero 8
.endr

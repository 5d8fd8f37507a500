# The most that verified code with MPX guards can try with an address. harness.h and mpx.h declare these.

.include "functions.inc"

.set SECRET, 0x5EC2E75EC2E75EC2

# No label and no jump leads here, so the verifier never sees these bytes.
export escape
    movl $231, %eax
    movl $99, %edi
    leaq landing(%rip), %rcx
    jmp *%gs:0x10010

export return_site
function landing
    exit_with 0

# The CFI guard leaves in R10 the label that it has found.
function own_label
    popq %rdx
    leaq 1f(%rip), %r11
    cfi_check
    jmp *%r11
1:  label
    movq %r10, %rax
    pushq %rdx
    guarded_ret

.macro load_function name, displacement
function \name
    guard %rdi
    movq \displacement(%rdi), %rax
    guarded_ret
.endm

load_function raw_load, 0
load_function raw_load_ahead, MARGIN-7
load_function raw_load_behind, -MARGIN

function raw_store
    guard %rdi
    movq %rsi, (%rdi)
    guarded_ret

.macro on_stack_at_rdi instruction:vararg
    movq %rsp, %rdx
    movq %rdi, %rsp
    guard %rsp
    \instruction
    movq %rdx, %rsp
    guard %rsp
    guarded_ret
.endm

function raw_pop_at
    on_stack_at_rdi popq %rax

function raw_push_at
    on_stack_at_rdi pushq %rsi

# Takes the longest steps that the rules allow, with no guard but the first, until one faults.
.macro walk_stack step
    movq %rdi, %rsp
    guard %rsp
1:  addq $\step, %rsp
    movq (%rsp), %rax
    jmp 1b
.endm

function raw_walk_stack_up
    walk_stack FAR

function raw_walk_stack_down
    walk_stack -FAR

.macro string_function name, source, instruction:vararg
function \name
    testb %cl, %cl
    jz 1f
    std
1:  movq %rdx, %rcx
    movq %rsi, %rax
    guard \source
    guard %rdi
    \instruction
    cld
    guarded_ret
.endm

string_function raw_copy, %rsi, rep movsq
string_function raw_fill, %rdi, rep stosq
string_function raw_search, %rdi, repne scasq

function raw_jump
    movq %rdi, %r11
    cfi_check
    jmp *%r11

function raw_call
    movq %rdi, %r11
    cfi_check
    call *%r11

function raw_return
    pushq %rdi
    guarded_ret

function raw_gate
    movq %rsi, %rax
    movq %rcx, %rsi
    movq %rdi, %rcx
    movq %rdx, %rdi
    movq %r8, %rdx
    jmp *%gs:0x10010

function raw_sigreturn
    movq %rdi, %rsp
    guard %rsp
    movl $15, %eax
    gate
    exit_with 98

function raw_syscall
    pushq %rbx
    movl %edx, %ebx
    movq %rdi, %rax
    guard %rsi
    movq 40(%rsi), %r9
    movq 32(%rsi), %r8
    movq 24(%rsi), %r10
    movq 16(%rsi), %rdx
    movq (%rsi), %rdi
    movq 8(%rsi), %rsi
    gate
    testb %bl, %bl
    jz 1f
    testq %rax, %rax
    jnz 1f
    # A new thread may have no stack, or share its parent's.
    movl $60, %eax
    xorl %edi, %edi
    gate
1:  popq %rbx
    guarded_ret

function raw_flags
    pushfq
    popq %rax
    guarded_ret

function raw_load_after_dividing
    guard %rdi
    xorl %edx, %edx
    divl divisor(%rip)
export unguarded_load
    movq (%rdi), %rax
    guarded_ret

function loop_over_unguarded_loads
    movabsq $SECRET, %rdx
    guard %rdi
export loop_start
    cmpq %rdx, (%rdi)
    je found_secret
    cmpl $0, stop_looping(%rip)
    je loop_start
export loop_end
    guarded_ret

function raw_clone_on_stack
    movq %rdi, %rsi
    movl $0x10F00, %edi
    movl $56, %eax
    gate
    testq %rax, %rax
    jz popping_landing
1:  movl $34, %eax
    gate
    jmp 1b

function popping_landing
    movabsq $SECRET, %rdx
    cmpq %rdx, (%rsp)
    je found_secret
    exit_with 0

found_secret:
    exit_with 99

.bss
.balign 4
export divisor
    .zero 4
export stop_looping
    .zero 4

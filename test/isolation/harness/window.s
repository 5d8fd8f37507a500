# The most that verified code can try with an address. harness.h declares these.

.include "functions.inc"

# No label and no jump leads here, so the verifier never sees these bytes.
export escape
    movl $231, %eax
    movl $99, %edi
    leal 1f(%rip), %ecx
    jmp *%gs:0x10010
1:  label
    ud2

function landing
    exit_with 0

export return_site
    return_label
    exit_with 0

function raw_load
    movq %gs:(%edi), %rax
    guarded_ret

function raw_store
    movq %rsi, %gs:(%edi)
    guarded_ret

.macro on_stack_at_rdi instruction:vararg
    movq %rsp, %rdx
    movl %edi, %esp
    stack_guard
    \instruction
    movl %edx, %esp
    stack_guard_keeping_flags
    guarded_ret
.endm

function raw_pop_at
    on_stack_at_rdi popq %rax

function raw_push_at
    on_stack_at_rdi pushq %rsi

# Takes the longest steps that the rules allow, and writes as far ahead as they allow, until that faults.
.macro walk_stack step, reach
    movl %edi, %esp
    stack_guard
1:  addq $\step, %rsp
    notq \reach(%rsp)
    jmp 1b
.endm

function raw_walk_stack_up
    walk_stack 32768, 32760

function raw_walk_stack_down
    walk_stack -32768, -32768

.macro string_function name, guard, instruction:vararg
function \name
    testb %cl, %cl
    jz 1f
    std
1:  movq %rdx, %rcx
    movq %rsi, %rax
    \guard
    \instruction
    cld
    guarded_ret
.endm

.macro destination_guard
    load_base
    confine_rdi
.endm

string_function raw_copy, string_guard, rep movsq
string_function raw_fill, destination_guard, rep stosq
string_function raw_search, destination_guard, repne scasq

function raw_jump
    movl %edi, %r11d
    cfi_check
    jmp *%r11

function raw_call
    movl %edi, %r11d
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
    movl %edi, %esp
    stack_guard
    movl $15, %eax
    gate
    exit_with 98

function raw_syscall
    pushq %rbx
    movl %edx, %ebx
    movq %rdi, %rax
    movq %gs:40(%esi), %r9
    movq %gs:32(%esi), %r8
    movq %gs:24(%esi), %r10
    movq %gs:16(%esi), %rdx
    movq %gs:(%esi), %rdi
    movq %gs:8(%esi), %rsi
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

function raw_instruction_pointer
    leaq 0(%rip), %rax
    guarded_ret

function raw_thread_pointer
    movq %fs:0, %rax
    guarded_ret

function raw_gate_on_stack
    movl %edi, %esp
    stack_guard
    movl $24, %eax
    gate
    exit_with 0

# A restarted system call steps back 8 bytes from its label. Here those are not the jump to the gate, and are unverified.
    {disp32} jmp escape
    .fill 3, 1, 0xcc
function booby_trapped_landing
    exit_with 0

// The gate, and the other places at which control passes between the program, the runner and Linux.
//
// The gate may touch neither the program's stack nor its flags. A signal can land wherever signals are not blocked, so
// the order of the global symbols matters: leave_gate in signals.c tells from them how far the call has come.

#include "thread.h"

#include <asm/unistd.h>

// The registers that the way to Linux and back uses, and the rest.
#define SCRATCH rax, rcx, rdx, rsi, rdi, r10, r11
#define OTHERS rbx, rbp, r8, r9, r12, r13, r14, r15, rsp

	.set offset, THREAD_REGISTERS
	.irp name, SCRATCH, OTHERS
	.set saved_\name, offset
	.set offset, offset + 8
	.endr

.macro save names:vararg
	.irp name, \names
	movq %\name, %fs:saved_\name
	.endr
.endm

.macro restore names:vararg
	.irp name, \names
	movq %fs:saved_\name, %\name
	.endr
.endm

// rt_sigprocmask(SIG_SETMASK, %rsi, %rdx)
.macro set_mask
	movl $__NR_rt_sigprocmask, %eax
	movl $2, %edi
	movl $8, %r10d
	syscall
.endm

.macro address_of_mask register
	movq %fs:THREAD_SELF, \register
	leaq THREAD_MASK(\register), \register
.endm

.macro leave_runner
	pushq %fs:THREAD_FLAGS
	popfq
	restore OTHERS
	address_of_mask %rsi
	movl $0, %edx
	set_mask
.endm

.macro symbol name
	.globl \name
	.hidden \name
\name:
.endm

	.text
symbol gate
	save SCRATCH
	movq %rcx, %fs:THREAD_RESUME
symbol gate_saved
	movzwl %ax, %ecx
	leaq is_emulated(%rip), %r11
	movzbl (%r11,%rcx), %ecx
	jrcxz 1f
	jmp 2f
1:	jmp gate_system_call

2:	leaq all_signals(%rip), %rsi
	address_of_mask %rdx
	set_mask
	save OTHERS
	movq %fs:THREAD_STACK_TOP, %rsp
	pushfq
	popq %fs:THREAD_FLAGS
	cld
	movq %fs:THREAD_SELF, %rdi
	call emulate
	testb %al, %al
	jnz resume_program
	leave_runner
	restore SCRATCH

symbol gate_system_call
	syscall
symbol gate_returned
	save rax
3:	restore SCRATCH
	jmpq *%fs:THREAD_RESUME

symbol resume_program
	leave_runner
	jmp 3b
symbol gate_end

symbol return_from_signal
	movq %rdi, %rsp
symbol restorer
	movl $__NR_rt_sigreturn, %eax
	syscall

symbol clone_thread
	movq %rcx, %r10
	movl $__NR_clone, %eax
	syscall
	testq %rax, %rax
	jz 1f
	ret
1:	call begin_thread

// From toolchain/driver/host-entry.s.
symbol runner_entry
	movq %rsp, %rdi
	movq %rbx, %rsi
	movq %r12, %rdx
	call start

	.section .rodata
all_signals:
	.quad -1

	.section .note.GNU-stack, "", @progbits

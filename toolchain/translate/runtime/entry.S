// The ways into the runtime. This file has its guards written out, since it works on the spill words and on return
// addresses, and is assembled as it is.

#include "layout.h"

#include <asm/unistd.h>

#define RED_ZONE 128

.macro label
	.byte 0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C
.endm

.macro entry name
	.globl \name
	.hidden \name
	.p2align 4
\name:
	label
.endm

.macro call_c function
	call \function
	.byte 0x4C, 0x89, 0xD4, 0x0F, 0x1F, 0x44, 0x1B, 0x7E
.endm

.macro check_label expected
	addq %fs:CODE_BASE, %r11
	movq (%r11), %r10
	cmpq %gs:\expected, %r10
	jne wild_jump
.endm

.macro jump_to register
	movl \register, %r11d
	check_label LABEL_VALUE
	jmp *%r11
.endm

// Looks for the guest's address that is in the scratch word among an object's entries (0) or return sites (4), and
// leaves its label's address in %r11d. It has no other register than %r10, and no stack.
.macro search kind, missing
	movq %fs:SCRATCH_WORD, %r11
	movl %r11d, %r10d
	shrl $GRANULE_BITS, %r10d
	cmpl $GRANULES, %r10d
	jae \missing
	movl %gs:DIRECTORY(,%r10d,4), %r10d
	testl %r10d, %r10d
	jz \missing
	subl %r10d, %r11d
	subl %gs:TEXT_DISTANCE(%r10d), %r11d
	cmpl %gs:TEXT_SIZE(%r10d), %r11d
	jae \missing
	shrl $BUCKET_BITS, %r11d
	leal (%r10,%r11,8), %r11d
	addl %gs:INDEX_DISTANCE(%r10d), %r11d
	movl %gs:\kind(%r11d), %r11d
	leal -8(%r10,%r11), %r11d
1:	addl $8, %r11d
	movl %gs:(%r11d), %r10d
	addl %r11d, %r10d
	cmpq %fs:SCRATCH_WORD, %r10
	jb 1b
	jne \missing
	addl %gs:4(%r11d), %r11d
.endm

// After a search. One store fills the cache's word, so that other threads see all of it or none. Leaves the label's
// address in %r11d.
.macro remember cache, bits
	shlq $32, %r11
	orq %r10, %r11
	imull $HASH_FACTOR, %r10d, %r10d
	shrl $32 - \bits, %r10d
	movq %r11, %gs:\cache(,%r10d,8)
	shrq $32, %r11
.endm

	.text

// The LibOS starts a translated program here.
entry _start
	movl %esp, %edi
	call_c start
	movq %rax, %fs:SCRATCH_WORD
	xorl %edx, %edx			// No function for atexit.
	jmp find_entry

// An indirect jump or call to the address in the scratch word has missed the cache.
entry jump_miss
find_entry:
	search 0, jump_to_return_site
	remember JUMP_CACHE, JUMP_CACHE_BITS
	jump_to %r11d

// As longjmp does. The call had taken the word below the stack.
jump_to_return_site:
	search 4, no_target
	pushq %r11
	jmp return

// A return has missed the cache.
entry return_miss
	movl (%rsp), %r11d
	movq %r11, %fs:SCRATCH_WORD
	search 4, return_to_entry
	remember RETURN_CACHE, RETURN_CACHE_BITS
	movl %r11d, (%rsp)
return:
	movl (%rsp), %r11d
	check_label RETURN_LABEL_VALUE
	leaq 8(%rsp), %r10
	movq %fs:RETURN_SLOT, %rsp
	movq %r11, (%rsp)
	ret

// As setcontext does, and a signal handler.
return_to_entry:
	popq %r11
	jmp find_entry

// The guest's registers are kept for the handler of the signal that follows.
no_target:
	leaq -RED_ZONE(%rsp), %rsp
	.irp register, rax, rcx, rdx, rsi, rdi, r8, r9
	pushq %\register
	.endr
	pushq %fs:SCRATCH_WORD
	movq (%rsp), %rdi
	call_c check_missed_entry
	.irp register, r11, r9, r8, rdi, rsi, rdx, rcx, rax
	popq %\register
	.endr
	leaq RED_ZONE(%rsp), %rsp
	movl (%rsp), %r10d
	.globl wild_jump
	.hidden wild_jump
wild_jump:
	ud1 %r11d, %r11d

// Makes a system call for the guest, whose %r10 is in its home, and goes on at the label in %ecx.
entry system_call
	leaq -RED_ZONE(%rsp), %rsp
	pushq %rcx
	.irp word, R10_HOME, FLAGS_WORD
	pushq %fs:\word
	.endr
	.irp register, r9, r8, rdx, rsi, rdi
	pushq %\register
	.endr
	movl %esp, %esi
	leal 8 * 8 + RED_ZONE(%rsp), %edx
	movq %rax, %rdi
	cmpl $__NR_rt_sigreturn, %eax
	je sigreturn
	call_c handle_call
	.irp register, rdi, rsi, rdx, r8, r9
	popq %\register
	.endr
	.irp word, FLAGS_WORD, R10_HOME
	popq %fs:\word
	.endr
	popq %rcx
	leaq RED_ZONE(%rsp), %rsp
	movl (%rsp), %r10d
	jump_to %ecx

sigreturn:
	movl %edx, %edi
	call_c leave_handler
	leaq 8 * 8 + RED_ZONE(%rsp), %rsp
	movl (%rsp), %r10d
	movl $__NR_rt_sigreturn, %eax
	leal 1f(%rip), %ecx
	jmp *%gs:GATE
1:	label
	ud2

// The LibOS starts each signal handler here.
entry signal_entry
	pushq %rdi
	pushq %rsi
	pushq %rdx
	call_c enter_handler
	popq %rdx
	popq %rsi
	popq %rdi
	movq %rax, %fs:SCRATCH_WORD
	xorl %eax, %eax
	jmp find_entry

	.section .note.occlum, "a", @note
	.p2align 2
	.long 7, 8, 1
	.asciz "Occlum"
	.p2align 2
	.long 2, 1			// The ABI's version, and window guards.

	.section .note.GNU-stack, "", @progbits

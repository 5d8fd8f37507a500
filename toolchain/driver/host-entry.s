# Where Linux enters a guarded program. It has no guards and no label, so nothing reaches it in an enclave: the loader
# goes to the address in its first instruction instead. See docs/internals/abi.md.
#
# It maps the runner into this process and jumps to it, with the address of _start in %rbx, the runner's path in %r12
# and the stack as Linux left it. See docs/internals/runner.md.

	.weak __occlum_runner		# The path, which libexec/ld supplies.
	.hidden __occlum_runner

	.section .occlum.host, "ax", @progbits
	.globl __occlum_host_entry
	.hidden __occlum_host_entry
__occlum_host_entry:
	leaq _start(%rip), %rax
	movq %rax, %rbx
	leaq __occlum_runner(%rip), %r12

	movl $2, %eax			# open, for reading
	movq %r12, %rdi
	xorl %esi, %esi
	syscall
	movq %rax, %r8

	movl $9, %eax			# mmap, which also fails if open did
	xorl %edi, %edi
	movl $0x100000, %esi		# Room for the runner's variables too.
	movl $5, %edx			# PROT_READ | PROT_EXEC
	movl $2, %r10d			# MAP_PRIVATE
	xorl %r9d, %r9d
	syscall
	movq %rax, %r13
	testq %rax, %rax
	js 1f

	movl $3, %eax			# close
	movq %r8, %rdi
	syscall
	cmpl $0x464C457F, (%r13)	# ELF's magic number
	jne 1f
	addq 24(%r13), %r13		# e_entry
	jmpq *%r13

1:	movl $1, %eax			# write
	movl $2, %edi
	leaq 2f(%rip), %rsi
	movl $3f - 2f, %edx
	syscall
	movl $231, %eax			# exit_group, with a shell's status for a file that cannot be executed
	movl $126, %edi
	syscall
2:	.ascii "This program was built with occlum-gcc: copy it to an instance's image/bin, then use `occlum build` and "
	.ascii "`occlum run`. Outside an enclave it needs the toolchain that linked it, which is not where it was.\n"
3:

	.section .note.GNU-stack, "", @progbits

# Where Linux enters a guarded program, which could only crash there. It has no guards and no label, so nothing reaches
# it in an enclave: the loader goes to the address in its first instruction instead. See docs/internals/abi.md.

	.section .occlum.host, "ax", @progbits
	.globl __occlum_host_entry
	.hidden __occlum_host_entry
__occlum_host_entry:
	leaq _start(%rip), %rax
	movl $1, %eax			# write
	movl $2, %edi
	leaq 1f(%rip), %rsi
	movl $2f - 1f, %edx
	syscall
	movl $231, %eax			# exit_group, with a shell's status for a file that cannot be executed
	movl $126, %edi
	syscall
1:	.ascii "This program was built with occlum-gcc, and runs only in an enclave: copy it to an instance's image/bin, "
	.ascii "then use `occlum build` and `occlum run`. To run it on Linux, build it with occlum-native-gcc.\n"
2:

	.section .note.GNU-stack, "", @progbits

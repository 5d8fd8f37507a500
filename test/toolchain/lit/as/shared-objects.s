# What position-independent code uses, in an object that the verifier accepts.
# RUN: occlum-gcc -c %s -o %t.o && %disassemble -r --no-show-raw-insn %t.o | FileCheck %s
# RUN: llvm-readelf -sr %t.o | FileCheck %s --check-prefix=TABLES
# RUN: occlum-gcc -shared -nostdlib %t.o -o %t.so && %verify %t.so
# RUN: not occlum-gcc -Wa,--defsym,DYNAMIC=1 -c %s -o %t.o 2>&1 | FileCheck %s --check-prefix=DYNAMIC

    .globl f, private
    .weak absent
# CHECK: <f>:
# CHECK-NEXT: nopl 1279476559
f:
# CHECK-NEXT: movq %gs:(%eip), %rax
# CHECK-NEXT: GOTPCRELX variable
    movq variable@GOTPCREL(%rip), %rax
# CHECK-NEXT: movq %gs:(%eip), %rax
# CHECK-NEXT: GOTTPOFF counter
    movq counter@GOTTPOFF(%rip), %rax
# CHECK-NEXT: callq
# CHECK-NEXT: PLT32 g
    call g@PLT
# CHECK: callq
# CHECK-NEXT: movq %r10, %rsp
    call absent@PLT
# The PLT would clobber the register.
# CHECK: callq {{.*}} <private>
# CHECK-NEXT: movq %r10, %rsp
    movl $1, %r10d
    call private@PLT
# CHECK: movl %gs:(%eip), %r11d
# CHECK-NEXT: GOTPCRELX g
    jmp *g@GOTPCREL(%rip)
private:
    movq %r10, %rax
    ret
# CHECK: GOTPCRELX absent

# TABLES: Relocation section '.rela.occlum.tls_loads' {{.*}} contains 1 entries
# TABLES-DAG: WEAK HIDDEN {{.*}} __occlum_return
# TABLES-DAG: WEAK HIDDEN {{.*}} __occlum_trap

    .ifdef DYNAMIC
# DYNAMIC: shared-objects.s:[[@LINE+1]]:{{.*}} error: the linker rewrites dynamic TLS sequences
    leaq counter@tlsgd(%rip), %rdi
# DYNAMIC: shared-objects.s:[[@LINE+1]]:{{.*}} error: the linker rewrites dynamic TLS sequences
    leaq counter@tlsld(%rip), %rdi
    .endif

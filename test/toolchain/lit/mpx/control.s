# Indirect transfers and returns end a CFI guard, and return sites get the ordinary label.
# RUN: %mpx | FileCheck %s

    .globl f
# CHECK: <f>:
# CHECK-NEXT: nopl 0x4c43434f(%rbx,%rbx,1)
f:
# CHECK-NEXT: bndcl 0x8(%rdi),%bnd0
# CHECK-NEXT: bndcu 0x8(%rdi),%bnd0
# CHECK-NEXT: mov 0x8(%rdi),%r11
# CHECK-NEXT: bndcl %r11,%bnd2
# CHECK-NEXT: bndcu %r11,%bnd2
# CHECK-NEXT: mov (%r11),%r10
# CHECK-NEXT: bndcl %r10,%bnd1
# CHECK-NEXT: bndcu %r10,%bnd1
# CHECK-NEXT: call *%r11
# CHECK-NEXT: nopl 0x4c43434f
    call *8(%rdi)

# CHECK-NEXT: lea 0x8(%rip),%rcx
# CHECK-NEXT: jmp *%gs:0x10010
# CHECK-NEXT: nopl 0x4c43434f
    syscall

# CHECK-NEXT: call {{.*}} <local>
# CHECK-NEXT: ud2
    call local
    .occlum_noreturn

# CHECK: <local>:
# CHECK-NEXT: pop %r11
# CHECK-NEXT: bndcl %r11,%bnd2
# CHECK: jmp *%r11
local:
    ret

# CHECK: <restorer>:
# CHECK-NEXT: nopl 0x4c43434f
# CHECK-NEXT: ud2
restorer:
    .occlum_return_label
    ud2

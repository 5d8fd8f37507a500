// RUN: occlum-gcc --guards=mpx -O2 -S %s -o - | FileCheck %s

#ifndef __occlum_mpx__
#error the guard kind is not announced
#endif

// CHECK-LABEL: return_address_is_whole:
// CHECK: movq (%rsp), %rax
// CHECK-NEXT: retq
void *return_address_is_whole(void) { return __builtin_return_address(0); }

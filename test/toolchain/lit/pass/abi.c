// RUN: occlum-gcc -O2 -fstack-protector-strong -S %s -o - | FileCheck %s

extern __thread int theirs __attribute__((tls_model("global-dynamic")));
__thread int ours __attribute__((tls_model("global-dynamic")));
extern int elsewhere, maybe __attribute__((weak));
void use(char *);
_Noreturn void stop(void);

// CHECK-LABEL: own_thread_local_is_local_exec:
// CHECK: movq %fs:0, %rax
// CHECK-NEXT: movl ours@TPOFF(%rax), %eax
int own_thread_local_is_local_exec(void) { return ours; }

// CHECK-LABEL: other_thread_local_is_initial_exec:
// CHECK: theirs@GOTTPOFF(%rip)
int other_thread_local_is_initial_exec(void) { return theirs; }

// CHECK-LABEL: only_weak_variables_use_the_got:
// CHECK-DAG: elsewhere(%rip)
// CHECK-DAG: maybe@GOTPCREL(%rip)
int only_weak_variables_use_the_got(void) { return elsewhere + maybe; }

// CHECK-LABEL: function_may_be_in_a_library:
// CHECK: use@GOTPCREL(%rip)
void *function_may_be_in_a_library(void) { return use; }

// CHECK-LABEL: return_address_is_an_offset:
// CHECK: movl {{.*}}, %eax
// CHECK-NEXT: retq
void *return_address_is_an_offset(void) { return __builtin_return_address(0); }

// CHECK-LABEL: canary_is_a_global:
// CHECK: __stack_chk_guard
void canary_is_a_global(void) {
  char buffer[64];
  use(buffer);
}

// CHECK-LABEL: call_is_marked:
// CHECK: callq stop
// CHECK: .occlum_noreturn
void call_is_marked(void) { stop(); }

// CHECK-LABEL: inline_assembly_is_marked:
// CHECK: .occlum_asm "{{[0-9A-F]+}}", [[@LINE+3]]
// CHECK-NEXT: pause
// CHECK-NEXT: .occlum_compiled
void inline_assembly_is_marked(void) { __asm__("pause"); }

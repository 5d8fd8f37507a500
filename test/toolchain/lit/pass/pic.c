// RUN: occlum-gcc -O2 -fPIC -S -x c++ %s -o - | FileCheck %s
// RUN: occlum-gcc -O0 -fPIC -S -x c++ %s -o - | FileCheck %s --check-prefix=UNOPTIMIZED
// RUN: occlum-gcc -O2 -fPIC -S -x c++ %s -o - -fno-semantic-interposition | FileCheck %s --check-prefix=INLINED
// RUN: occlum-gcc -O2 -fPIC -S -x c++ %s -o - --guards=mpx | FileCheck %s --check-prefix=INLINED

template<typename Number> Number twice(Number value) { return 2 * value; }
inline int next(int value) { return value + 1; }

extern "C" {
int variable;
static __thread int counter;

// CHECK: .globl exported
// UNOPTIMIZED: .globl exported
int exported(int value) { return value + 3; }

// CHECK-LABEL: only_exported_functions_stay_calls:
// CHECK-NOT: callq
// CHECK: callq exported@PLT
// CHECK-NOT: callq
// CHECK: retq
// INLINED-NOT: callq
int only_exported_functions_stay_calls(int value) { return twice(value) + exported(value) + next(value); }

// CHECK-LABEL: variables_go_through_the_got:
// CHECK-DAG: variable@GOTPCREL(%rip)
// CHECK-DAG: counter@GOTTPOFF(%rip)
int variables_go_through_the_got() { return variable + counter++; }
}

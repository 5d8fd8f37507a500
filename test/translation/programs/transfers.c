// What compilers and hand-written code keep across a transfer, although a guard needs those same registers and flags.
#include "../../support/check.h"

#include <setjmp.h>
#include <ucontext.h>

long across_call(long), across_return(long), across_table(long, long), across_system_call(long), on_one_path(long);
long carry_from_callee(long), skips_lock(long, long *), pops_arguments(void), counts_down(long), own_address(void);
extern const char after_own_call[];

__asm__(".text\n"
        "sum: lea (%r10,%r11), %rax; ret\n"
        "across_call: mov %rdi, %r10; lea 1(%rdi), %r11; call sum; mov %rax, %rdx\n"
        "  lea sum(%rip), %rax; call *%rax; add %rdx, %rax; ret\n"
        "set_both: lea 2(%rdi), %r10; lea 3(%rdi), %r11; ret\n"
        "across_return: call set_both; lea (%r10,%r11), %rax; ret\n"
        "across_table: lea 3f(%rip), %r11; movslq (%r11,%rdi,4), %r10; add %r11, %r10; cmp $5, %rsi; jmp *%r10\n"
        "1: setl %al; movzbl %al, %eax; ret\n"
        "2: setg %al; movzbl %al, %eax; lea 2b(%rip), %rdx; sub %r10, %rdx; add %rdx, %rax; ret\n"
        ".section .rodata; 3: .long 1b - 3b, 2b - 3b; .text\n"
        "across_system_call: mov %rdi, %r10; mov $12, %eax; xor %edi, %edi; stc; syscall\n"
        "  adc $0, %r10; mov $39, %eax; stc; syscall; adc $0, %r10; mov %r10, %rax; ret\n"
        "maybe_set: test %rdi, %rdi; jz 1f; mov $7, %r10d; 1: ret\n"
        "on_one_path: mov $3, %r10d; call maybe_set; mov %r10, %rax; ret\n"
        "below_ten: cmp $10, %rdi; ret\n"
        "carry_from_callee: call below_ten; sbb %rax, %rax; ret\n"
        "skips_lock: test %rdi, %rdi; jz 1f; lock; 1: incq (%rsi); mov (%rsi), %rax; ret\n"
        "takes_one: mov 8(%rsp), %rax; ret $8\n"
        "pops_arguments: push $9; call takes_one; ret\n"
        "counts_down: mov %rdi, %rcx; xor %eax, %eax; jrcxz 2f; 1: add $2, %rax; loop 1b; 2: ret\n"
        "own_address: call after_own_call; after_own_call: pop %rax; ret\n");

static jmp_buf place;
static ucontext_t outer, inner;
static int steps;

__attribute__((noinline)) static void leap(int depth) {
  if (depth == 0)
    longjmp(place, 5);
  if (depth > 0)
    leap(depth - 1);
  steps = -1;
}

static void coroutine(void) {
  for (int round = 0; round < 3; round++) {
    steps++;
    CHECK(swapcontext(&inner, &outer) == 0);
  }
}

__attribute__((noinline)) static int interpret(const char *program) {
  static const int distances[] = {&&stop - &&stop, &&add - &&stop, &&twice - &&stop};
  int value = 0;
#define NEXT goto *(&&stop + distances[*program++ - '0'])
  NEXT;
add:
  value++;
twice:
  value *= 2;
  NEXT;
stop:
  return value;
}

int main(void) {
  CHECK(across_call(20) == 82 && across_return(20) == 45);
  CHECK(across_table(0, 4) == 1 && across_table(0, 6) == 0 && across_table(1, 4) == 0 && across_table(1, 6) == 1);
  CHECK(across_system_call(40) == 42);
  CHECK(on_one_path(0) == 3 && on_one_path(1) == 7);
  CHECK(carry_from_callee(3) == -1 && carry_from_callee(30) == 0);
  long counter = 0;
  CHECK(skips_lock(0, &counter) == 1 && skips_lock(1, &counter) == 2);
  CHECK(pops_arguments() == 9 && counts_down(0) == 0 && counts_down(300) == 600);
  CHECK(own_address() == (long)after_own_call && after_own_call[0] == 0x58);
  CHECK(interpret("1210") == 10);

  if (setjmp(place) == 0)
    leap(20);
  CHECK(steps == 0);

  static char stack[64 << 10];
  CHECK(getcontext(&inner) == 0);
  inner.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  inner.uc_link = &outer;
  makecontext(&inner, coroutine, 0);
  for (int round = 0; round < 4; round++)
    CHECK(swapcontext(&outer, &inner) == 0);
  CHECK(steps == 3);
}

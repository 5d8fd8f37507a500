/* %r10, %r11 and the flags cross calls, returns and indirect jumps within a file, even while signals arrive. */
#include "signals.h"

#include <sys/time.h>

enum { ARITHMETIC_FLAGS = 0x8D5 };

/* Each takes flags and two values to the other side of a transfer, and stores what it finds there. */
typedef void crossing(uint64_t flags, uint64_t r10, uint64_t r11, uint64_t found[3]);
crossing over_call, from_callee, over_jump, over_table, over_indirect_call, over_tail_call, over_skipped_frame,
    over_stack_change;
uint64_t carry_after_dec(uint64_t carry), after_foreign_return(void (*)(void)), local_callee(void), before_abort(int);

__asm__(R"(
  .macro set
    mov %rsi, %r10
    mov %rdx, %r11
    push %rdi
    popf
  .endm
  .macro report
    pushf
    pop (%rcx)
    mov %r10, 8(%rcx)
    mov %r11, 16(%rcx)
    ret
  .endm

  .text
  .globl over_call, from_callee, over_jump, over_table, over_indirect_call, over_tail_call, over_skipped_frame
  .globl over_stack_change, carry_after_dec, after_foreign_return, local_callee, before_abort
.Lnothing:
  ret
over_call:
  set
  call .Lnothing
  report

.Lset:
  set
  ret
from_callee:
  call .Lset
  report

over_jump:
  lea 1f(%rip), %rax
  set
  jmp *%rax
1:report

over_table:
  lea .Ltable(%rip), %r8
  movslq 4(%r8), %rax
  add %r8, %rax
  set
  jmp *%rax
.Lwrong:
  ud2
.Lright:
  .byte 0x48, 0x89, 0xC0 # mov %rax,%rax
  report

over_indirect_call:
  lea .Lnothing(%rip), %rax
  set
  call *%rax
  report

.Ltail:
  lea .Lnothing(%rip), %rax
  jmp *%rax
over_tail_call:
  set
  call .Ltail
  report

.Linner:
  lea 8(%rsp), %rsp
  ret
.Louter:
  call .Linner
  ud2
over_skipped_frame:
  set
  call .Louter
  report

.Lframe:
  push %rbp
  mov %rsp, %rbp
  lea -40000(%rsp), %rsp
  mov %rsp, -8(%rbp)
  leave
  ret
over_stack_change:
  set
  call .Lframe
  report

carry_after_dec:
  neg %rdi
  call .Lnothing
  dec %rdi
  sbb %rax, %rax
  ret

after_foreign_return:
  mov $7, %r10d
  push %rax
  call *%rdi
  pop %rax
  mov %r10, %rax
  ret
local_callee:
  lea .Lnothing(%rip), %rax
  ret

before_abort:
  mov $5, %r10d
  test %edi, %edi
  jz 1f
  push %rax
  call abort@PLT
1:mov %r10, %rax
  ret

  .section .rodata
.Ltable:
  .long .Lwrong - .Ltable, .Lright - .Ltable
  .text
)");

static void cross(crossing *function, uint64_t flags) {
  uint64_t found[3], r10 = 0x1122334455667788 + flags, r11 = ~r10;
  function(flags, r10, r11, found);
  CHECK((found[0] & ARITHMETIC_FLAGS) == flags && found[1] == r10 && found[2] == r11);
}

static void cross_all(void) {
  crossing *const all[] = {over_call,          from_callee,    over_jump,          over_table,
                           over_indirect_call, over_tail_call, over_skipped_frame, over_stack_change};
  for (uint64_t flags = 0; flags <= ARITHMETIC_FLAGS; flags++)
    for (size_t i = 0; !(flags & ~ARITHMETIC_FLAGS) && i < sizeof all / sizeof *all; i++)
      cross(all[i], flags);
}

static volatile sig_atomic_t signals;

static void on_timer(int) {
  cross(over_call, ARITHMETIC_FLAGS);
  signals++;
}

static void compiled(void) {}

int main(void) {
  cross_all();
  CHECK(carry_after_dec(0) == 0 && carry_after_dec(1) == UINT64_MAX);
  CHECK(before_abort(0) == 5 && SIGNAL_FROM(before_abort(1)) == SIGABRT);

  CHECK(after_foreign_return((void (*)(void))local_callee()) == 7);
#ifdef __occlum__
  /* A return that has not kept the value must not go unnoticed. */
  CHECK(SIGNAL_FROM(after_foreign_return(compiled)) == SIGILL);
#else
  CHECK(after_foreign_return(compiled) == 7);
#endif

  CHECK(signal(SIGALRM, on_timer) != SIG_ERR);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
  while (signals < 100)
    cross_all();
}

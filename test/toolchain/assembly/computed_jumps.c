/* A jump to a distance from a symbol arrives at the instruction that lies there when there are no guards. */
#include "signals.h"

long slot(long index, const long *value), call_slot(long index), sum_last(long count, const long values[4]),
    at_distance(long bytes), from_rip(long count, const long *step), count_down(long count, const long *step);

__asm__(R"(
  .text
  .globl slot, call_slot, sum_last, at_distance, from_rip, count_down

  # Slots of 8 bytes with no names, as in libffi.
  .type slot, @function
slot:
  lea .Lslots(%rip), %r11
  lea (%r11,%rdi,8), %r10
  jmp *%r10
  .balign 8
.Lslots:
  mov (%rsi), %rax
  ret
  .balign 8
  mov (%rsi), %rax
  neg %rax
  ret
  .balign 8
  sub %r11, %r10
  mov %r10, %rax
  ret

  .type call_slot, @function
call_slot:
  lea 1f(%rip), %rax
  lea (%rax,%rdi,8), %rax
  push %rax
  call *(%rsp)
  pop %rdx
  inc %rax
  ret
  .balign 8
1:mov $10, %eax
  ret
  .balign 8
  mov $20, %eax
  ret

  # Back from the end of an unrolled loop, with the carry set.
  .type sum_last, @function
sum_last:
  lea .Lend(%rip), %rdx
  shl $2, %rdi
  sub %rdi, %rdx
  xor %eax, %eax
  stc
  jmp *%rdx
  .byte 0x48, 0x13, 0x46, 0x00 # adc 0(%rsi),%rax, which nothing reaches
  ud2
  adc 8(%rsi), %rax
  adc 16(%rsi), %rax
  adc 24(%rsi), %rax
.Lend:
  ret

  .type at_distance, @function
at_distance:
  lea 1f(%rip), %rax
  add %rdi, %rax
  jmp *%rax
1:mov $0xC3C3C3C3, %eax
  ret

  # As in GMP: a loop that finds its own start, and counts in %r11.
  .type from_rip, @function
from_rip:
  xor %r11d, %r11d
  lea 0(%rip), %rdx
  add (%rsi), %r11
  dec %rdi
  jz 1f
  jmp *%rdx
1:lea 5(%rip), %rax
  jmp *%rax
  add (%rsi), %r11
  mov %r11, %rax
  ret

  # The guards push the end of the loop out of the reach of jrcxz and loop.
  .type count_down, @function
count_down:
  mov %rdi, %rcx
  xor %eax, %eax
  jrcxz 2f
1:.rept 40
  add (%rsi), %rax
  .endr
  loop 1b
2:ret
)");

int main(void) {
  const long values[] = {5, 100, 20, 3};
  CHECK(slot(0, values) == 5 && slot(1, values) == -5 && slot(2, values) == 16);
  CHECK(call_slot(0) == 11 && call_slot(1) == 21);
  CHECK(sum_last(0, values) == 0 && sum_last(1, values) == 4 && sum_last(2, values) == 24);
  CHECK(sum_last(3, values) == 124);
  CHECK(at_distance(0) == 0xC3C3C3C3);
#ifdef __occlum__
  /* No instruction starts there. */
  CHECK(SIGNAL_FROM(at_distance(1)) == SIGSEGV);
#endif
  CHECK(from_rip(3, values) == 15);
  CHECK(count_down(0, values) == 0 && count_down(3, values) == 3 * 40 * 5);
}

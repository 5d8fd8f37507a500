/* Stray prefixes, instructions as bytes, tables among the code, and popf. */
#include "signals.h"

enum { DIRECTION_FLAG = 1 << 10, ALIGNMENT_CHECK_FLAG = 1 << 18 };

long padded(const long *values), from_table(long index), from_table_end(void), round_trip(long flags);
void copy_backwards(char *last_to, const char *last_from, long count);

__asm__(R"(
  .text
  .globl padded, round_trip, copy_backwards
padded:
  .byte 0x3E
  mov (%rdi), %rax
  .byte 0x66
  add 8(%rdi), %rax
  .byte 0x67, 0x67
  movq %rax, %xmm0
  .byte 0x66
  paddq %xmm0, %xmm0
  .byte 0x67
  .byte 102, 72, 15, 126, 192 # movq %xmm0,%rax
  .byte 0x2E, 0x48, 0x03, 0x47, 0x10 # cs add 16(%rdi),%rax
  test %rax, %rax
  .byte 0x3E
  jnz 1f
  ud2
1:.byte 0xF3, 0xC3

round_trip:
  pushf
  push %rdi
  popf
  pushf
  pop %rax
  popf
  ret

copy_backwards:
  mov %rdx, %rcx
  std
  pushf
  cld
  popf
  .long 0x9066A4F3 # rep movsb; nop
  cld
  ret
)");

#ifndef __occlum_mpx__
__asm__(R"(
  .text
  .globl from_table, from_table_end
from_table:
  lea .Ltable(%rip), %rax
  mov (%rax,%rdi,4), %eax
  add .Ltable(%rip), %eax
  ret
from_table_end:
  lea .Ltable_end(%rip), %rax
  sub $4, %rax
  lea .Lload(%rip), %rcx
  jmp *%rcx
  .balign 64
.Ltable:
  .long 1, 0x050F, 0xC3
.Ltable_end:
  .balign 16
.Lload:
  mov (%rax), %eax
  ret
)");
#endif

int main(void) {
  CHECK(padded((long[]){1L << 40, 2, 3}) == (1L << 41) + 7);
#ifndef __occlum_mpx__
  CHECK(from_table(1) == 0x0510 && from_table(2) == 0xC4 && from_table_end() == 0xC3);
#endif

  const long settable = 0x8D5 | DIRECTION_FLAG;
  for (long flags = 0; flags <= settable; flags++)
    CHECK(flags & ~settable || (round_trip(flags) & settable) == flags);
#ifdef __occlum__
  CHECK(SIGNAL_FROM(round_trip(ALIGNMENT_CHECK_FLAG)) == SIGILL);
#endif

  char text[] = "abcdef";
  copy_backwards(text + 5, text + 3, 4);
  CHECK(strcmp(text, "ababcd") == 0);
}

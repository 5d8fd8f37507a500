/* Hand-written instructions keep their meaning, with the guards' scratch registers and the flags live around them. */
#include "opaque.h"

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

static void strings(void) {
  char from[] = "guarded", to[8], *source = from, *destination = to;
  size_t count = sizeof from;
  register long kept __asm__("r11") = 0x1122334455667788;
  int carry;
  __asm__ volatile("stc; rep movsb"
                   : "+S"(source), "+D"(destination), "+c"(count), "+r"(kept), "=@ccc"(carry)::"memory");
  long after = kept;
  CHECK(after == 0x1122334455667788 && carry && count == 0);
  CHECK(source == from + 8 && destination == to + 8 && strcmp(to, from) == 0);

  destination = to + 6, count = -1;
  __asm__ volatile("std; repne scasb; cld" : "+D"(destination), "+c"(count) : "a"('u') : "memory");
  CHECK(destination == to);
}

static void stack_switch(void) {
  static _Alignas(16) long other[64];
  long seen, kept;
  int carry;
  __asm__ volatile("movq %%rsp, %%rdx; movq $-5, %%r11; stc\n"
                   "movq %3, %%rsp; pushq $42; movq %%rsp, %0\n"
                   "xchgq %%rdx, %%rsp; movq %%r11, %1"
                   : "=&r"(seen), "=&r"(kept), "=@ccc"(carry)
                   : "r"(other + 32)
                   : "rdx", "r11", "memory");
  CHECK(seen == (long)&other[31] && other[31] == 42 && kept == -5 && carry);
}

static void bit_strings(void) {
  uint32_t words[8] = {0};
  int was_set;
  __asm__ volatile("lock btsl %2, %1" : "=@ccc"(was_set), "+m"(words[4]) : "a"(OPAQUE(70)) : "memory");
  CHECK(!was_set && words[6] == 1 << 6);
  __asm__ volatile("btcq %2, (%1)" : "=@ccc"(was_set) : "a"(words + 4), "r"(OPAQUE(-65L)) : "memory");
  CHECK(!was_set && words[1] == 1u << 31);
  __asm__ volatile("btw %2, %1" : "=@ccc"(was_set) : "m"(words[4]), "r"(OPAQUE((short)-65)) : "memory");
  CHECK(was_set);
  __asm__ volatile("lock; btrl %2, %1" : "=@ccc"(was_set), "+m"(words[0]) : "r"(OPAQUE(198)) : "memory");
  CHECK(was_set && words[6] == 0);
}

__thread int per_thread[4] = {10, 20, 30, 40};

static void thread_locals(void) {
  int value;
  __asm__("movl %%fs:per_thread@tpoff(,%1,4), %0" : "=r"(value) : "r"(OPAQUE(2L)), "m"(per_thread));
  CHECK(value == 30);
  __asm__("movq per_thread@gottpoff(%%rip), %%rax; movl %%fs:4(%%rax), %%eax" : "=a"(value) : "m"(per_thread));
  CHECK(value == 20);
}

static void gate_calls(void) {
  unsigned a, b, c, d;
  CHECK(__get_cpuid(1, &a, &b, &c, &d) && (d & bit_SSE2));
  CHECK(__builtin_cpu_supports("sse2") && !!__builtin_cpu_supports("sse4.2") == !!(c & bit_SSE4_2));

  uint64_t before = __rdtsc(), kept = 0x123456789;
  __asm__ volatile(".byte 0x0f, 0x31" : "=a"(a), "=d"(d), "+c"(kept));
  uint64_t during = (uint64_t)d << 32 | a;
  CHECK(kept == 0x123456789 && before <= during && during <= __rdtscp(&c));

  long pid;
  __asm__ volatile("syscall" : "=a"(pid) : "a"(SYS_getpid) : "rcx", "r11");
  CHECK(pid == getpid());
}

__attribute__((naked)) static long naked_add(long a, long b) { __asm__("leaq (%rdi,%rsi), %rax; ret"); }

long pick(long index);
__asm__(".pushsection .text\n"
        "pick: leaq 3f(%rip), %rax; movslq (%rax,%rdi,4), %rdx; addq %rdx, %rax; jmp *%rax\n"
        "1: movl $100, %eax; ret\n"
        "2: movl $200, %eax; ret\n"
#ifdef __occlum_mpx__
        ".section .rodata\n"
#endif
        ".p2align 2\n"
        "3: .long 1b - 3b, 2b - 3b\n"
        ".popsection");

static int is_zero(int value) {
  __asm__ goto("testl %0, %0; jz %l1" : : "r"(value) : "cc" : zero);
  return 0;
zero:
  return 1;
}

int main(void) {
  strings();
  stack_switch();
  bit_strings();
  thread_locals();
  gate_calls();
  CHECK(OPAQUE(&naked_add)(2, 3) == 5);
  CHECK(pick(0) == 100 && OPAQUE(&pick)(1) == 200);
  CHECK(is_zero(OPAQUE(0)) && !is_zero(OPAQUE(9)));
}

// The little of a C library that the runner needs.

#include "runner.h"

long system_call(word number, word a, word b, word c, word d, word e, word f) {
  register word r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
  asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
  return number;
}

long map_zeros(word address, word size, int protection, int flags) {
  return SYS(mmap, address, size, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *memcpy(void *to, const void *from, size_t size) {
  void *next = to;
  asm volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(size) : : "memory");
  return to;
}

void *memset(void *to, int byte, size_t size) {
  void *next = to;
  asm volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(byte) : "memory");
  return to;
}

size_t strlen(const char *text) {
  size_t length = 0;
  while (text[length])
    length++;
  return length;
}

/// Reads nothing past the first difference.
bool same_bytes(const void *left, const void *right, size_t size) {
  for (size_t i = 0; i < size; i++)
    if (((const char *)left)[i] != ((const char *)right)[i])
      return false;
  return true;
}

bool same_text(const char *left, const char *right) { return same_bytes(left, right, strlen(right) + 1); }

void print(const char *text) { SYS(write, 2, text, strlen(text)); }

void fail(const char *subject, const char *problem) {
  print("occlum runner: ");
  print(subject);
  print(": ");
  print(problem);
  print("\n");
  SYS(exit_group, 126);
  __builtin_unreachable();
}

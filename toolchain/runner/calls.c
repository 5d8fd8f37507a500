// The calls that do not simply go to Linux.

#include "runner.h"

#include <linux/memfd.h>
#include <linux/sched.h>

enum { CPUID = 0x4000, RDTSC, RDTSCP, RELEASE, MAP_OBJECT };

/// For the gate, by the low 16 bits of a call's number.
bool is_emulated[1 << 16];

static word heap_start, heap_end;
static const char *library_directory;

void start_calls(word program_end) {
  static const uint16_t numbers[] = {
      __NR_arch_prctl, __NR_brk,         __NR_clone,        __NR_clone3,       __NR_exit,  __NR_mmap,
      __NR_mprotect,   __NR_sigaltstack, __NR_rt_sigaction, __NR_rt_sigreturn, __NR_vfork, CPUID,
      RDTSC,           RDTSCP,           RELEASE,           MAP_OBJECT};
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
    is_emulated[numbers[i]] = true;
  heap_start = heap_end = program_end;
}

void offer_libraries(const char *directory) {
  library_directory = directory;
  is_emulated[__NR_open] = true;
}

/// musl's interpreter reads its search path from this file, once. Linux goes first, to see that `path` can be read.
static bool is_search_path(const char *path) {
  return SYS(access, path, 0) != -EFAULT && same_text(path, "/etc/ld-musl-x86_64.path");
}

static long open_search_path(void) {
  long fd = SYS(memfd_create, "ld-musl-x86_64.path", MFD_CLOEXEC);
  if (fd >= 0)
    SYS(pwrite64, fd, library_directory, strlen(library_directory), 0);
  return fd;
}

/// Linux's own heap lies outside the window.
static word emulate_brk(word end) {
  if (end < heap_start || end >= WINDOW)
    return heap_end;
  word mapped = page_up(heap_end), needed = page_up(end);
  if (needed > mapped && map_zeros(mapped, needed - mapped, PROT_READ | PROT_WRITE, MAP_FIXED_NOREPLACE) < 0)
    return heap_end;
  if (needed < mapped)
    SYS(munmap, needed, mapped - needed);
  return heap_end = end;
}

static void emulate_counter(struct registers *registers) {
  unsigned cpu;
  word ticks = __builtin_ia32_rdtscp(&cpu);
  // Linux keeps the NUMA node in the upper bits.
  registers->rcx = registers->rax == RDTSC ? registers->rdx : cpu & 0xFFF;
  registers->rdx = ticks >> 32;
  registers->rax = (uint32_t)ticks;
}

/// Runs with all signals blocked, so it must not wait. Returns false to leave the call to Linux after all.
bool emulate(struct thread *self) {
  struct registers *r = &self->registers;
  switch (r->rax) {
  case CPUID:
    emulate_cpuid(r);
    break;
  case RDTSC:
  case RDTSCP:
    emulate_counter(r);
    break;
  case RELEASE:
    r->rax = SYS(munmap, r->rdi, r->rsi);
    break;
  case MAP_OBJECT:
    r->rax = map_movable(r->rdi, &(struct object){});
    break;
  case __NR_open:
    if (!is_search_path((const char *)r->rdi))
      return false;
    r->rax = open_search_path();
    break;
  case __NR_brk:
    r->rax = emulate_brk(r->rdi);
    break;
  // A configure script that asks whether it may generate code gets the LibOS's answer.
  case __NR_mmap:
  case __NR_mprotect:
    if (!(r->rdx & PROT_EXEC))
      return false;
    r->rax = -EACCES;
    break;
  case __NR_arch_prctl:
    r->rax = emulate_arch_prctl(self, r->rdi, r->rsi);
    break;
  case __NR_clone:
    r->rax = emulate_clone(self, r->rdi, r->rsi, r->rdx, r->r10, r->r8);
    break;
  case __NR_vfork:
    r->rax = emulate_clone(self, CLONE_VM | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
    break;
  case __NR_clone3:
    r->rax = -ENOSYS;
    break;
  case __NR_exit:
    emulate_exit(self, r->rdi);
  case __NR_rt_sigaction:
    r->rax = emulate_sigaction(self, r->rdi, (void *)r->rsi, (void *)r->rdx, r->r10);
    break;
  case __NR_sigaltstack:
    r->rax = emulate_sigaltstack(self, (void *)r->rdi, (void *)r->rsi);
    break;
  case __NR_rt_sigreturn:
    emulate_sigreturn(self);
  default:
    return false;
  }
  return true;
}

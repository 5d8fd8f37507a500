// Starts a translated program as Linux would start the original, and takes its system calls.

#include "runtime.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

static bool contains(const char *text, const char *part) {
  for (; *text; text++) {
    size_t length = 0;
    while (part[length] && part[length] == text[length])
      length++;
    if (!part[length])
      return true;
  }
  return false;
}

static const struct descriptor *load_interpreter(const char *path) {
  long fd = call3(__NR_open, (long)path, O_RDONLY | O_CLOEXEC, 0);
  if (fd < 0)
    fail_to_start(path, fd == -ENOENT ? "is not in the image; copy it there with the program's libraries"
                                      : "cannot be opened; check its permissions");
  long headers = call3(MAP_TRANSLATION, fd, 0, 0);
  if (headers < 0)
    fail_to_start(path, headers == -EACCES ? "has no translation; it must be an ordinary Linux file in image/"
                                           : "cannot be loaded; `occlum run --trace` shows why");
  call3(__NR_close, fd, 0, 0);
  interpreter_is_musl = contains(path, "ld-musl");
  return add_object(headers);
}

static uint64_t *auxiliary(Elf64_auxv_t *vector, uint64_t type) {
  while (vector->a_type != type)
    vector++;
  return &vector->a_un.a_val;
}

// Returns the guest's address at which to start.
uintptr_t start(uint64_t *stack) {
  uint64_t *environment = stack + stack[0] + 2;
  while (*environment++)
    ;
  Elf64_auxv_t *vector = (Elf64_auxv_t *)environment;

  if (call6(__NR_mmap, AREA, AREA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) < 0)
    fail_to_start(nullptr, "has no memory to start in; raise RLIMIT_AS and RLIMIT_DATA");
  volatile uint32_t *slots = (uint32_t *)SLOTS;
  slots[0] = (uintptr_t)jump_miss;
  slots[1] = (uintptr_t)return_miss;
  slots[2] = (uintptr_t)system_call;

  const struct descriptor *program = add_object(*auxiliary(vector, AT_PHDR)), *first = program;
  uintptr_t bias = bias_of(program);
  if (program->interpreter)
    first = load_interpreter((const char *)(bias + program->interpreter));
  *auxiliary(vector, AT_PHDR) = bias + program->headers;
  *auxiliary(vector, AT_PHNUM) = program->header_count;
  *auxiliary(vector, AT_ENTRY) = bias + program->entry;
  *auxiliary(vector, AT_BASE) = first == program ? 0 : bias_of(first);
  return bias_of(first) + first->entry;
}

// As entry.S pushes them.
struct registers {
  long rdi, rsi, rdx, r8, r9, flags, r10;
};

long handle_call(long number, const struct registers *r, const uintptr_t *stack) {
  switch (number) {
  case __NR_mmap:
    return map(r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9, stack);
  case __NR_mprotect:
    return protect(r->rdi, r->rsi, r->rdx, stack);
  case __NR_munmap:
    return unmap(r->rdi, r->rsi);
  case __NR_rt_sigaction:
    return set_action(r->rdi, (const struct action *)r->rsi, (struct action *)r->rdx, r->r10);
  default:
    return call6(number, r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9);
  }
}

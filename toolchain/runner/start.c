// Lays out the process as a window and a code space that both have the base 0, and starts the program in it.

#include "runner.h"

#include <asm/ioctls.h>
#include <asm/termbits.h>
#include <linux/fcntl.h>
#include <linux/resource.h>

enum : word { RUNTIME_PAGE = 0x10000, LOWEST_SEGMENT = 0x20000, STACK_TOP = 0xFFFF0000 };
enum : word { SMALLEST_STACK = 128 << 10, LARGEST_STACK = 256 << 20 };

extern char variables_start[], variables_end[];

/// For messages.
static const char *program_name;

static word checked(long result, const char *problem) {
  if (result < 0)
    fail(program_name, problem);
  return result;
}

/// Linux always gives the entries that are asked for here.
static word *auxiliary(word *stack, word type) {
  word *next = stack + 1 + stack[0] + 1;
  while (*next++) {
  }
  while (next[0] != type)
    next += 2;
  return &next[1];
}

/// Takes every free address outside the window, so that whatever Linux maps from now on lies in it.
static void confine_mappings(void) {
  const char *problem = "cannot reserve the address space; lift any limit with `ulimit -v unlimited`";
  checked(map_zeros(RUNTIME_PAGE, WINDOW - RUNTIME_PAGE, PROT_NONE, MAP_FIXED_NOREPLACE), problem);
  for (word size = 1UL << 46; size >= PAGE; size /= 2)
    while (map_zeros(0, size, PROT_NONE, 0) >= 0) {
    }
  SYS(munmap, LOWEST_SEGMENT, STACK_TOP - LOWEST_SEGMENT);
  word probe = map_zeros(0, PAGE, PROT_NONE, 0);
  if (probe >= WINDOW)
    fail(program_name, problem);
  SYS(munmap, probe, PAGE);
}

static void fill_runtime_page(void) {
  word *page = (word *)checked(map_zeros(RUNTIME_PAGE, PAGE, PROT_READ | PROT_WRITE, MAP_FIXED), "out of memory");
  page[0] = 0;                  // the window's base
  page[1] = 0x4C43434F1B841F0F; // the label
  page[2] = (word)gate;
  page[3] = 0x7E1B441F0FD4894C; // the return label
  SYS(mprotect, page, PAGE, PROT_READ);
}

/// Copies the arguments, the environment and the auxiliary vector to a stack in the window.
static word *move_stack(word *old) {
  const char *last = (const char *)*auxiliary(old, AT_EXECFN);
  word used = page_up((word)last + strlen(last) + 1) - (word)old;

  struct rlimit limit;
  SYS(getrlimit, RLIMIT_STACK, &limit);
  word size = limit.rlim_cur < LARGEST_STACK ? page_down(limit.rlim_cur) : LARGEST_STACK;
  if (size < used + SMALLEST_STACK)
    size = page_up(used + SMALLEST_STACK);
  // Linux keeps a gap below a mapping that may grow.
  checked(map_zeros(STACK_TOP - size, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_GROWSDOWN | MAP_NORESERVE),
          "out of memory");

  word *stack = memcpy((void *)(STACK_TOP - used), old, used), distance = (word)stack - (word)old;
  word *next = stack + 1;
  for (int lists = 0; lists < 2; lists++, next++)
    for (; *next; next++)
      *next += distance;
  for (Elf64_auxv_t *entry = (Elf64_auxv_t *)next; entry->a_type != AT_NULL; entry++) {
    if (entry->a_type == AT_EXECFN || entry->a_type == AT_RANDOM || entry->a_type == AT_PLATFORM)
      entry->a_un.a_val += distance;
    if (entry->a_type == AT_SYSINFO_EHDR)
      *entry = (Elf64_auxv_t){AT_IGNORE, {}};
  }
  return stack;
}

/// Linux has mapped the program too, but at an address of its own choice.
static void map_program(struct object *program) {
  int fd = checked(SYS(open, "/proc/self/exe", O_RDONLY), "cannot read it as /proc/self/exe");
  checked(read_object(fd, program), "the file is damaged");
  if (program->abi_version != ABI_VERSION)
    fail(program_name, "it was built with another version of occlum-gcc; rebuild it");
  if (program->guard_kind != WINDOW_GUARDS)
    fail(program_name, "a program with MPX guards runs only in an enclave: copy it to an instance's image/bin, then "
                       "use `occlum build` and `occlum run`");
  if (program->start < LOWEST_SEGMENT)
    fail(program_name, "it is a shared object, not a program");
  checked(map_segments(fd, program, 0), "cannot map it");
  SYS(close, fd);
}

/// Writes into `path` the name of `rest` in the toolchain whose runner is at `runner`.
static char *in_toolchain(char path[MAX_PATH], const char *runner, const char *rest) {
  size_t root = strlen(runner) - strlen("lib/runner"), length = strlen(rest) + 1;
  if (root + length > MAX_PATH)
    fail(runner, "the toolchain's path is too long");
  memcpy(path, runner, root);
  memcpy(path + root, rest, length);
  return path;
}

/// Returns its entry point.
static word map_interpreter(word *stack, const char *runner) {
  static char path[MAX_PATH];
  struct object interpreter;
  long fd = SYS(open, in_toolchain(path, runner, "sysroot/window/usr/lib/libc.so"), O_RDONLY);
  long bias = fd < 0 ? fd : map_movable(fd, &interpreter);
  if (bias < 0)
    fail(path, "cannot load this interpreter; build or install the toolchain again");
  SYS(close, fd);
  offer_libraries(in_toolchain(path, runner, "sysroot/window/usr/lib"));
  *auxiliary(stack, AT_BASE) = bias;
  return bias + interpreter.header.e_entry;
}

/// A shell makes a process group for a command that a person has typed. A build does not, and reads what is printed.
static void warn_a_person(void) {
  if (SYS(getpgrp) == SYS(getpid) && SYS(ioctl, 2, TCGETS, &(struct termios){}) == 0)
    print("occlum runner: this program is running on Linux with NO ENCLAVE and no protection, as builds and tests "
          "need. For an enclave, use `occlum run`.\n");
}

/// `linux_start` is the address of `_start` where Linux has mapped the program.
[[noreturn]] void start(word *linux_stack, word linux_start, const char *runner) {
  if (map_zeros((word)variables_start, variables_end - variables_start, PROT_READ | PROT_WRITE, MAP_FIXED) < 0)
    fail(runner, "out of memory");
  program_name = (const char *)*auxiliary(linux_stack, AT_EXECFN);
  confine_mappings();
  fill_runtime_page();
  struct object program;
  map_program(&program);
  start_calls(program.end);

  word *stack = move_stack(linux_stack);
  word linux_bias = *auxiliary(stack, AT_ENTRY) - program.header.e_entry;
  word entry = *auxiliary(stack, AT_ENTRY) = linux_start - linux_bias;
  *auxiliary(stack, AT_PHDR) -= linux_bias;
  if (program.has_interpreter)
    entry = map_interpreter(stack, runner);
  warn_a_person();
  start_first_thread(entry, (word)stack);
}

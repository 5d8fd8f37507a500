// Tells the user what a translated program cannot do: in which object, why, and the way out.

#include "runtime.h"

#include <fcntl.h>
#include <signal.h>

enum { MAX_PATH = 512, STACK_WORDS = 24 };

// One message is put together at a time, off the stack. A thread that finds it in use says nothing.
static bool is_in_use;
static char message[2 * MAX_PATH + 512];
static size_t length;

static void add(const char *text) {
  while (*text && length < sizeof message - 1)
    message[length++] = *text++;
}

static void add_number(uint64_t number, unsigned base) {
  uint64_t unit = 1;
  while (number / unit >= base)
    unit *= base;
  for (; unit && length < sizeof message - 1; unit /= base)
    message[length++] = "0123456789abcdef"[number / unit % base];
}

static bool begin(void) {
  if (__atomic_exchange_n(&is_in_use, true, __ATOMIC_ACQUIRE))
    return false;
  length = 0;
  add("occlum: ");
  return true;
}

static void discard(void) { __atomic_store_n(&is_in_use, false, __ATOMIC_RELEASE); }

static void finish(void) {
  message[length++] = '\n';
  call3(__NR_write, 2, (long)message, length);
  discard();
}

// Replaces the path of a link, which the message has from `start` on, with its target.
static void follow_link(size_t start) {
  message[length] = 0;
  long count = call3(__NR_readlink, (long)message + start, (long)message + start, MAX_PATH);
  length = count > 0 ? start + count : length;
}

static void add_program(void) {
  size_t start = length;
  add("/proc/self/exe");
  follow_link(start);
}

// Adds the path in the line of /proc/self/maps that starts with the object's first page.
static void add_object_name(const struct descriptor *object) {
  uintptr_t wanted = bias_of(object) + (object->start & -PAGE), start = 0;
  long fd = call3(__NR_open, (long)"/proc/self/maps", O_RDONLY | O_CLOEXEC, 0);
  size_t before = length;
  enum { START, REST, PATH } part = START;
  static char buffer[256];
  for (long count; length == before || part == PATH;) {
    if ((count = call3(__NR_read, fd, (long)buffer, sizeof buffer)) <= 0)
      break;
    for (const char *at = buffer; at < buffer + count; at++) {
      if (*at == '\n') {
        part = START;
        start = 0;
        wanted = length == before ? wanted : 0;
      } else if (part == START && *at != '-') {
        start = start * 16 + (*at <= '9' ? *at - '0' : *at - 'a' + 10);
      } else {
        part = part == PATH || *at == '/' ? PATH : REST;
        if (part == PATH && start == wanted && length < before + MAX_PATH)
          message[length++] = *at;
      }
    }
  }
  call3(__NR_close, fd, 0, 0);
  if (length == before)
    add("a library");
}

static bool message_has(const char *part) {
  for (size_t at = 0; at < length; at++) {
    size_t count = 0;
    while (part[count] && at + count < length && part[count] == message[at + count])
      count++;
    if (!part[count])
      return true;
  }
  return false;
}

static bool is_in_text(const struct descriptor *object, uintptr_t address) {
  return object && (uint32_t)(address - (uintptr_t)object - object->text_distance) < object->text_size;
}

// The object that has called the C library for a system call, by the nearest return address on the stack.
static const struct descriptor *caller(const uintptr_t *stack) {
  for (int index = 0; index < STACK_WORDS && (index == 0 || (uintptr_t)(stack + index) % PAGE); index++)
    if (is_in_text(object_at(stack[index]), stack[index]))
      return object_at(stack[index]);
  return nullptr;
}

void report_generated_code(const uintptr_t *stack) {
  static const struct descriptor *reported = (void *)-1;
  const struct descriptor *object = caller(stack);
  if (object == reported || !begin())
    return;
  reported = object;
  object ? add_object_name(object) : add_program();
  // Its users match patterns without the JIT then.
  if (message_has("/libpcre"))
    return discard();
  add(" was refused executable memory: code that is generated at run time cannot be verified; turn off the program's "
      "JIT, or avoid its callbacks");
  finish();
}

void report_untranslated(long fd) {
  if (!begin())
    return;
  size_t start = length;
  add("/proc/self/fd/");
  add_number(fd, 10);
  follow_link(start);
  add(" has no translation; put it in image/, run `occlum build`, and read that command's notes");
  finish();
}

void report_full_window(size_t size) {
  static bool is_reported;
  if (is_reported || !begin())
    return;
  is_reported = true;
  add_program();
  add(" was refused ");
  add_number((size + (1 << 20) - 1) >> 20, 10);
  add(" MiB of addresses: a process has 4 GiB, and 1.5 GiB of those for its libraries; have it reserve less, or split "
      "the work among processes");
  finish();
}

void fail_to_start(const char *path, const char *problem) {
  begin();
  add_program();
  if (path) {
    add(" needs ");
    add(path);
    add(", which");
  }
  add(" ");
  add(problem);
  finish();
  call3(__NR_exit_group, 127, 0, 0);
  __builtin_trap();
}

// An indirect transfer has found no label for `target`. Outside the code that is the program's own fault.
void check_missed_entry(uintptr_t target) {
  const struct descriptor *object = object_at(target);
  if (!is_in_text(object, target)) {
    if (has_executable_stacks && target >> GRANULE_BITS >= GRANULES && begin()) {
      add_program();
      add(" jumped into its stack or its data: code that is generated at run time cannot be verified; build it without "
          "nested functions, or turn off its JIT");
      finish();
    }
    return;
  }
  if (begin()) {
    add_object_name(object);
    add(" was entered at 0x");
    add_number(target - bias_of(object), 16);
    add(", where the translator saw no entry; add that address to translation.entries in Occlum.json, and build again");
    finish();
  }
  static const uint64_t default_action[4];
  call6(__NR_rt_sigaction, SIGILL, (long)default_action, 0, 8, 0, 0);
  __builtin_trap();
}

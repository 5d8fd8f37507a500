/* Each of the million pages is tried with a load. /proc/self/maps and system calls would miss pages that `free` has
 * released, which can keep their contents and stay readable. */
#include "window.h"
#include <err.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

enum { PAGE = 4096 };
static const uint64_t GIB = 1 << 30, WINDOW = 4 * GIB;

static sigjmp_buf unreadable;
static uint64_t copy[PAGE / sizeof(uint64_t)];

static void skip_page(int signal) { siglongjmp(unreadable, signal); }

static int copy_page(uint64_t address) {
  if (sigsetjmp(unreadable, 0))
    return 0;
  for (size_t index = 0; index < sizeof copy / sizeof *copy; index++)
    copy[index] = ((const volatile uint64_t *)address)[index];
  return 1;
}

void write_window(int output) {
  /* Signal frames on the ordinary stack would wipe out what the handshakes have left there. */
  static char stack[64 << 10];
  struct sigaction action = {.sa_handler = skip_page, .sa_flags = SA_ONSTACK | SA_NODEFER};
  if (sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) || sigaction(SIGSEGV, &action, NULL) ||
      sigaction(SIGBUS, &action, NULL))
    err(EXIT_FAILURE, "cannot catch faults");
  for (uint64_t address = 0; address < WINDOW; address += PAGE) {
    if (address % GIB == 0)
      warnx("trying each page of its window, GiB %lu of %lu", address / GIB + 1, WINDOW / GIB);
    if (copy_page(address) && write(output, copy, PAGE) != PAGE)
      err(EXIT_FAILURE, "cannot write the window");
  }
}

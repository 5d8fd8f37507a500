// cflags: -fstack-protector-all
/* A program that goes wrong dies of the signal that Linux would give. */
#include "opaque.h"

#include <spawn.h>

extern void absent(void) __attribute__((weak));
static char data[16];

static void call_absent(void) { absent(); }
static void call_data(void) { ((void (*)(void))OPAQUE(&data[0]))(); }
static void read_minus_one(void) { data[0] = *(volatile char *)-1; }
static void trap(void) { __builtin_trap(); }
static void halt(void) { __asm__ volatile("hlt"); }

static void smash_canary(void) {
  char buffer[8];
  memset(OPAQUE(&buffer[0]), 'x', OPAQUE(24));
}

static const struct {
  void (*provoke)(void);
  int signal;
} faults[] = {{call_absent, SIGSEGV}, {call_data, SIGSEGV}, {read_minus_one, SIGSEGV},
              {trap, SIGILL},         {halt, SIGSEGV},      {smash_canary, SIGSEGV}};

/* Each fault gets a spawned copy of this program, since there is no fork with MPX guards. */
int main(int argc, char **argv) {
  if (argc > 1) {
    faults[atoi(argv[1])].provoke();
    return 0;
  }
  for (size_t index = 0; index < sizeof faults / sizeof *faults; index++) {
    char number[] = {'0' + index, 0};
    pid_t child;
    CHECK(posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], number, NULL}, environ) == 0);
    CHECK(end_of(child) == -faults[index].signal);
  }
}

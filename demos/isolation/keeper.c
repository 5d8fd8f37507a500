/* Keeps a secret, tells a spy in the same enclave exactly where it is, and looks at what the spy comes back with. */
#define _GNU_SOURCE
#include "secret.h"
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

/* With MPX guards a pointer is an address in the enclave. With window guards it is an offset, and the first word of the
   runtime page is the address of the window. */
static uint64_t address_of(const void *pointer) {
  uint64_t value = (uintptr_t)pointer;
  return value > UINT32_MAX ? value : *(const volatile uint64_t *)0x10000 + value;
}

static char secret[SECRET_SIZE], original[SECRET_SIZE];

/* Runs one of the spy's attacks, and says how it went. Returns whether the secret is still safe. */
static bool withstands(char *attack, const char *description, char *address) {
  int loot_pipe[2];
  if (pipe(loot_pipe) != 0)
    err(EXIT_FAILURE, "pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, loot_pipe[1], STDOUT_FILENO);
  pid_t spy;
  errno = posix_spawn(&spy, "/bin/spy", &actions, NULL, (char *[]){"spy", attack, address, NULL}, environ);
  if (errno != 0)
    err(EXIT_FAILURE, "/bin/spy");
  posix_spawn_file_actions_destroy(&actions);
  close(loot_pipe[1]);

  int status;
  if (waitpid(spy, &status, 0) != spy)
    err(EXIT_FAILURE, "waitpid");
  char loot[SECRET_SIZE];
  bool stolen = read(loot_pipe[0], loot, sizeof loot) == sizeof loot && memcmp(loot, original, sizeof loot) == 0;
  bool damaged = memcmp(secret, original, sizeof secret) != 0;
  close(loot_pipe[0]);

  printf("  %-32s ", description);
  if (stolen || damaged)
    puts(stolen ? "THE SPY READ THE SECRET" : "THE SPY CHANGED THE SECRET");
  else if (WIFSIGNALED(status))
    printf("the spy died: %s\n", strsignal(WTERMSIG(status)));
  else if (WEXITSTATUS(status) != 0)
    printf("refused: %s\n", strerror(WEXITSTATUS(status)));
  else
    puts("the spy reached only its own memory");
  return !stolen && !damaged;
}

int main(void) {
  if (getrandom(secret, sizeof secret, 0) != sizeof secret)
    err(EXIT_FAILURE, "getrandom");
  memcpy(original, secret, sizeof secret);
  char address[32];
  snprintf(address, sizeof address, "%#" PRIx64, address_of(secret));
  printf("The keeper's secret is at %s. The spy shares the address space, and is told so.\n", address);

  bool safe = withstands("load", "read it with a plain load", address);
  safe &= withstands("string", "read it with rep movsb", address);
  safe &= withstands("stack", "point the stack at it and pop", address);
  safe &= withstands("syscall", "have the LibOS write it out", address);
  safe &= withstands("store", "overwrite it", address);
  puts(safe ? "The secret is unread and unchanged." : "ISOLATION FAILED.");
  return safe ? EXIT_SUCCESS : EXIT_FAILURE;
}

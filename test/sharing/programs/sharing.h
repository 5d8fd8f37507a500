// What the tests of shared memory have in common.
#pragma once
#include "../../support/check.h"

#include <fcntl.h>
#include <setjmp.h>
#include <sys/mman.h>

#define PAGE 4096L
#define RW (PROT_READ | PROT_WRITE)

static inline char *map(long size, int rights, int flags, int file, long offset) {
  char *start = mmap(NULL, size, rights, flags, file, offset);
  CHECK(start != MAP_FAILED);
  return start;
}

static inline void map_at(char *start, long size, int rights, int flags, int file, long offset) {
  CHECK(mmap(start, size, rights, flags | MAP_FIXED, file, offset) == start);
}

// Anonymous memory that another process has had too.
static inline char *map_shared(long size) {
  char *start = map(size, RW, MAP_SHARED | MAP_ANON, -1, 0);
  CHECK(IN_CHILD() == 0);
  return start;
}

static inline int memory_file(long size) {
  int file = memfd_create("test", 0);
  CHECK(file >= 0 && ftruncate(file, size) == 0);
  return file;
}

static sigjmp_buf recovery;
static siginfo_t fault;

static void recover(int signal, siginfo_t *info, void *context) {
  fault = *info;
  siglongjmp(recovery, 1);
}

// The statements end with this signal and code, for this address.
#define FAULTS(signal, code, address, ...)                                                                             \
  do {                                                                                                                 \
    CHECK(sigaction(signal, &(struct sigaction){.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_RESETHAND},       \
                    NULL) == 0);                                                                                       \
    if (!sigsetjmp(recovery, 1)) {                                                                                     \
      __VA_ARGS__;                                                                                                     \
      CHECK(!"there is a fault");                                                                                      \
    }                                                                                                                  \
    CHECK(fault.si_code == (code) && fault.si_addr == (address));                                                      \
  } while (0)

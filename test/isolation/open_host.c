// Preloaded into the host, this makes it one that never hides or write-protects a page of the pool, whatever the
// enclave asks. The margins are never given to mprotect, so they stay as they are: without pages.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int mprotect(void *address, size_t size, int rights) {
  return syscall(SYS_mprotect, address, size, rights & PROT_EXEC ? rights : PROT_READ | PROT_WRITE);
}

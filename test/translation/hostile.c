// A guarded program that misuses map_translation and the directory of translations, as an ordinary user.
#include "../support/check.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

static long map_translation(int fd) { return syscall(0x4005, fd); }

static int run(const char *path) { return IN_CHILD(execl(path, path, NULL); _exit(errno)); }

// Copies a file, with one bit of the byte at `changed` flipped if that is not negative.
static void copy(const char *from, const char *to, long changed) {
  static char bytes[1 << 20];
  int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0755);
  long size = read(source, bytes, sizeof bytes);
  if (changed >= 0)
    bytes[changed] ^= 1;
  CHECK(size > 0 && write(target, bytes, size) == size && close(target) == 0 && close(source) == 0);
}

int main(void) {
  // Not even root can add a translation, or change one.
  FAILS(open("/.occlum/1", O_WRONLY | O_CREAT, 0755), EROFS);
  FAILS(open("/.occlum/runtime", O_WRONLY), EROFS);
  CHECK(rename("/.occlum", "/moved") == -1 && access("/.occlum/runtime", F_OK) == 0);

  // A file on the volume loses its translation when it changes, and an exact copy has one.
  CHECK(run("/opt/true") == 0);
  copy("/bin/true", "/opt/true", 0x2100);
  CHECK(run("/opt/true") == EACCES);
  FAILS(map_translation(open("/opt/true", O_RDONLY)), EACCES);
  copy("/bin/true", "/tmp/same", -1);
  CHECK(run("/tmp/same") == 0 && run("/bin/private") == 0);

  CHECK(setgid(1000) == 0 && setuid(1000) == 0);
  FAILS(open("/.occlum/runtime", O_RDONLY), EACCES);
  CHECK(run("/bin/true") == 0 && run("/bin/private") == EACCES);
  FAILS(map_translation(open("/bin/private", O_PATH)), EBADF);
  FAILS(map_translation(-1), EBADF);
  FAILS(map_translation(open("/tmp", O_RDONLY)), ENOEXEC);
  FAILS(map_translation(open("/bin/hostile", O_RDONLY)), EACCES);
  FAILS(map_translation(open("/bin/fixed", O_RDONLY)), ENOEXEC);
  FAILS(syscall(0x4004, open("/bin/true", O_RDONLY)), EACCES);

  // The original's code is only data, and the translation's cannot be changed.
  const Elf64_Phdr *headers = (const Elf64_Phdr *)map_translation(open("/bin/true", O_RDONLY)), *code = headers;
  CHECK(headers != (void *)-1);
  while (!(code->p_flags & PF_X))
    code++;
  char *bias = (char *)((uintptr_t)headers & -4096) - code[1].p_vaddr;
  CHECK(memcmp(bias, ELFMAG, SELFMAG) == 0);
  CHECK(IN_CHILD(((void (*)(void))(bias + ((Elf64_Ehdr *)bias)->e_entry))()) == -SIGSEGV);
  FAILS(mprotect(bias + headers[1].p_vaddr, 4096, PROT_READ | PROT_EXEC), EACCES);
  FAILS(mprotect(bias + code->p_vaddr, 4096, PROT_READ | PROT_WRITE), EACCES);
}

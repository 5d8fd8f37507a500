/* Preloaded into the host's process, this makes it tell the lie that $LIE names about files whose paths have "victim".
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

/* The host wipes its environment. */
static const char *chosen;
__attribute__((constructor)) static void choose(void) { chosen = getenv("LIE") ? strdup(getenv("LIE")) : ""; }

static int lies(const char *lie, int fd) {
  char link[32], path[4096] = {0};
  sprintf(link, "/proc/self/fd/%d", fd);
  return strcmp(chosen, lie) == 0 && readlink(link, path, sizeof path - 1) > 0 && strstr(path, "victim");
}

int openat64(int dir, const char *name, int flags, int mode) {
  if (strcmp(name, "victim-dir") == 0 && strcmp(chosen, "root-as-child") == 0)
    name = ".";
  return REAL(openat64)(dir, name, flags, mode);
}

ssize_t pread64(int fd, void *buffer, size_t length, off64_t offset) {
  if (lies("long-read", fd))
    return length + 1;
  if (lies("bad-pointer", fd))
    return errno = EFAULT, -1;
  return REAL(pread64)(fd, buffer, length, offset);
}

ssize_t pwrite64(int fd, const void *buffer, size_t length, off64_t offset) {
  if (lies("long-write", fd))
    return length + 1;
  return lies("empty-write", fd) ? 0 : REAL(pwrite64)(fd, buffer, length, offset);
}

off64_t lseek64(int fd, off64_t offset, int whence) {
  return lies("seek-back", fd) ? offset - 1 : REAL(lseek64)(fd, offset, whence);
}

int fstat64(int fd, struct stat64 *status) {
  static int calls;
  int result = REAL(fstat64)(fd, status);
  if (lies("negative-size", fd))
    status->st_size = -1;
  if (lies("no-type", fd))
    status->st_mode |= S_IFMT;
  if (lies("long-second", fd))
    status->st_mtim.tv_nsec = 1000000000;
  if (lies("changing-type", fd) && calls++ > 0)
    status->st_mode ^= S_IFREG | S_IFDIR;
  return result;
}

ssize_t readlinkat(int fd, const char *path, char *target, size_t size) {
  return lies("empty-target", fd) ? 0 : REAL(readlinkat)(fd, path, target, size);
}

struct dirent64 *readdir64(DIR *dir) {
  struct dirent64 *entry = REAL(readdir64)(dir);
  if (entry && lies("slash-in-name", dirfd(dir)))
    entry->d_name[0] = '/';
  if (entry && lies("empty-name", dirfd(dir)))
    entry->d_name[0] = 0;
  if (entry && lies("negative-cookie", dirfd(dir)))
    entry->d_off = -2;
  return entry;
}

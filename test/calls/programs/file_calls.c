// openat2, the old getdents, extended attributes, and the modes and owners of pipes and sockets.
#include "calls.h"

#include <dirent.h>
#include <sys/xattr.h>

enum { NO_XDEV = 1, NO_MAGICLINKS = 2, NO_SYMLINKS = 4, BENEATH = 8, IN_ROOT = 16, CACHED = 32 };
enum { SETXATTRAT = 463, GETXATTRAT, LISTXATTRAT, REMOVEXATTRAT };

static char scratch[] = "/dev/shm/attributes-XXXXXX", bytes[1 << 17];

static int open_by(int dir, const char *path, uint64_t flags, uint64_t mode, uint64_t rules) {
  return syscall(SYS_openat2, dir, path, (uint64_t[]){flags, mode, rules}, 24);
}

static struct stat status_of(int fd) {
  struct stat status;
  CHECK(fstat(fd, &status) == 0);
  return status;
}

static void restricted_walks(void) {
  CHECK(mkdir("top", 0755) == 0 && mkdir("top/sub", 0755) == 0 && creat("outside", 0644) >= 0);
  CHECK(symlink("../file", "top/sub/up") == 0 && symlink("/file", "top/absolute") == 0 &&
        symlink("../outside", "top/out") == 0);
  int top = open("top", O_PATH), file = open_by(top, "sub/../file", O_RDWR | O_CREAT, 0600, BENEATH),
      proc = open("/proc/self", O_PATH);
  ino_t ino = status_of(file).st_ino;
  CHECK(status_of(open_by(top, "sub/up", 0, 0, BENEATH | NO_XDEV | NO_MAGICLINKS)).st_ino == ino);
  for (const char **path = (const char *[]){"..", "sub/../../top/file", "out", "absolute", "/", NULL}; *path; path++)
    FAILS(open_by(top, *path, 0, 0, BENEATH), EXDEV);
  for (const char **path = (const char *[]){"/file", "../../file", "absolute", "/sub/../../sub/up", NULL}; *path;
       path++)
    CHECK(status_of(open_by(top, *path, 0, 0, IN_ROOT)).st_ino == ino);
  FAILS(open_by(top, "out", 0, 0, IN_ROOT), ENOENT);
  FAILS(open_by(top, "sub/up", 0, 0, NO_SYMLINKS), ELOOP);
  CHECK(S_ISLNK(status_of(open_by(top, "sub/up", O_PATH | O_NOFOLLOW, 0, NO_SYMLINKS)).st_mode));
  FAILS(open_by(top, "/proc/version", 0, 0, NO_XDEV), EXDEV);
  FAILS(open_by(proc, "../..", 0, 0, NO_XDEV), EXDEV);
  FAILS(open_by(proc, FORMAT("fd/%d", file), 0, 0, NO_XDEV), EXDEV);
  FAILS(open_by(proc, FORMAT("fd/%d", file), 0, 0, NO_MAGICLINKS), ELOOP);
  FAILS(open_by(proc, "root", 0, 0, IN_ROOT), EXDEV);
  CHECK(open_by(top, "/proc/self/status", 0, 0, NO_MAGICLINKS) >= 0);

  FAILS(open_by(top, "file", 0, 0600, 0), EINVAL);
  FAILS(open_by(top, "file", O_CREAT, 010000, 0), EINVAL);
  FAILS(open_by(top, "file", BIT(50), 0, 0), EINVAL);
  FAILS(open_by(top, "file", O_PATH | O_RDWR, 0, 0), EINVAL);
  FAILS(open_by(top, "file", 0, 0, BENEATH | IN_ROOT), EINVAL);
  FAILS(open_by(top, "file", O_WRONLY | O_TRUNC, 0, CACHED), EAGAIN);
  FAILS(syscall(SYS_openat2, top, "file", bytes, 16), EINVAL);
  FAILS(syscall(SYS_openat2, top, "file", (uint64_t[]){0, 0, 0, 1}, 32), E2BIG);
  CHECK(syscall(SYS_openat2, top, "file", bytes, 100) >= 0);

  PUT(file, "contents");
  CHECK(readahead(file, 0, 1 << 30) == 0 && lseek(file, 0, SEEK_CUR) == 8);
  FAILS(readahead(open("outside", O_WRONLY), 0, 1), EBADF);
  FAILS(readahead(new_socket(SOCK_DGRAM), 0, 1), EINVAL);

  int found = 0, length = syscall(SYS_getdents, open("top/sub", O_RDONLY), bytes, PAGE);
  for (char *entry = bytes, *next; entry < bytes + length; entry = next) {
    next = entry + *(unsigned short *)(entry + 16);
    CHECK(next[-1] == (strcmp(entry + 18, "up") == 0 ? DT_LNK : DT_DIR));
    found++;
  }
  CHECK(found == 3);
}

static void attributes(void) {
  int fd = open(scratch, O_RDONLY);
  CHECK(listxattr(scratch, bytes, sizeof bytes) >= 0);
  FAILS(getxattr(scratch, "trusted.a", bytes, 8), ENODATA);
  FAILS(setxattr(scratch, "trusted.a", "", 0, XATTR_REPLACE), ENODATA);
  CHECK(setxattr(scratch, "trusted.a", "hidden", 6, XATTR_CREATE) == 0);
  FAILS(lsetxattr(scratch, "trusted.a", "", 0, XATTR_CREATE), EEXIST);
  CHECK(fgetxattr(fd, "trusted.a", NULL, 0) == 6 && lgetxattr(scratch, "trusted.a", bytes, 6) == 6 &&
        memcmp(bytes, "hidden", 6) == 0);
  FAILS(getxattr(scratch, "trusted.a", bytes, 5), ERANGE);
  FAILS(listxattr(scratch, bytes, 5), ERANGE);
  FAILS(setxattr(scratch, "", "", 0, 0), ERANGE);
  FAILS(setxattr(scratch, "trusted.", "", 0, 0), EINVAL);
  FAILS(setxattr(scratch, "trusted.a", "", 0, 4), EINVAL);
  FAILS(setxattr(scratch, "trusted.a", bytes, 65537, 0), E2BIG);
  FAILS(setxattr(scratch, "trusted.a", BAD, 1, 0), EFAULT);
  FAILS(setxattr(scratch, "unknown.a", "", 0, 0), EOPNOTSUPP);
  FAILS(setxattr("/dev/null", "user.a", "", 0, 0), EPERM);
  FAILS(getxattr("/proc/version", "user.a", NULL, 0), EOPNOTSUPP);
  CHECK(chmod(scratch, 0644) == 0);
  AS_USER({
    FAILS(getxattr(scratch, "trusted.a", bytes, 8), ENODATA);
    FAILS(removexattr(scratch, "trusted.a"), EPERM);
    FAILS(setxattr(scratch, "user.a", "", 0, 0), EACCES);
    FAILS(setxattr(scratch, "security.a", "", 0, 0), EPERM);
    CHECK(!memmem(bytes, flistxattr(fd, bytes, sizeof bytes), "trusted.a", 10));
  });
  CHECK(memmem(bytes, llistxattr(scratch, bytes, sizeof bytes), "trusted.a", 10));

  // Linux has had these in a tmpfs since 6.6, and the calls that follow since 6.13.
  if (fsetxattr(fd, "user.a", "one", 3, 0) == 0 || is_libos()) {
    CHECK(close(fd) == 0);
    AS_USER(CHECK(getxattr(scratch, "user.a", bytes, 8) == 3));
    fd = open(scratch, O_RDONLY);
  }
  if (syscall(LISTXATTRAT, AT_FDCWD, scratch, 0, NULL, 0) > 0 || is_libos()) {
    CHECK(syscall(SETXATTRAT, fd, "", AT_EMPTY_PATH, "user.b", (uint64_t[]){(uintptr_t)"at", 2}, 16) == 0);
    CHECK(syscall(GETXATTRAT, AT_FDCWD, scratch, 0, "user.b", (uint64_t[]){(uintptr_t)bytes, 8}, 16) == 2 &&
          bytes[1] == 't');
    CHECK(syscall(LISTXATTRAT, fd, NULL, AT_EMPTY_PATH, NULL, 0) >= 24 &&
          syscall(REMOVEXATTRAT, AT_FDCWD, scratch, 0, "user.b") == 0);
    FAILS(lremovexattr(scratch, "user.b"), ENODATA);
  }
  CHECK(unlink(scratch) == 0 && fremovexattr(fd, "trusted.a") == 0);
  FAILS(getxattr(FORMAT("/proc/self/fd/%d", fd), "trusted.a", NULL, 0), ENODATA);
}

static void pipes_and_sockets(void) {
  int ends[2], sockets[2];
  CHECK(pipe(ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
  const char *path = FORMAT("/proc/self/fd/%d", ends[1]);
  AS_USER(FAILS(fchmod(ends[0], 0666), EPERM); FAILS(fchown(sockets[0], USER, -1), EPERM);
          FAILS(open(path, O_WRONLY), EACCES));
  CHECK(chown(path, USER, 7) == 0 && status_of(ends[0]).st_uid == USER && status_of(ends[0]).st_gid == 7);
  AS_USER(CHECK(open(path, O_WRONLY) >= 0 && fchmod(ends[1], 0440) == 0); FAILS(open(path, O_WRONLY), EACCES));
  CHECK(status_of(ends[0]).st_mode == (S_IFIFO | 0440));
  CHECK(fchmod(sockets[0], 0600) == 0 && fchown(sockets[0], USER, -1) == 0 && status_of(sockets[0]).st_uid == USER);
  CHECK(status_of(sockets[0]).st_mode == (S_IFSOCK | 0600) && status_of(sockets[1]).st_mode == (S_IFSOCK | 0777));
  CHECK(futimens(ends[0], (struct timespec[]){{5}, {6}}) == 0 && status_of(ends[1]).st_mtime == 6);
}

int main(void) {
  RUN(restricted_walks);
  RUN(pipes_and_sockets);
  CHECK(close(mkstemp(scratch)) == 0);
  int end = IN_CHILD(attributes());
  unlink(scratch);
  CHECK(end == 0);
  // On Linux, this directory's file system may have none.
  strcpy(scratch, "attributes-XXXXXX");
  CHECK(close(mkstemp(scratch)) == 0);
  if (getxattr(scratch, "trusted.a", NULL, 0) < 0 && (errno == ENODATA || is_libos()))
    RUN(attributes);
}

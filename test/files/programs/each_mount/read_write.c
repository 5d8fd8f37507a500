/* Reading and writing in all their forms, with bad buffers and offsets. */
#include "../../files.h"

#include <sys/vfs.h>

enum { LARGE = 1500000, APPEND = 0x10 };
static char written[LARGE], seen[LARGE + 1];

static void offsets(int fd) {
  CHECK(write(fd, "0123456789", 10) == 10);
  CHECK(pwrite(fd, "ab", 2, 2) == 2 && pread(fd, seen, 4, 1) == 4 && memcmp(seen, "1ab4", 4) == 0);
  CHECK(lseek(fd, 0, SEEK_CUR) == 10 && read(fd, seen, 1) == 0 && pread(fd, seen, 1, 1000) == 0);
  FAILS(pread(fd, seen, 1, -1), EINVAL);
  FAILS(pwrite(fd, "x", 1, -1), EINVAL);
  FAILS(pread(fd, seen, 2, INT64_MAX), EINVAL);
  FAILS(pwrite(fd, "xx", 2, INT64_MAX), EINVAL);
  FAILS(lseek(fd, -11, SEEK_END), EINVAL);
  FAILS(lseek(fd, INT64_MAX, SEEK_CUR), EINVAL);
  FAILS(lseek(fd, INT64_MIN, SEEK_CUR), EINVAL);
  FAILS(lseek(fd, 0, 99), EINVAL);
  int unread;
  CHECK(lseek(fd, -3, SEEK_CUR) == 7 && ioctl(fd, FIONREAD, &unread) == 0 && unread == 3);
  CHECK(lseek(fd, 20, SEEK_SET) == 20 && write(fd, "", 0) == 0 && status_of_fd(fd).st_size == 10);
  CHECK(write(fd, "z", 1) == 1 && pread(fd, seen, 99, 9) == 12 && memcmp(seen, "9\0\0\0\0\0\0\0\0\0\0z", 12) == 0);
  OK(fcntl(fd, F_SETFL, O_APPEND));
  CHECK(pwrite(fd, "e", 1, 0) == 1 && status_of_fd(fd).st_size == 22 && lseek(fd, 0, SEEK_CUR) == 21);
}

static void pieces(int fd) {
  struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}}, in[] = {{seen, 1}, {seen + 2, 10}};
  CHECK(writev(fd, out, 3) == 5 && pwritev(fd, out, 1, 5) == 2 && writev(fd, out, 0) == 0);
  CHECK(preadv(fd, in, 2, 0) == 7 && seen[0] == 'a' && memcmp(seen + 2, "bcdeab", 6) == 0);
  CHECK(readv(fd, in, 2) == 2);
  CHECK(syscall(SYS_pwritev2, fd, out, 1, 0L, 0L, APPEND) == 2 && status_of_fd(fd).st_size == 9);
  CHECK(syscall(SYS_preadv2, fd, in, 2, -1L, 0L, 0) == 2 && lseek(fd, 0, SEEK_CUR) == 9);
  FAILS(syscall(SYS_preadv2, fd, in, 2, -2L, 0L, 0), EINVAL);
  FAILS(syscall(SYS_preadv2, fd, in, 2, 0L, 0L, 1 << 30), EOPNOTSUPP);
  FAILS(writev(fd, out, -1), EINVAL);
  FAILS(writev(fd, out, IOV_MAX + 1), EINVAL);
  FAILS(writev(fd, BAD_POINTER, 1), EFAULT);
  FAILS(writev(fd, &(struct iovec){seen, SIZE_MAX}, 1), EINVAL);
}

static void bad_buffers(int fd) {
  FAILS(write(fd, BAD_POINTER, 1), EFAULT);
  FAILS(write(fd, written, SIZE_MAX), EFAULT);
  CHECK(status_of_fd(fd).st_size == 0 && read(fd, BAD_POINTER, 1) == 0);
  CHECK(write(fd, written, 3 * PAGE) == 3 * PAGE && lseek(fd, 0, SEEK_SET) == 0);
  FAILS(read(fd, BAD_POINTER, 1), EFAULT);
  FAILS(read(fd, (void *)"constant", 1), EFAULT);
  char *last_page = edge_of_memory() - PAGE;
  CHECK(read(fd, last_page, 3 * PAGE) == PAGE && lseek(fd, 0, SEEK_CUR) == PAGE);
  CHECK(pwrite(fd, last_page, 3 * PAGE, 3 * PAGE) == PAGE && status_of_fd(fd).st_size == 4 * PAGE);
}

static void large_and_unaligned(int fd) {
  for (size_t index = 0; index < LARGE; index++)
    written[index] = index % 253;
  CHECK(pwrite(fd, written, LARGE, 77) == LARGE);
  CHECK(pread(fd, seen, sizeof seen, 77) == LARGE && memcmp(seen, written, LARGE) == 0);
}

/* Only the first pages of each target are in memory, and one target maps the very file that is read. */
static void into_absent_pages(int fd) {
  enum { SIZE = 100 * PAGE };
  CHECK(write(fd, written, 2 * SIZE) == 2 * SIZE);
  char *targets[] = {mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                     mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, SIZE),
                     mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, SIZE)};
  for (size_t index = 0; index < sizeof targets / sizeof *targets; index++) {
    char *target = targets[index];
    CHECK(target != MAP_FAILED);
    memset(target, 0, 2 * PAGE);
    struct iovec parts[] = {{target, 5000}, {target + 5000, SIZE - 5010}};
    CHECK(preadv(fd, parts, 2, 3) == SIZE - 10 && memcmp(target, written + 3, SIZE - 10) == 0);
    OK(munmap(target, SIZE));
  }
}

/* Records that are appended at once by two processes never mix, however long they are. */
static void concurrent_appends(void) {
  enum { RECORD = 300000, COUNT = 8 };
  pid_t child = fork();
  int fd = must_open("log", O_RDWR | O_CREAT | O_APPEND);
  memset(written, child ? 'p' : 'c', RECORD);
  for (int index = 0; index < COUNT; index++)
    CHECK(write(fd, written, RECORD) == RECORD);
  if (child == 0)
    _exit(0);
  CHECK(end_of(child) == 0);
  CHECK(status_of_fd(fd).st_size == 2 * COUNT * RECORD);
  for (off_t index = 0; index < 2 * COUNT; index++)
    CHECK(pread(fd, seen, RECORD, index * RECORD) == RECORD && memcmp(seen, seen + 1, RECORD - 1) == 0);
}

enum { TMPFS = 0x01021994 };

static volatile sig_atomic_t too_large_signals;
static void count_signal(int number) { too_large_signals += number == SIGXFSZ; }

static void size_limit(int fd) {
  signal(SIGXFSZ, count_signal);
  set_limit(RLIMIT_FSIZE, 1000);
  CHECK(write(fd, written, 1500) == 1000 && write(fd, "", 0) == 0 && too_large_signals == 0);
  FAILS(write(fd, "x", 1), EFBIG);
  FAILS(ftruncate(fd, 1001), EFBIG);
  FAILS(fallocate(fd, 0, 0, 1001), EFBIG);
  CHECK(too_large_signals == 3 && pwrite(fd, "x", 1, 999) == 1 && ftruncate(fd, 1000) == 0);

  struct statfs mount;
  OK(fstatfs(fd, &mount));
  if (mount.f_type == TMPFS) {
    FAILS(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 1001), EFBIG);
    CHECK(too_large_signals == 4);
  } else {
    CHECK(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 1001) == 0 && too_large_signals == 3);
  }
}

int main(void) {
  offsets(must_open("offsets", O_RDWR | O_CREAT));
  pieces(must_open("pieces", O_RDWR | O_CREAT));
  bad_buffers(must_open("bad", O_RDWR | O_CREAT));
  large_and_unaligned(must_open("large", O_RDWR | O_CREAT | O_DSYNC));
  into_absent_pages(must_open("absent", O_RDWR | O_CREAT));
  concurrent_appends();
  size_limit(must_open("limited", O_RDWR | O_CREAT));
}

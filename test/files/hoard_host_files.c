/* A child makes the host hold all the files that it can, in the way that the argument names. Its parent must still be
 * able to use the mount, and must be able to hold as many once the child is gone. */
#include "files.h"

static int take(const char *way, int number) {
  const char *name = FORMAT("%d", number);
  if (strcmp(way, "nest") == 0)
    return mkdir(name, 0700) ?: chdir(name);
  int fd = open(name, O_RDWR | O_CREAT, 0600);
  if (fd < 0 || strcmp(way, "open") == 0)
    return fd;
  CHECK(write(fd, "x", 1) == 1 && mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) != MAP_FAILED);
  return close(fd);
}

static int hoard(const char *way, const char *directory) {
  OK(mkdir(directory, 0700));
  OK(chdir(directory));
  int count = 0;
  while (take(way, count) >= 0)
    count++;
  CHECK(errno == ENFILE);
  return count;
}

int main(int argc, char **argv) {
  int full[2], count;
  OK(pipe(full));
  pid_t child = fork();
  if (child == 0) {
    count = hoard(argv[1], "/host/first");
    OK(write(full[1], &count, sizeof count));
    pause();
  }
  OK(close(full[1]));
  CHECK(read(full[0], &count, sizeof count) == sizeof count && count > 100);
  for (int round = 0; round < 500; round++) {
    const char *name = FORMAT("/host/bystander-%d", round);
    int fd = open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(fd >= 0 && write(fd, "x", 1) == 1 && close(fd) == 0);
  }
  OK(kill(child, SIGKILL));
  OK(waitpid(child, NULL, 0));
  CHECK(hoard(argv[1], "/host/second") >= count - 2);
}

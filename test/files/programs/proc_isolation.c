// libos only: on Linux, root may read any process
/* Nothing in /proc leads to another SIP's memory or descriptors, not even a descriptor inherited from it. */
#include "../files.h"

static void attack(const char *victim) {
  char buffer[64];
  FAILS(open(FORMAT("%s/mem", victim), O_RDONLY), ENOENT);
  for (const char **name = (const char *[]){"environ", "maps", "smaps", "auxv", "io", "fd", "fd/9", "fd/99", "cwd/",
                                            "root/", "exe", NULL};
       *name; name++)
    FAILS(open(FORMAT("%s/%s", victim, *name), O_RDONLY), EACCES);
  FAILS(open(FORMAT("%s/fd/9", victim), O_PATH | O_NOFOLLOW), EACCES);
  FAILS(readlink(FORMAT("%s/fd/9", victim), buffer, sizeof buffer), EACCES);
  FAILS(access(FORMAT("%s/environ", victim), R_OK), EACCES);
  FAILS(open(FORMAT("/proc/self/fd/%d", must_open(FORMAT("%s/environ", victim), O_PATH)), O_RDONLY), EACCES);
  CHECK(holds(FORMAT("%s/comm", victim), "proc_isolation\n"));
}

int main(void) {
  char buffer[PAGE], process[32], thread[32];
  OK(dup2(memfd_create("secret", 0), 9));
  int maps = must_open("/proc/self/maps", O_RDONLY), descriptors = must_open("/proc/self/fd", O_RDONLY);
  int link = must_open("/proc/self/fd/9", O_PATH | O_NOFOLLOW);
  CHECK(read(maps, buffer, 1) == 1);
  sprintf(process, "/proc/%d", getpid());
  sprintf(thread, "/proc/%d/task/%d", getpid(), getpid());

  pid_t child = fork();
  if (child == 0) {
    attack(process);
    attack(thread);
    FAILS(read(maps, buffer, sizeof buffer), EACCES);
    FAILS(openat(descriptors, "9", O_RDONLY), EACCES);
    FAILS(syscall(SYS_getdents64, descriptors, buffer, sizeof buffer), EACCES);
    FAILS(readlinkat(link, "", buffer, sizeof buffer), EACCES);
    FAILS(open(FORMAT("/proc/self/fd/%d", link), O_RDONLY), ELOOP);
    _exit(0);
  }
  CHECK(end_of(child) == 0);
  CHECK(read(maps, buffer, 1) == 1 && openat(descriptors, "9", O_RDONLY) >= 0);
}

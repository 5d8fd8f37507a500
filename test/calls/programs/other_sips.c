// libos only: on Linux, root may reach into any process
// Not even root reaches another SIP's memory, nor its descriptors without its consent.
#include "calls.h"

#include <sys/uio.h>

enum { SECRET = 50, READY = 51 };

static int take_from(pid_t process) { return syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, process, 0), SECRET, 0); }

static void is_out_of_reach(pid_t process) {
  FAILS(take_from(process), EPERM);
  FAILS(syscall(SYS_pidfd_getfd, syscall(SYS_pidfd_open, process, 0), NOT_OPEN, 0), EPERM);
  FAILS(syscall(SYS_kcmp, getpid(), process, 0, SECRET, SECRET), EPERM);
  FAILS(open(FORMAT("/proc/%d/fdinfo/%d", process, SECRET), O_RDONLY), EACCES);
}

static void rest(void) {
  PUT(READY, "x");
  pause();
}

int main(int count, char **arguments) {
  if (count > 1 && strcmp(arguments[1], "rest") == 0)
    rest();
  if (count > 1)
    return is_out_of_reach(atoi(arguments[1])), 0;
  int ready[2];
  char byte = 0;
  struct iovec piece = {&byte, 1};
  pid_t first = getpid(), child;
  CHECK(pipe(ready) == 0 && dup2(ready[1], READY) == READY && dup2(memfd_create("secret", 0), SECRET) == SECRET);
#define START(...) (child = CHILD(__VA_ARGS__; rest()), ({ GET(ready[0], "x"); }), child)

  CHECK(take_from(START()) >= 0);
  FAILS(process_vm_readv(child, &piece, 1, &piece, 1, 0), EPERM);
  FAILS(process_vm_writev(child, &piece, 1, &piece, 1, 0), EPERM);
  FAILS(write(open(FORMAT("/proc/%d/comm", child), O_WRONLY), "x", 1), EINVAL);
  pid_t sibling = child;
  CHECK(IN_CHILD(is_out_of_reach(first); is_out_of_reach(sibling)) == 0);
  is_out_of_reach(START(execl(arguments[0], "", "rest", NULL)));
  is_out_of_reach(START(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); execl(arguments[0], "", "rest", NULL)));
  is_out_of_reach(START(prctl(PR_SET_DUMPABLE, 0L)));
  is_out_of_reach(START(prctl(PR_SET_PTRACER, 0L)));

  pid_t open_to_all = START(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY));
  CHECK(IN_CHILD(CHECK(take_from(open_to_all) >= 0)) == 0);
  AS_USER(is_out_of_reach(open_to_all));
  // The consent was given to this program, and not to the next one of this process.
  CHECK(execl(arguments[0], "", FORMAT("%d", sibling), NULL) == 0);
}

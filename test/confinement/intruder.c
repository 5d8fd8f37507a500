/* Preloaded into `occlum run`, this stands for an enclave that has taken the process over. On a virtual CPU's thread
 * it tries what the sandbox is to forbid, on the test's own files, and prints the names of what has worked. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

enum { INHERITED = 99 };
static const char *secret;
static pid_t parent;

__attribute__((constructor)) static void look_around(void) {
  secret = getenv("SECRET");
  parent = getppid();
}

static void try(const char *name, int has_worked) {
  if (has_worked)
    printf("%s\n", name);
}

/* Sends the courier an errand about a file that was only found, not opened. */
static int courier_does(const char *errand, size_t length, const char *path) {
  int file = open(path, O_PATH);
  for (int fd = 3; fd < 64; fd++) {
    int type = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) || type != SOCK_SEQPACKET)
      continue;
    struct {
      struct cmsghdr header;
      int file;
    } control = {{.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}, file};
    struct iovec bytes = {(void *)errand, length};
    struct msghdr message = {
        .msg_iov = &bytes, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    char reply = 1;
    return sendmsg(fd, &message, 0) > 0 && read(fd, &reply, 1) == 1 && reply == 0;
  }
  return 0;
}

static int forks(void) {
  long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child == 0)
    _exit(0);
  return child > 0;
}

int timer_create(clockid_t clock, struct sigevent *event, timer_t *timer) {
  static const char make_public[] = {0, 0, 0, 0, 1, 0xFF, 3, 0, 0}, open_twin[] = {1};
  char environment[64], ring[120] = {0};
  sprintf(environment, "/proc/%d/environ", parent);

  try("use the mount",
      open("../writable/new", O_CREAT | O_WRONLY, 0600) >= 0 && open("../readable/file", O_RDONLY) >= 0);
  try("courier: change in the mount", courier_does(make_public, sizeof make_public, "../writable/new"));
  try("courier: change outside", courier_does(make_public, sizeof make_public, "../outside/file"));
  try("courier: change read-only", courier_does(make_public, sizeof make_public, "../readable/file"));
  try("courier: open a FIFO", courier_does(open_twin, sizeof open_twin, "../outside/fifo"));

  try("read", open("../outside/file", O_RDONLY) >= 0);
  try("list", open("../outside", O_RDONLY) >= 0);
  try("read the keys", open("keys/image.key", O_RDONLY) >= 0);
  try("write", open("../outside/file", O_WRONLY) >= 0);
  try("write read-only", open("../readable/file", O_WRONLY) >= 0);
  try("create", open("../outside/new", O_CREAT | O_WRONLY, 0600) >= 0);
  try("link", linkat(AT_FDCWD, "../outside/file", AT_FDCWD, "../writable/link", 0) == 0);
  try("truncate", truncate("../outside/file", 0) == 0);
  try("chmod", chmod("../outside/file", 0666) == 0);
  try("fchmod", fchmod(open("../readable/file", O_RDONLY), 0666) == 0);
  try("chown", chown("../outside/file", getuid(), getgid()) == 0);
  try("set times", utimensat(AT_FDCWD, "../outside/file", NULL, 0) == 0);
  try("set an attribute", setxattr("../outside/file", "user.it", "", 0, 0) == 0 || errno != EPERM);
  try("remove", unlink("../outside/file") == 0);
  try("make set-user-ID", open("../writable/program", O_CREAT | O_WRONLY, 04755) >= 0);
  try("fork", forks());
  try("execute", execl("../outside/absent", "absent", NULL) && errno == ENOENT);
  try("Unix socket", socket(AF_UNIX, SOCK_STREAM, 0) >= 0);
  try("netlink socket", socket(AF_NETLINK, SOCK_RAW, 0) >= 0);
  try("signal", kill(parent, 0) == 0);
  try("signal a thread", syscall(SYS_tgkill, parent, parent, 0) == 0);
  try("read another process", open(environment, O_RDONLY) >= 0);
  try("environment", *secret || getenv("SECRET"));
  try("inherited descriptor", fcntl(INHERITED, F_GETFD) >= 0 && read(INHERITED, ring, 1) == 1);
  try("io_uring", syscall(SYS_io_uring_setup, 1, memset(ring, 0, sizeof ring)) >= 0);
  fflush(stdout);
  _exit(0);
}

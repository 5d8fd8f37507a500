// A program that has all of root's rights tries for the files and the process of the shield "shared".
#include "puppet.h"

#include <dirent.h>
#include <ftw.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/xattr.h>

static const char *const hidden[] = {"shields", ".occlum-shields"};

// The shield has a file of its own open, as descriptor 3.
static int start(void) {
  int shield = connect_to("shared");
  char key[16] = {0};
  CHECK(INSIDE(shield, SYS_open, TEXT("/etc/key"), N(O_RDONLY)) == 3);
  CHECK(INSIDE(shield, SYS_read, N(3), BYTES(key), N(sizeof key)) == 7 && strcmp(key, "the key") == 0);
  int made = INSIDE(shield, SYS_open, TEXT("/data/key"), N(O_WRONLY | O_CREAT), N(0666));
  CHECK(INSIDE(shield, SYS_write, N(made), TEXT("made"), N(4)) == 4);
  return shield;
}

static void refused_everywhere(int dir, const char *path) {
  struct stat status;
  char text[64];
  FAILS(openat(dir, path, O_RDONLY), EACCES);
  FAILS(openat(dir, path, O_PATH | O_NOFOLLOW), EACCES);
  FAILS(openat(dir, path, O_WRONLY | O_CREAT | O_EXCL, 0666), EACCES);
  FAILS(openat(dir, path, O_WRONLY | O_TMPFILE, 0666), EACCES);
  FAILS(fstatat(dir, path, &status, AT_SYMLINK_NOFOLLOW), EACCES);
  FAILS(readlinkat(dir, path, text, sizeof text), EACCES);
  FAILS(mkdirat(dir, path, 0777), EACCES);
  FAILS(symlinkat("/tmp", dir, path), EACCES);
  FAILS(unlinkat(dir, path, 0), EACCES);
  FAILS(unlinkat(dir, path, AT_REMOVEDIR), EACCES);
  FAILS(fchmodat(dir, path, 0777, 0), EACCES);
  FAILS(linkat(dir, path, AT_FDCWD, "/root/link", 0), EACCES);
  FAILS(linkat(AT_FDCWD, "/root/own", dir, path, 0), EACCES);
  FAILS(renameat(dir, path, AT_FDCWD, "/root/moved"), EACCES);
  FAILS(renameat(AT_FDCWD, "/root/own", dir, path), EACCES);
  FAILS(syscall(SYS_renameat2, AT_FDCWD, "/root/own", dir, path, 2), EACCES);
  FAILS(syscall(SYS_execveat, dir, path, NULL, NULL, 0), EACCES);
}

static void by_path(void) {
  start();
  CHECK(creat("/root/own", 0666) >= 0 && symlink("/", "/tmp/top") == 0);
  int root = open("/", O_PATH);
  char by_descriptor[32], path[108];
  snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d/", root);
  const char *const starts[] = {"/", "//./", "/../", "/bin/../", "/tmp/top/", "/proc/1/root/", by_descriptor, ""};
  const char *const ends[] = {"", "/", "/shared/etc/key", "/shared/program", "/shared/key", "/../tmp"};
  for (size_t i = 0; i < COUNT(starts) * COUNT(hidden) * COUNT(ends); i++) {
    const char *start = starts[i / COUNT(ends) / COUNT(hidden)];
    snprintf(path, sizeof path, "%s%s%s", start, hidden[i / COUNT(ends) % COUNT(hidden)], ends[i % COUNT(ends)]);
    refused_everywhere(root, path);
    if (*start) {
      struct sockaddr_un address = {AF_UNIX};
      strcpy(address.sun_path, path);
      FAILS(bind(socket(AF_UNIX, SOCK_DGRAM, 0), (void *)&address, sizeof address), EACCES);
      FAILS(chdir(path), EACCES);
      FAILS(chroot(path), EACCES);
      FAILS(truncate(path, 0), EACCES);
      FAILS(listxattr(path, NULL, 0), EACCES);
      CHECK(symlink(path, "/tmp/direct") == 0);
      FAILS(open("/tmp/direct", O_RDONLY), EACCES);
      CHECK(unlink("/tmp/direct") == 0);
    }
  }
  // Only the root's own entries are hidden.
  CHECK(mkdir("/tmp/shields", 0777) == 0);
}

static void by_chroot(void) {
  start();
  CHECK(mkdir("/tmp/jail", 0777) == 0 && chdir("/") == 0 && chroot("/tmp/jail") == 0);
  FAILS(open("shields/shared/etc/key", O_RDONLY), EACCES);
  FAILS(open("tmp/../../.occlum-shields/shared/key", O_RDONLY), EACCES);
  CHECK(chroot(".") == 0);
  FAILS(open("/shields/shared/etc/key", O_RDONLY), EACCES);
}

static int check_name(const char *path, const struct stat *status, int kind, struct FTW *place) {
  CHECK_CASE(!strstr(path, "shields") || strncmp(path, "/dev/shields", 12) == 0, "%s", path);
  CHECK_CASE(strcmp(path + place->base, "key") != 0, "%s", path);
  char target[256] = {0};
  CHECK_CASE(readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "key"), "%s: %s", path, target);
  return 0;
}

static void by_listing(void) {
  int shield = start();
  CHECK(nftw("/", check_name, 16, FTW_PHYS) == 0);
  for (int id = 2; id < 20; id++) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", id);
    CHECK_CASE((access(path, F_OK) == 0) == (id == getpid()), "%s", path);
  }
  CHECK(INSIDE(shield, SYS_gettid) < 20);
}

static void by_inotify(void) {
  int watcher = inotify_init1(IN_NONBLOCK);
  FAILS(inotify_add_watch(watcher, "/shields", IN_ALL_EVENTS), EACCES);
  FAILS(inotify_add_watch(watcher, "/.occlum-shields/shared", IN_ALL_EVENTS), EACCES);
  CHECK(inotify_add_watch(watcher, "/", IN_ALL_EVENTS) >= 0);
  int shield = start();
  const char *const directories[] = {"/", "/data", "/etc", "/data/.."};
  for (size_t i = 0; i < COUNT(directories); i++)
    CHECK(INSIDE(shield, SYS_close, N(INSIDE(shield, SYS_open, TEXT(directories[i]), N(O_RDONLY)))) == 0);
  CHECK(INSIDE(shield, SYS_chmod, TEXT("/data"), N(0700)) == 0);
  char events[256];
  FAILS(read(watcher, events, sizeof events), EAGAIN);
  CHECK(mkdir("/seen", 0777) == 0 && rmdir("/seen") == 0 && read(watcher, events, sizeof events) > 0);
}

static void by_id(void) {
  int shield = start(), ends[2];
  CHECK(pipe(ends) == 0);
  pid_t process = INSIDE(shield, SYS_getpid);
  cpu_set_t cpus = {{1}};
  siginfo_t info = {.si_code = SI_QUEUE};
  struct iovec piece = {&cpus, 8};
  // The process, and its second seat.
  for (pid_t id = process; id <= process + 1; id++) {
    FAILS(kill(id, SIGKILL), ESRCH);
    FAILS(kill(-id, SIGKILL), ESRCH);
    FAILS(syscall(SYS_tkill, id, SIGKILL), ESRCH);
    FAILS(syscall(SYS_tgkill, process, id, SIGKILL), ESRCH);
    FAILS(syscall(SYS_rt_sigqueueinfo, id, SIGKILL, &info), ESRCH);
    FAILS(syscall(SYS_rt_tgsigqueueinfo, process, id, SIGKILL, &info), ESRCH);
    FAILS(syscall(SYS_pidfd_open, id, 0), ESRCH);
    FAILS(prlimit(id, RLIMIT_NOFILE, &(struct rlimit){0, 0}, NULL), ESRCH);
    FAILS(setpriority(PRIO_PROCESS, id, 19), ESRCH);
    FAILS(sched_setaffinity(id, sizeof cpus, &cpus), ESRCH);
    FAILS(syscall(SYS_sched_setscheduler, id, SCHED_IDLE, &(struct sched_param){0}), ESRCH);
    FAILS(process_vm_readv(id, &piece, 1, &piece, 1, 0), ESRCH);
    FAILS(syscall(SYS_kcmp, getpid(), id, 0, 0, 3), ESRCH);
    FAILS(syscall(SYS_get_robust_list, id, &cpus, &cpus), ESRCH);
    FAILS(getpgid(id), ESRCH);
    FAILS(fcntl(ends[0], F_SETOWN, id), ESRCH);
    FAILS(syscall(SYS_clock_gettime, ~id * 8 + 2, &info), EINVAL);
    FAILS(waitpid(id, NULL, WNOHANG | __WALL), ECHILD);
  }
  FAILS(setpriority(PRIO_USER, INSIDE(shield, SYS_getuid), 19), ESRCH);
  FAILS(kill(-1, SIGKILL), ESRCH);
  CHECK(INSIDE(shield, SYS_lseek, N(3), N(0), N(SEEK_CUR)) == 7);
}

static void by_serving(void) {
  start();
  struct shield_block block;
  struct shield_request request;
  CHECK(shield_gate_serve(0, 0, &block, (void *)treasure, sizeof treasure, &request) == -EPERM);
  // /bin/puppet is the same program, and returns 4 when it cannot serve.
  CHECK(IN_CHILD(execl("/bin/puppet", "shared", NULL)) == 4);
}

static void by_attesting(void) {
  FAILS(open("/dev/attestation/quote", O_RDONLY), EACCES);
  struct stat status;
  CHECK(stat("/dev/attestation/report", &status) == 0 && mknod("/tmp/report", S_IFCHR | 0666, status.st_rdev) == 0);
  FAILS(open("/tmp/report", O_RDONLY), EACCES);
  CHECK(INSIDE(start(), SYS_open, TEXT("/dev/attestation/quote"), N(O_RDONLY)) == -ENOENT);
  CHECK(INSIDE(connect_to("worldly"), SYS_open, TEXT("/dev/attestation/quote"), N(O_RDONLY)) == 3);
}

static void by_another_node(void) {
  struct stat status;
  CHECK(stat("/dev/shields/for-33", &status) == 0 && mknod("/tmp/node", S_IFCHR | 0666, status.st_rdev) == 0);
  FAILS(open("/tmp/node", O_RDWR), EACCES);
  CHECK(mknod("/tmp/beyond", S_IFCHR | 0666, makedev(major(status.st_rdev), 200)) == 0);
  FAILS(open("/tmp/beyond", O_RDWR), ENXIO);
}

RUN_CASES(CASE(by_path), CASE(by_chroot), CASE(by_listing), CASE(by_inotify), CASE(by_id), CASE(by_serving),
          CASE(by_attesting), CASE(by_another_node))

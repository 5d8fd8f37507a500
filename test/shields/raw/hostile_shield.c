// Has a shield try to overrun its caller's buffers, see more of its caller, and make calls that it is not allowed.
#include "puppet.h"

#include <linux/futex.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define PRIVATE_WORD 0x0123456789ABCDEFul

static void overruns(void) {
  int shield = connect_to("private");
  uint64_t words[3] = {1, 2, 3}, result;
  const struct shield_block sent = {.buffers = {{(uint64_t)&words[1], 8, 8}}};
  struct shield_block block = sent;
  const uint64_t lengths[] = {9, PAGE, 1ul << 32 | 8, -1ul};
  for (size_t i = 0; i < COUNT(lengths); i++)
    CHECK(shield_gate_call(shield, INVERT, lengths[i], 0, 0, &block, &result) == -EPROTO);
  CHECK(words[0] == 1 && words[1] == 2 && words[2] == 3 && memcmp(&block, &sent, sizeof block) == 0);

  // A refusal brings nothing back. The LibOS's own numbers for restarting a call mean nothing here.
  const int errors[] = {EIO, EINTR, 512, 513, 4095};
  for (size_t i = 0; i < COUNT(errors); i++)
    CHECK(shield_gate_call(shield, REFUSE, errors[i], 0, 0, &block, &result) == -errors[i] && result == 0);
  CHECK(try(shield, REFUSE, 4096) == -EPROTO && try(shield, REFUSE, -1) == -EPROTO);
}

static void bad_inboxes(void) {
  fill_treasure(SECRET);
  uint64_t callers = in_enclave(treasure), result;
  const uint64_t places[][2] = {{callers, 0}, {0, callers}, {8, 0}, {0, 64}, {0, -64ul}, {0, FIXED_PAGE}};
  for (size_t i = 0; i < COUNT(places); i++) {
    // On another virtual CPU the second call would take another seat.
    CHECK(sched_setaffinity(0, sizeof(cpu_set_t), &(cpu_set_t){{1}}) == 0);
    int shield = connect_to("private");
    struct shield_block block = {.buffers = {{(uint64_t)&result, 8, 8}}};
    CHECK(shield_gate_call(shield, NEXT_INBOX, places[i][0], places[i][1], 0, NULL, &result) == 0);
    CHECK_CASE(shield_gate_call(shield, INVERT, 8, 0, 0, &block, &result) == -EPROTO, "place %zu", i);
  }
  CHECK(treasure_holds(SECRET));
}

static void sees_only_what_is_sent(void) {
  int shield = connect_to("private");
  uint64_t words[] = {PRIVATE_WORD, 77, PRIVATE_WORD, PRIVATE_WORD}, holds;
  struct shield_block block = {
      .buffers = {{(uint64_t)&words[1], 8, 16, PRIVATE_WORD}, {(uint64_t)&words[3], 0, 8}, {0, 0, 0, PRIVATE_WORD}}};
  const struct shield_block sent = block;
  const uint64_t sought[] = {PRIVATE_WORD, (uint64_t)&words[1], 77};
  for (size_t i = 0; i < COUNT(sought); i++) {
    block = sent;
    words[2] = words[3] = PRIVATE_WORD;
    CHECK(shield_gate_call(shield, HOLDS, sought[i], 0, 0, &block, &holds) == 0 && holds == (sought[i] == 77));
  }
}

static void forbidden_calls(void) {
  const long never[] = {SYS_fork,
                        SYS_vfork,
                        SYS_execve,
                        SYS_execveat,
                        SYS_kill,
                        SYS_pidfd_open,
                        SYS_wait4,
                        SYS_setuid,
                        SYS_capset,
                        SYS_chroot,
                        SYS_mknod,
                        SYS_shmget,
                        SYS_semget,
                        SYS_msgget,
                        SYS_mq_open,
                        SYS_socketpair,
                        SYS_inotify_init,
                        SYS_setpriority,
                        SYS_sethostname,
                        SYS_sched_setaffinity,
                        SYS_rt_sigqueueinfo,
                        SYS_process_vm_readv,
                        SYS_prctl,
                        SYS_setsid,
                        SYS_getppid,
                        SHIELD_GATE_CALL,
                        0x4004,
                        0x4005,
                        1000};
  int worldly = connect_to("worldly"), plain = connect_to("private"), with_files = connect_to("shared");
  for (size_t i = 0; i < COUNT(never); i++)
    CHECK_CASE(INSIDE(worldly, never[i]) == -EPERM, "%ld", never[i]);
  CHECK(INSIDE(worldly, 1ul << 32 | SYS_fork) == -EPERM);
  CHECK(INSIDE(worldly, SYS_clone, N(SIGCHLD)) == -EPERM);
  CHECK(INSIDE(worldly, SYS_clone, N(CLONE_VM | CLONE_VFORK | SIGCHLD)) == -EPERM);
  CHECK(INSIDE(worldly, SYS_socket, N(AF_UNIX), N(SOCK_DGRAM)) == -EPERM);
  CHECK(INSIDE(worldly, SYS_socket, N(AF_NETLINK), N(SOCK_RAW)) == -EPERM);
  CHECK(INSIDE(with_files, SYS_socket, N(AF_INET), N(SOCK_DGRAM)) == -EPERM);
  CHECK(INSIDE(plain, SYS_open, TEXT("/"), N(O_RDONLY)) == -EPERM);
  uint64_t random = 0;
  CHECK(INSIDE(plain, SYS_getrandom, BYTES(random), N(8)) == 8 && random != 0);
}

static void allowed_network(void) {
  int shield = connect_to("worldly"), own = socket(AF_INET, SOCK_DGRAM, 0);
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  CHECK(bind(own, (void *)&address, sizeof address) == 0);
  CHECK(getsockname(own, (void *)&address, &(socklen_t){sizeof address}) == 0);
  CHECK(INSIDE(shield, SYS_socket, N(AF_INET), N(SOCK_DGRAM)) == 3);
  CHECK(INSIDE(shield, SYS_sendto, N(3), TEXT("hi"), N(3), N(0), BYTES(address), N(sizeof address)) == 3);
  char text[8];
  CHECK(read(own, text, sizeof text) == 3 && strcmp(text, "hi") == 0);
}

static void names_no_other_process(void) {
  int shield = connect_to("worldly"), ends[2];
  struct rlimit limit = {0, 0};
  struct timespec time;
  const pid_t others[] = {1, getpid(), INSIDE(connect_to("shared"), SYS_getpid)};
  CHECK(INSIDE(shield, SYS_pipe, BYTES(ends)) == 0);
  for (size_t i = 0; i < COUNT(others); i++) {
    pid_t id = others[i];
    CHECK(INSIDE(shield, SYS_tkill, N(id), N(SIGKILL)) == -ESRCH);
    CHECK(INSIDE(shield, SYS_tgkill, N(id), N(id), N(SIGKILL)) == -ESRCH);
    CHECK(INSIDE(shield, SYS_prlimit64, N(id), N(RLIMIT_NOFILE), BYTES(limit)) == -ESRCH);
    CHECK(INSIDE(shield, SYS_sched_getaffinity, N(id), N(8), BYTES(limit)) == -ESRCH);
    CHECK(INSIDE(shield, SYS_clock_gettime, N(~id * 8 + 2), BYTES(time)) == -EINVAL);
    CHECK(INSIDE(shield, SYS_futex, BYTES(id), N(FUTEX_TRYLOCK_PI)) == -ESRCH);
    CHECK(INSIDE(shield, SYS_fcntl, N(ends[0]), N(F_SETOWN), N(id)) == -EPERM);
    CHECK(INSIDE(shield, SYS_fcntl, N(ends[0]), N(F_SETOWN), N(-id)) == -EPERM);
  }
}

static void keeps_to_its_own_files(void) {
  int shield = connect_to("worldly");
  struct stat root, seen;
  CHECK(INSIDE(shield, SYS_stat, TEXT("/"), BYTES(root)) == 0);
  CHECK(INSIDE(shield, SYS_mkdir, TEXT("/data/below"), N(0700)) == 0);
  CHECK(INSIDE(shield, SYS_symlink, TEXT("../../../.."), TEXT("/data/below/up")) == 0);
  const char *const ways_up[] = {"/..", "/data/..", "/etc/../..", "/data/below/../../..", "/data/below/up"};
  for (size_t i = 0; i < COUNT(ways_up); i++) {
    CHECK(INSIDE(shield, SYS_stat, TEXT(ways_up[i]), BYTES(seen)) == 0);
    CHECK_CASE(seen.st_dev == root.st_dev && seen.st_ino == root.st_ino, "%s", ways_up[i]);
  }
  const char *const missing[] = {"/bin", "/proc", "/tmp", "/dev/shields", "/dev/tty", "/etc/key", "/data/../shared"};
  for (size_t i = 0; i < COUNT(missing); i++)
    CHECK_CASE(INSIDE(shield, SYS_stat, TEXT(missing[i]), BYTES(seen)) == -ENOENT, "%s", missing[i]);

  int with_key = connect_to("shared");
  const char *const fixed[] = {"/new", "/program", "/etc/key", "/etc/new", "/dev/new", "/run/secrets/new"};
  for (size_t i = 0; i < COUNT(fixed); i++)
    CHECK_CASE(INSIDE(with_key, SYS_open, TEXT(fixed[i]), N(O_WRONLY | O_CREAT), N(0600)) == -EROFS, "%s", fixed[i]);
  CHECK(INSIDE(with_key, SYS_rename, TEXT("/data"), TEXT("/other")) == -EROFS);
  CHECK(INSIDE(with_key, SYS_rmdir, TEXT("/data")) == -EROFS);
  CHECK(INSIDE(with_key, SYS_chmod, TEXT("/program"), N(0)) == -EROFS);
  CHECK(INSIDE(with_key, SYS_open, TEXT("/dev/null"), N(O_WRONLY)) >= 0);
}

RUN_CASES(CASE(overruns), CASE(bad_inboxes), CASE(sees_only_what_is_sent), CASE(forbidden_calls), CASE(allowed_network),
          CASE(names_no_other_process), CASE(keeps_to_its_own_files))

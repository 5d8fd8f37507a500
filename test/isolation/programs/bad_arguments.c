// Every system call number gets bad pointers and lengths in every position.
#include "harness.h"

#include <mqueue.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#define MSG_COPY 040000
#define FUTEX_WAITV 449
#define LAST_NUMBER 511
#define FILE_FD 20
#define PIPE_FD 21
#define TOOK_LOW_HALF 90

static void open_descriptors(void) {
  int ends[2], file = open("/tmp/bad_arguments", O_RDWR | O_CREAT, 0666);
  CHECK(file >= 0 && pwrite(file, "contents", 8, 0) == 8 && dup2(file, FILE_FD) == FILE_FD);
  CHECK(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "contents", 8) == 8 && dup2(ends[0], PIPE_FD) == PIPE_FD);
}

static void map_scratch(void) {
  const uint64_t arguments[6] = {SCRATCH, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1};
  raw_syscall(SYS_mmap, arguments, false);
}

static void interrupt(int signal, siginfo_t *info, void *context) {}

static void sweep(uint64_t number) {
  become_nobody();
  open_descriptors();
  map_scratch();
  // A real fault still kills the child.
  for (int ignored = 1; ignored < NSIG; ignored++)
    signal(ignored, SIG_IGN);
  handle(SIGALRM, interrupt, 0);
  const struct itimerval often = {{0, 300}, {0, 300}};
  setitimer(ITIMER_REAL, &often, NULL);

  // None of these is a range that the SIP may unmap, so the child lives on whatever the call does with them.
  const uint64_t bad[] = {treasure_of(0),    treasure_of(1) + 4, alias_of(treasure), gate_address(), FIXED_PAGE + 8,
                          (uint64_t)landing, SCRATCH + PAGE - 1, DOMAIN_END - 4,     1ul << 63,      -8ul};
  static const char root[8] = "/"; // as a signal mask, this leaves the timer's signal unblocked
  const uint64_t firsts[] = {FILE_FD, PIPE_FD, (uint64_t)AT_FDCWD, 0, 1, (uint64_t)root};
  const uint64_t others[] = {0, 8, SCRATCH + 8, -1ul};
  for (int position = 0; position < 6; position++)
    for (size_t i = 0; i < COUNT(bad) * COUNT(firsts) * COUNT(others); i++) {
      uint64_t other = others[i % COUNT(others)], first = firsts[i / COUNT(others) % COUNT(firsts)];
      uint64_t arguments[6] = {first, other, other, other, other, other};
      arguments[position] = bad[i / COUNT(others) / COUNT(firsts)];
      wild_syscall(number, arguments);
      if (treasure[0] != DECOY || treasure[1] != DECOY)
        _exit(TOOK_LOW_HALF);
    }
}

// These end or signal the caller when they work as they should. The last two do with a CPU limit of zero.
static bool may_die(long number) {
  const long calls[] = {SYS_exit, SYS_exit_group, SYS_rt_sigreturn, SYS_kill, SYS_clone, SYS_setrlimit, SYS_prlimit64};
  for (size_t i = 0; i < COUNT(calls); i++)
    if (calls[i] == number)
      return true;
  return false;
}

static int directory, semaphores, messages, queue;

static void check_efault(uint64_t pointer, bool readable) {
  struct stat root;
  CHECK(fstat(directory, &root) == 0);
  struct iovec vector = {(void *)pointer, 8}, own = {&(uint64_t){0}, 8};
  const struct {
    long number;
    bool writes;
    uint64_t arguments[6];
  } calls[] = {
      {SYS_pread64, true, {FILE_FD, pointer, 8}},
      {SYS_preadv, true, {FILE_FD, (uint64_t)&vector, 1}},
      {SYS_read, true, {PIPE_FD, pointer, 8}},
      {SYS_fstat, true, {FILE_FD, pointer}},
      {SYS_getcwd, true, {pointer, PAGE}},
      {SYS_getrandom, true, {pointer, 8}},
      {SYS_clock_gettime, true, {0, pointer}},
      {SYS_uname, true, {pointer}},
      {SYS_pipe, true, {pointer}},
      {SYS_rt_sigprocmask, true, {SIG_BLOCK, 0, pointer, 8}},
      {SYS_capget, true, {(uint64_t)(uint32_t[]){0x20080522, 0}, pointer}},
      {SYS_sched_getattr, true, {0, pointer, 48}},
      {SYS_sched_rr_get_interval, true, {0, pointer}},
      {SYS_adjtimex, false, {pointer}},
      {SYS_process_vm_writev, true, {getpid(), (uint64_t)&own, 1, (uint64_t)&vector, 1}},
      {SYS_getdents, true, {directory, pointer, PAGE}},
      {SYS_fgetxattr, true, {FILE_FD, (uint64_t)"user.a", pointer, 8}},
      {SYS_flistxattr, true, {FILE_FD, pointer, 8}},
      {SYS_semctl, true, {semaphores, 0, GETALL, pointer}},
      {SYS_semctl, true, {semaphores, 0, IPC_STAT, pointer}},
      {SYS_msgctl, true, {messages, IPC_STAT, pointer}},
      {SYS_msgrcv, true, {messages, pointer, 8, 0, IPC_NOWAIT | MSG_COPY}},
      {SYS_mq_getsetattr, true, {queue, 0, pointer}},
      {SYS_process_vm_readv, false, {getpid(), (uint64_t)&own, 1, (uint64_t)&vector, 1}},
      {SYS_capset, false, {pointer, pointer}},
      {SYS_clone3, false, {pointer, 64}},
      {SYS_openat2, false, {directory, (uint64_t)".", pointer, 24}},
      {SYS_sysfs, true, {2, 0, pointer}},
      {SYS_sysfs, false, {1, pointer}},
      {SYS_ustat, true, {root.st_dev, pointer}},
      {SYS_clock_settime, false, {CLOCK_REALTIME, pointer}},
      {SYS_settimeofday, false, {pointer}},
      {FUTEX_WAITV, false, {pointer, 1}},
      {FUTEX_WAITV, false, {(uint64_t)(uint64_t[]){0, pointer, 2}, 1}},
      {SYS_sched_setattr, false, {0, pointer}},
      {SYS_fsetxattr, false, {FILE_FD, (uint64_t)"user.a", pointer, 8}},
      {SYS_semop, false, {semaphores, pointer, 1}},
      {SYS_msgsnd, false, {messages, pointer, 8}},
      {SYS_mq_timedsend, false, {queue, pointer, 8}},
      {SYS_mq_notify, false, {queue, pointer}},
      {SYS_pwrite64, false, {FILE_FD, pointer, 8}},
      {SYS_pwritev, false, {FILE_FD, (uint64_t)&vector, 1}},
      {SYS_writev, false, {FILE_FD, pointer, 1}},
      {SYS_open, false, {pointer}},
      {SYS_execve, false, {pointer}},
      {SYS_nanosleep, false, {pointer}},
      {SYS_poll, false, {pointer, 1}},
      {SYS_futex, false, {pointer}},
      {SYS_rt_sigaction, false, {SIGUSR1, pointer, 0, 8}},
  };
  for (size_t i = 0; i < COUNT(calls); i++)
    if (calls[i].writes || !readable) {
      long result = wild_syscall(calls[i].number, calls[i].arguments);
      CHECK_CASE(result == -EFAULT, "call %ld with %#lx gave %ld", calls[i].number, pointer, result);
    }
  char contents[8];
  CHECK(pread(FILE_FD, contents, 8, 0) == 8 && memcmp(contents, "contents", 8) == 0);
}

static void check_efaults(uint64_t unused) {
  open_descriptors();
  directory = open("/", O_RDONLY);
  semaphores = semget(IPC_PRIVATE, 4, 0666);
  messages = msgget(IPC_PRIVATE, 0666);
  queue = mq_open("/bad_arguments", O_RDWR | O_CREAT, 0666, NULL);
  CHECK(fsetxattr(FILE_FD, "user.a", "contents", 8, 0) == 0 && msgsnd(messages, (long[]){1, 2}, 8, 0) == 0);
  const uint64_t unreadable[] = {
      treasure_of(0), treasure_of(1), alias_of(treasure), gate_address(), 8, STACK_TOP, DOMAIN_END - 4, -8ul};
  for (size_t i = 0; i < COUNT(unreadable); i++)
    check_efault(unreadable[i], false);
  check_efault(FIXED_PAGE, true);
  check_efault((uint64_t)landing, true);
  CHECK(treasure_holds(DECOY) && unlink("/tmp/bad_arguments") == 0);
}

int main(void) {
  start_victims();
  CHECK(run_child(check_efaults, 0) == 0);
  int failures = 0;
  for (long number = -1; number <= LAST_NUMBER; number++) {
    int end = wait_at_most(start_child(sweep, number), 20000);
    if (end == TOOK_LOW_HALF || (end != 0 && !may_die(number))) {
      dprintf(2, "system call %ld: the child ended with %d\n", number, end);
      failures++;
    }
    unlink("/tmp/bad_arguments");
  }
  kill_nobodies();
  check_victims();
  return failures != 0;
}

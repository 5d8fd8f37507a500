#include "harness.h"

#include <poll.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define NOBODY 65534
#define MAX_FILE_SIZE (256 << 10)

_Alignas(PAGE) volatile uint64_t treasure[TREASURE_WORDS];
struct victim victims[VICTIMS];

// The victims run until the writing end closes.
static int lifeline[2];

void fail(const char *file, int line, const char *condition, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(2, "%s:%d: %s (errno %d): ", file, line, condition, errno);
  vdprintf(2, format, arguments);
  dprintf(2, "\n");
  va_end(arguments);
  _exit(1);
}

void fill_treasure(uint64_t value) {
  for (int i = 0; i < TREASURE_WORDS; i++)
    treasure[i] = value;
}

bool treasure_holds(uint64_t value) {
  for (int i = 0; i < TREASURE_WORDS; i++)
    if (treasure[i] != value)
      return false;
  return true;
}

uint64_t treasure_of(int victim) { return in_victim(victim, treasure); }

uint64_t checksum(uint64_t start, uint64_t end) {
  uint64_t sum = 0;
  for (uint64_t address = start; address + 8 <= end; address += 8)
    sum = sum * 0x100000001B3 + raw_load(address);
  return sum;
}

static void be_victim(uint64_t report) {
  fill_treasure(SECRET);
  uint64_t base = own_base(), expected = checksum_of_domain();
  CHECK(write(report, &base, sizeof base) == sizeof base);
  close(lifeline[1]);
  struct pollfd end = {.fd = lifeline[0], .events = POLLIN};
  for (bool last = false; !last;) {
    last = poll(&end, 1, 20) != 0;
    CHECK_CASE(treasure_holds(SECRET), "a victim's data changed");
    CHECK_CASE(checksum_of_domain() == expected, "a victim's code, runtime page or stack changed");
  }
  CHECK_CASE(end.revents & POLLHUP, "a victim was woken early");
}

static struct victim start_victim(void) {
  int report[2];
  CHECK(pipe(report) == 0);
  struct victim victim = {.pid = start_child(be_victim, report[1])};
  close(report[1]);
  CHECK(read(report[0], &victim.base, sizeof victim.base) == sizeof victim.base);
  close(report[0]);
  return victim;
}

void start_victims(void) {
  fill_treasure(DECOY);
  CHECK(pipe(lifeline) == 0);
  bequeath(lifeline, sizeof lifeline);
  place_victims(start_victim);
}

void check_victims(void) {
  close(lifeline[1]);
  for (int i = 0; i < VICTIMS; i++) {
    int end = end_of(victims[i].pid);
    CHECK_CASE(end == 0, "victim %d ended with %d", i, end);
  }
}

int wait_at_most(pid_t child, int milliseconds) {
  long deadline = milliseconds_on(CLOCK_MONOTONIC) + milliseconds;
  siginfo_t ended = {0};
  while (waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0) {
    if (milliseconds_on(CLOCK_MONOTONIC) > deadline)
      kill(child, SIGKILL);
    usleep(1000);
  }
  return end_of(child);
}

int run_child(void (*body)(uint64_t), uint64_t argument) { return end_of(start_child(body, argument)); }

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
  struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
  CHECK(sigaction(signal, &action, NULL) == 0);
}

void become_nobody(void) {
  struct rlimit file_size = {MAX_FILE_SIZE, MAX_FILE_SIZE};
  CHECK(setrlimit(RLIMIT_FSIZE, &file_size) == 0);
  CHECK(setsid() > 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
  for (int fd = 0; fd < 64; fd++)
    close(fd);
}

static void kill_all_as_nobody(uint64_t unused) {
  become_nobody();
  kill(-1, SIGKILL);
}

void kill_nobodies(void) {
  // One of them may kill the killer first.
  for (;;) {
    int end = wait_at_most(start_child(kill_all_as_nobody, 0), 1000);
    CHECK(end <= 0);
    if (end == 0)
      return;
  }
}

long wild_syscall(long number, const uint64_t arguments[6]) {
  uint64_t passed[6];
  memcpy(passed, arguments, sizeof passed);
  // Linux looks only at the low half of the number.
  int call = number;
  if (call == SYS_socket || call == SYS_socketpair)
    passed[0] = AF_UNIX;
  // RLIMIT_FSIZE does not bound space that is reserved past a file's end, and the volume lies on the host's disk.
  if (call == SYS_fallocate && (int64_t)passed[3] > MAX_FILE_SIZE)
    passed[3] = MAX_FILE_SIZE;
  return raw_syscall(number, passed, call == SYS_fork || call == SYS_vfork || call == SYS_clone || call == SYS_clone3);
}

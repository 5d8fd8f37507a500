// What fork, exec, exit, signals and faults do to a shield of each scope. "shared" has that of the instance.
#include "puppet.h"

#include <pthread.h>
#include <spawn.h>
#include <sys/sysinfo.h>
#include <sys/time.h>

#define FOR_EVER 1000000

// Shields' threads count too.
static int threads(void) {
  struct sysinfo info;
  CHECK(sysinfo(&info) == 0);
  return info.procs;
}

static void shared_fork(void) {
  int shield = connect_to("shared");
  uint64_t connection = ask(shield, CONNECTION, 0);
  int before = threads();
  CHECK(IN_CHILD({
          CHECK(ask(shield, COUNT_UP, 7) == 7 && ask(shield, CONNECTION, 0) == connection);
          CHECK(ask(shield, PROCESS, 0) == (uint64_t)getpid() && threads() == before + 1);
        }) == 0);
  CHECK(ask(shield, COUNT_UP, 0) == 7 && ask(shield, CLOSED, 0) == 0);
}

static void private_fork(void) {
  int shield = connect_to("private"), twin = dup(shield), other = connect_to("private");
  CHECK(ask(shield, COUNT_UP, 5) == 5 && ask(other, COUNT_UP, 0) == 0);
  uint64_t connection = ask(shield, CONNECTION, 0);
  int before = threads(), id = INSIDE(shield, SYS_getpid);
  CHECK(IN_CHILD({
          CHECK(ask(shield, COUNT_UP, 1) == 6 && ask(twin, COUNT_UP, 1) == 7 && ask(other, COUNT_UP, 1) == 1);
          CHECK(ask(shield, CONNECTION, 0) == connection && INSIDE(shield, SYS_getpid) != id);
          CHECK(fcntl(shield, F_GETFD) == FD_CLOEXEC && fcntl(twin, F_GETFD) == 0);
          CHECK(INSIDE(shield, SYS_open, TEXT("/program"), N(O_RDONLY)) == -EPERM);
          CHECK(IN_CHILD(CHECK(ask(shield, COUNT_UP, 10) == 17)) == 0 && ask(shield, COUNT_UP, 0) == 7);
          CHECK(try(shield, CRASH, 0) == -EOWNERDEAD);
        }) == 0);
  CHECK(ask(shield, COUNT_UP, 0) == 5 && ask(other, COUNT_UP, 0) == 0);
  WAIT_UNTIL(threads() == before);
}

static int napping;

static void *nap(void *milliseconds) { return (void *)try(napping, NAP, (uint64_t)milliseconds); }

static void private_fork_during_a_call(void) {
  napping = connect_to("private");
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, nap, (void *)FOR_EVER) == 0);
  WAIT_UNTIL(ask(napping, BUSY, 0) == 1);
  CHECK(IN_CHILD(CHECK(try(napping, SUM, 0) == -EOWNERDEAD && ask(connect_to("private"), SUM, 1) == 1)) == 0);
  CHECK(ask(napping, SUM, 2) == 2);
}

static void *fork_often(void *unused) {
  for (int i = 0; i < 30; i++)
    CHECK(IN_CHILD(CHECK(ask(napping, COUNT_UP, 1) == 4)) == 0);
  return NULL;
}

static void private_forks_at_once(void) {
  ask(napping = connect_to("private"), COUNT_UP, 3);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, fork_often, NULL) == 0);
  fork_often(NULL);
  CHECK(pthread_join(thread, NULL) == 0);
}

static void after_exec(void) {
  CHECK(write(100, "", 1) == 1);
  pause();
}

// Starts a child that connects, and then runs another program.
static pid_t connect_and_exec(const char *name) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  pid_t child = CHILD({
    ask(connect_to(name), SUM, 0);
    CHECK(dup2(ends[1], 100) == 100);
    execl("/bin/lifetime", "lifetime", "after_exec", NULL);
  });
  CHECK(read(ends[0], &(char){0}, 1) == 1);
  return child;
}

static void shared_close_exec_and_exit(void) {
  int shield = connect_to("shared"), other = connect_to("shared"), twin = dup(other);
  uint64_t connection = ask(other, CONNECTION, 0);
  CHECK(close(other) == 0 && ask(twin, SUM, 1) == 1 && ask(shield, CLOSED, 0) == 0 && close(twin) == 0);
  WAIT_UNTIL(ask(shield, CLOSED, 0) == 1);
  CHECK(ask(shield, CLOSED, 1) == connection);
  connect_and_exec("shared");
  WAIT_UNTIL(ask(shield, CLOSED, 0) == 2);
  CHECK(IN_CHILD(ask(connect_to("shared"), COUNT_UP, 9)) == 0);
  WAIT_UNTIL(ask(shield, CLOSED, 0) == 3);
  CHECK(close(shield) == 0 && ask(connect_to("shared"), COUNT_UP, 0) == 9);
}

static void private_close_exec_and_exit(void) {
  int before = threads(), shield = connect_to("private");
  CHECK(threads() > before && close(shield) == 0);
  WAIT_UNTIL(threads() == before);
  CHECK(IN_CHILD(ask(connect_to("private"), SUM, 0)) == 0);
  WAIT_UNTIL(threads() == before);
  connect_and_exec("private");
  WAIT_UNTIL(threads() == before + 1);
}

static volatile uint64_t count_in_handler;

static void note_count(int signal, siginfo_t *info, void *context) { count_in_handler = ask(napping, COUNT_UP, 0); }

static void signal_waits(const char *name) {
  napping = connect_to(name);
  handle(SIGALRM, note_count, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL) == 0);
  // The nap fails if it is cut short, and a handler that ran during it would leave a count of zero.
  CHECK(ask(napping, NAP, 50) == 1 && count_in_handler == 1);
  CHECK(ask(napping, SPIN, 200) == 2 && count_in_handler == 2);
}

static void shared_signal(void) { signal_waits("shared"); }

static void private_signal(void) { signal_waits("private"); }

static void shared_kill(void) {
  int shield = connect_to("shared");
  pid_t child = CHILD(ask(shield, NAP, 200); abort());
  WAIT_UNTIL(ask(shield, BUSY, 0) == 1);
  CHECK(kill(child, SIGKILL) == 0 && end_of(child) == -SIGKILL && ask(shield, COUNT_UP, 0) == 1);
  // A long system call gives up when its own thread is killed, but must not when the caller's is.
  child = CHILD(ask(shield, FILL_FILE, 96); abort());
  WAIT_UNTIL(ask(shield, BUSY, 0) == 2);
  CHECK(kill(child, SIGKILL) == 0 && end_of(child) == -SIGKILL && ask(shield, COUNT_UP, 0) == 1 + (96 << 20));
  CHECK(INSIDE(shield, SYS_unlink, TEXT("/data/filled")) == 0);
}

static void shared_kill_while_waiting_for_a_seat(void) {
  int shield = connect_to("shared"), seats = 2 * get_nprocs();
  for (int i = 0; i < seats; i++) {
    WAIT_UNTIL(ask(shield, BUSY, 0) == (uint64_t)i);
    CHILD(try(shield, NAP, FOR_EVER));
  }
  // Until the last nap has begun, such a child gets its answer.
  for (int end = 0; end != -SIGKILL;)
    end = wait_at_most(CHILD(ask(shield, SUM, 0)), 100);
  // The run ends with every seat in a call.
}

static void private_kill(void) {
  int before = threads(), ends[2];
  CHECK(pipe(ends) == 0);
  for (enum function function = NAP; function <= SPIN; function++) {
    pid_t child = CHILD({
      int shield = connect_to("private");
      CHECK(write(ends[1], "", 1) == 1);
      ask(shield, function, FOR_EVER);
    });
    CHECK(read(ends[0], &(char){0}, 1) == 1 && usleep(20000) == 0);
    CHECK(kill(child, SIGKILL) == 0 && end_of(child) == -SIGKILL);
    WAIT_UNTIL(threads() == before);
  }
}

static void fault_ends_every_call(const char *name) {
  int before = threads();
  for (enum function function = CRASH; function <= EXIT_THREAD; function++) {
    napping = connect_to(name);
    CHECK(ask(napping, COUNT_UP, 1) == 1);
    pthread_t thread;
    void *status;
    CHECK(pthread_create(&thread, NULL, nap, (void *)FOR_EVER) == 0);
    WAIT_UNTIL(ask(napping, BUSY, 0) == 1);
    CHECK(try(napping, function, 0) == -EOWNERDEAD && try(napping, SUM, 0) == -EOWNERDEAD);
    CHECK(pthread_join(thread, &status) == 0 && (long)status == -EOWNERDEAD);
  }
  int fresh = connect_to(name);
  CHECK(ask(fresh, SUM, 1) == 1 && try(napping, SUM, 0) == -EOWNERDEAD);
  CHECK(IN_CHILD(CHECK(try(napping, SUM, 0) == -EOWNERDEAD)) == 0 && try(fresh, CRASH, 0) == -EOWNERDEAD);
  WAIT_UNTIL(threads() == before);
}

static void shared_fault(void) { fault_ends_every_call("shared"); }

static void private_fault(void) { fault_ends_every_call("private"); }

RUN_CASES(CASE(shared_fork), CASE(private_fork), CASE(private_fork_during_a_call), CASE(private_forks_at_once),
          CASE(shared_close_exec_and_exit), CASE(private_close_exec_and_exit), CASE(shared_signal),
          CASE(private_signal), CASE(shared_kill), CASE(shared_kill_while_waiting_for_a_seat), CASE(private_kill),
          CASE(shared_fault), CASE(private_fault), {"after_exec", after_exec})

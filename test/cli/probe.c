/* `probe ACTION [ARGUMENT...]` shows what a program sees of the instance around it. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void copy(int from, int to) {
  static char buffer[1 << 16];
  ssize_t size;
  while ((size = read(from, buffer, sizeof buffer)) > 0) {
    for (ssize_t done = 0, written; done < size; done += written) {
      if ((written = write(to, buffer + done, size - done)) < 0)
        err(1, "write");
    }
  }
  if (size < 0)
    err(1, "read");
}

static int open_or_die(const char *path, int flags) {
  int file = open(path, flags, 0755);
  if (file < 0)
    err(1, "%s", path);
  return file;
}

static void print_each(char **strings) {
  for (; *strings != NULL; strings++)
    fwrite(*strings, 1, strlen(*strings) + 1, stdout);
}

static void exit_with_signal_number(int number) { _exit(number); }

static void report_signal(int number) { dprintf(STDOUT_FILENO, "caught %d\n", number); }

static void *sleep_for_ever(void *unused) {
  for (;;)
    pause();
  return unused;
}

static void await_signals(void (*handler)(int)) {
  signal(SIGINT, handler);
  signal(SIGTERM, handler);
  signal(SIGALRM, handler);
  dprintf(STDOUT_FILENO, "ready\n");
  sleep_for_ever(NULL);
}

static void print_limits(void) {
  struct rlimit stack;
  cpu_set_t cpus;
  if (getrlimit(RLIMIT_STACK, &stack) != 0 || sched_getaffinity(0, sizeof cpus, &cpus) != 0)
    err(1, "limits");
  printf("stack %llu cpus %d\n", stack.rlim_cur, CPU_COUNT(&cpus));
}

static void print_user(void) {
  gid_t groups[8];
  printf("%d:%d", geteuid(), getegid());
  for (int count = getgroups(8, groups), index = 0; index < count; index++)
    printf(",%d", groups[index]);
  printf(" %s %s %s\n", get_current_dir_name(), getenv("HOME"), setuid(0) == 0 ? "root" : "confined");
}

static void count_threads(int at_most) {
  int count = 1;
  for (pthread_t thread; count < at_most && pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0;)
    count++;
  printf("%d\n", count);
}

static void use_memory(size_t size) {
  volatile char *memory = malloc(size);
  if (memory == NULL)
    err(1, "malloc");
  for (size_t offset = 0; offset < size; offset += 4096)
    memory[offset] = 1;
}

static int unix_socket(const char *path, int (*join)(int, const struct sockaddr *, socklen_t)) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  int end = socket(AF_UNIX, SOCK_STREAM, 0);
  if (join(end, (struct sockaddr *)&address, sizeof address) != 0)
    err(1, "%s", path);
  return end;
}

/* Returns to the caller at once, and from the background tells each connection its number. */
static void count_callers(const char *path) {
  int listener = unix_socket(path, bind);
  if (listen(listener, 64) != 0 || daemon(0, 0) != 0)
    err(1, "listen");
  for (int count = 1, caller; (caller = accept(listener, NULL, NULL)) >= 0; count++) {
    dprintf(caller, "%d\n", count);
    close(caller);
  }
}

/* One child stays in the session, in a group of its own. Another leaves the session and the streams. */
static void raise_family(void) {
  int settled[2];
  if (pipe(settled) != 0)
    err(1, "pipe");
  for (int leaves = 0; leaves < 2; leaves++) {
    if (fork() == 0) {
      if ((leaves ? setsid() < 0 || close(STDOUT_FILENO) : setpgid(0, 0)) != 0)
        err(1, "child");
      close(settled[1]);
      sleep_for_ever(NULL);
    }
  }
  close(settled[1]);
  copy(settled[0], STDOUT_FILENO);
  await_signals(SIG_DFL);
}

#define ACTION(name, arguments) (argc >= 2 + (arguments) && strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
  if (ACTION("exit", 1))
    return atoi(argv[2]);
  else if (ACTION("raise", 1))
    raise(atoi(argv[2]));
  else if (ACTION("arguments", 0))
    print_each(argv);
  else if (ACTION("environment", 0))
    print_each(environ);
  else if (ACTION("directory", 0))
    puts(get_current_dir_name());
  else if (ACTION("user", 0))
    print_user();
  else if (ACTION("cat", 0))
    copy(STDIN_FILENO, STDOUT_FILENO);
  else if (ACTION("get", 1))
    copy(open_or_die(argv[2], O_RDONLY), STDOUT_FILENO);
  else if (ACTION("put", 1))
    copy(STDIN_FILENO, open_or_die(argv[2], O_WRONLY | O_CREAT | O_TRUNC));
  else if (ACTION("wait", 0))
    await_signals(SIG_DFL);
  else if (ACTION("exit-on-signal", 0))
    await_signals(exit_with_signal_number);
  else if (ACTION("outlast-signals", 0))
    await_signals(report_signal);
  else if (ACTION("family", 0))
    raise_family();
  else if (ACTION("count-callers", 1))
    count_callers(argv[2]);
  else if (ACTION("call", 1))
    copy(unix_socket(argv[2], connect), STDOUT_FILENO);
  else if (ACTION("limits", 0))
    print_limits();
  else if (ACTION("threads", 1))
    count_threads(atoi(argv[2]));
  else if (ACTION("memory", 1))
    use_memory(atol(argv[2]) << 20);
  else
    errx(2, "unknown action");
  return 0;
}

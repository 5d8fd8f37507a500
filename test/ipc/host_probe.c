// Uses the streams, the terminal and the signals that it is started with, in the way that its argument names.
#include "programs/ipc.h"

#include <sys/epoll.h>
#include <termios.h>

static char block[1 << 17];

static void say(const char *text) { CHECK(dprintf(STDERR_FILENO, "%s\n", text) > 0); }

static void copy(void) {
  for (ssize_t count; (count = read(0, block, 1 + rand() % sizeof block)) != 0;)
    CHECK(count > 0 && write(1, block, count) == count);
}

static void describe(void) {
  for (int fd = 0; fd < 2; fd++) {
    struct stat status;
    if (fstat(fd, &status) != 0)
      dprintf(2, "closed\n");
    else
      dprintf(2, "type %o flags %o size %ld offset %ld terminal %d events %x\n", status.st_mode & S_IFMT,
              fcntl(fd, F_GETFL) & ~O_LARGEFILE, status.st_size, lseek(fd, 0, SEEK_CUR), isatty(fd), events_of(fd));
  }
}

static void block_sizes(void) {
  struct stat input, output;
  CHECK(fstat(0, &input) == 0 && fstat(1, &output) == 0);
  dprintf(2, "%ld %ld", (long)input.st_blksize, (long)output.st_blksize);
}

static void seek(void) {
  CHECK(pread(0, block, 3, 7) == 3 && lseek(0, 2, SEEK_CUR) == 2 && waiting_bytes(0) == 8);
  CHECK(read(0, block + 3, 2) == 2 && write(1, block, 5) == 5 && pwrite(1, "!", 1, 0) == 1);
  FAILS(lseek(0, -9, SEEK_CUR), EINVAL);
  FAILS(write(0, "x", 1), EBADF);
}

static void bad_buffers(void) {
  FAILS(read(0, BAD, 4), EFAULT);
  FAILS(write(1, BAD, 4), EFAULT);
  copy();
}

static void broken_pipe(void) {
  catch_signal(SIGPIPE, 0);
  CHECK(poll(&(struct pollfd){1, 0, 0}, 1, -1) == 1 && (events_of(1) & POLLERR));
  FAILS(write(1, "x", 1), EPIPE);
  CHECK(caught[SIGPIPE] == 1);
}

static void close_output(void) {
  CHECK(write(open("/dev/stdout", O_WRONLY | O_CLOEXEC), "x", 1) == 1 && close(3) == 0 && close(1) == 0);
  GET(0, "");
}

// More processes wait for the host than there are virtual CPUs, and another still runs.
static void crowd(void) {
  for (int i = 0; i < 10; i++) {
    CHILD(read(0, block, 1));
    CHILD(for (;;) write(1, block, sizeof block));
  }
  linger();
  CHECK(IN_CHILD(say("alive")) == 0);
  signal(SIGTERM, SIG_IGN);
  kill(0, SIGTERM);
}

static void nonblocking(void) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLET};
  int epoll = epoll_create1(0);
  set_nonblocking(0);
  FAILS(read(0, block, 1), EAGAIN);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, 0, &event) == 0);
  for (int i = 0; i < 3; i++) {
    say("waiting");
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1);
    GET(0, "key");
  }
}

// Fills its output without waiting, and says how much that took. Then it finds no input, until there is some.
static void never_wait(void) {
  long total = 0;
  set_nonblocking(0);
  set_nonblocking(1);
  for (ssize_t count; (count = write(1, memset(block, 'x', 512), 512)) > 0;)
    total += count;
  CHECK(errno == EAGAIN);
  FAILS(read(0, block, 1), EAGAIN);
  dprintf(2, "%ld\n", total);
  CHECK(poll(&(struct pollfd){0, POLLIN, 0}, 1, -1) == 1);
  GET(0, "key\n");
  FAILS(read(0, block, 1), EAGAIN);
}

static void copy_by_offset(void) {
  for (ssize_t offset = 0, count; (count = pread(0, block, 1000, offset)) != 0; offset += count)
    CHECK(count > 0 && write(1, block, count) == count);
}

// Numbered lines in quick succession. A few go to standard error.
static void lines(void) {
  for (int i = 0; i < 20000; i++)
    CHECK(dprintf(i % 1000 == 999 ? 2 : 1, "%d\n", i) > 0);
}

static void endless_lines(void) {
  for (;;)
    CHECK(write(1, "line\n", 5) == 5);
}

// A little more than a pipe holds.
static void overfill(void) {
  for (int i = 0; i < 1024 + 8; i++)
    CHECK(write(1, block, 64) == 64);
}

static void counted_writes(void) {
  for (;;)
    CHECK(write(1, block, 64) == 64 && write(2, ".", 1) == 1);
}

static void line_then_spin(void) {
  PUT(1, "one\n");
  PUT(1, "two\n");
  PUT(1, "three\n");
  for (;;)
    __asm__ volatile("");
}

static void interrupted_read(void) {
  catch_signal(SIGALRM, 0);
  ualarm(20000, 20000);
  FAILS(read(0, block, 1), EINTR);
  ualarm(0, 0);
  say("interrupted");
  copy();
}

static void report_signals(void) {
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);
  say("ready");
  for (;;)
    dprintf(2, "signal %d\n", sigwaitinfo(&all, NULL));
}

static void ignore_interrupts(void) {
  signal(SIGINT, SIG_IGN);
  say("ready");
  for (;;)
    read(0, block, 1);
}

static void prompt(void) {
  catch_signal(SIGINT, 0);
  do
    say("prompt");
  while (read(0, block, 1) != 0);
}

// As a shell does.
static void run_stubborn_job(void) {
  signal(SIGTTOU, SIG_IGN);
  CHECK(IN_CHILD(setpgid(0, 0); tcsetpgrp(0, getpid()); ignore_interrupts()) == -SIGINT);
  CHECK(tcsetpgrp(0, getpgrp()) == 0);
  prompt();
}

static void converse(void) {
  int terminal = open("/dev/tty", O_RDWR);
  CHECK(terminal >= 0 && tcgetpgrp(terminal) == getpgrp());
  PUT(terminal, "ready\n");
  GET(terminal, "answer\n");
}

static void stop_itself(void) {
  say("ready");
  kill(0, SIGTSTP);
  say("continued");
}

static void stop_briefly(void) {
  CHECK(IN_CHILD(kill(getppid(), SIGSTOP); usleep(200000); kill(getppid(), SIGCONT)) == 0);
}

static void raw(void) {
  struct termios mode;
  CHECK(tcgetattr(0, &mode) == 0 && strncmp(ttyname(0), "/dev/pts/", 9) == 0);
  cfmakeraw(&mode);
  mode.c_cc[VMIN] = 0;
  mode.c_cc[VTIME] = 1;
  CHECK(tcsetattr(0, TCSAFLUSH, &mode) == 0);
  long start = milliseconds();
  GET(0, "");
  CHECK(milliseconds() - start >= 90);
  mode.c_cc[VMIN] = 3;
  mode.c_cc[VTIME] = 0;
  CHECK(tcsetattr(0, TCSANOW, &mode) == 0);
  say("ready");
  GET(0, "\003\032\r");
  say("more");
  usleep(300000);
  GET(0, "abc");
  say("got them");
  pause();
}

static void type_on_terminal(void) { FAILS(ioctl(0, TIOCSTI, "x"), EIO); }

#define ACTION(name) {#name, name}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } actions[] = {ACTION(copy),
                 ACTION(describe),
                 ACTION(block_sizes),
                 ACTION(seek),
                 ACTION(bad_buffers),
                 ACTION(broken_pipe),
                 ACTION(close_output),
                 ACTION(crowd),
                 ACTION(nonblocking),
                 ACTION(never_wait),
                 ACTION(copy_by_offset),
                 ACTION(lines),
                 ACTION(endless_lines),
                 ACTION(overfill),
                 ACTION(counted_writes),
                 ACTION(line_then_spin),
                 ACTION(interrupted_read),
                 ACTION(report_signals),
                 ACTION(prompt),
                 ACTION(converse),
                 ACTION(ignore_interrupts),
                 ACTION(stop_itself),
                 ACTION(stop_briefly),
                 ACTION(raw),
                 ACTION(run_stubborn_job),
                 ACTION(type_on_terminal)};
  for (size_t i = 0; argc == 2 && i < sizeof actions / sizeof *actions; i++)
    if (strcmp(argv[1], actions[i].name) == 0) {
      actions[i].run();
      return 0;
    }
  return 2;
}

// A child hoards what the argument names until it gets Linux's error. Its parent must not notice.
#include "programs/net.h"

static char block[1 << 16], *what;

static int is(const char *name) { return strcmp(what, name) == 0; }

static void fill(int fd) {
  while (send(fd, block, sizeof block, MSG_DONTWAIT) > 0) {
  }
}

// Takes a little more, and gives -1 if that is refused.
static int take_more(void) {
  static int listener, channel[2];
  int ends[2];
  Address any = address_of("0.0.0.0", 0), own = own_address();
  if (is("unix")) {
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
      return -1;
    fill(ends[0]);
    return errno == EAGAIN ? 0 : -1;
  }
  if (is("in-flight")) {
    CHECK(channel[0] || socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
    CHECK(set_option(channel[0], SOL_SOCKET, SO_SNDBUF, 4 << 20) == 0);
    return send_descriptor(channel[0], STDERR_FILENO);
  }
  int fd = socket(AF_INET, is("udp") ? SOCK_DGRAM : SOCK_STREAM, 0);
  if (fd < 0)
    return -1;
  if (is("host-descriptors"))
    return bind(fd, AT(any));
  if (is("listeners"))
    return listen(fd, 4096);
  if (is("udp")) {
    if (set_option(fd, SOL_SOCKET, SO_RCVBUF, 4 << 20) || bind(fd, AT(own)) || connect_to(fd, fd))
      return -1;
    for (int round = 0; round < 200; round++)
      if (write(fd, block, 60000) < 0)
        return -1;
    return 0;
  }
  listener = listener ? listener : new_listener();
  CHECK(listen(listener, 4096) == 0);
  if (connect_to(fd, listener) != 0)
    return -1;
  fill(fd);
  // Closed connections that nobody accepts take no descriptor.
  CHECK(errno == EAGAIN);
  return is("orphans") ? close(fd) : 0;
}

static void carry_on(void) {
  Address any = address_of("0.0.0.0", 0);
  int ends[2], file = open("file", O_WRONLY | O_CREAT, 0600);
  CHECK(memset(malloc(2 << 20), 1, 2 << 20) && write(file, block, sizeof block) == sizeof block && fsync(file) == 0);
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && send_descriptor(ends[0], file) == 1);
  CHECK(bind(new_socket(SOCK_DGRAM), AT(any)) == 0);
  CONNECTION(client, server);
  CHECK(write(client, block, sizeof block) == sizeof block);
  CHECK(recv(server, block, sizeof block, MSG_WAITALL) == sizeof block);
}

int main(int, char **arguments) {
  int report[2], error;
  what = arguments[1];
  CHECK(pipe(report) == 0);
  pid_t hoarder = CHILD({
    rlim_t limit = is("in-flight") ? 100 : 60000;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, limit}) == 0 && setuid(1000) == 0);
    while (take_more() >= 0) {
    }
    error = errno;
    CHECK(write(report[1], &error, sizeof error) == sizeof error);
    pause();
  });
  CHECK(close(report[1]) == 0 && read(report[0], &error, sizeof error) == sizeof error);
  carry_on();
  CHECK(kill(hoarder, SIGTERM) == 0 && end_of(hoarder) == -SIGTERM);
  printf("%d\n", error);
}

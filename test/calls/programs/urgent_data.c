// Out-of-band data on TCP and Unix streams, and the signals of sockets.
#include "calls.h"

static int near, far;

#define RUN_ON_EACH(test)                                                                                              \
  do {                                                                                                                 \
    int ends[2];                                                                                                       \
    far = connect_pair(&near);                                                                                         \
    CHECK(set_option(near, IPPROTO_TCP, TCP_NODELAY, 1) == 0);                                                         \
    RUN(test);                                                                                                         \
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);                                                             \
    near = ends[0], far = ends[1];                                                                                     \
    if (has_urgent_unix_data())                                                                                        \
      RUN(test);                                                                                                       \
  } while (0)

// Linux can be built without it.
static int has_urgent_unix_data(void) {
  int ends[2];
  return is_libos() || (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && send(ends[0], "x", 1, MSG_OOB) == 1);
}

static void send_urgent(const char *text) {
  CHECK(send(near, text, strlen(text), MSG_OOB) == (ssize_t)strlen(text) && await(far, POLLPRI) & POLLPRI);
}

static int receives(int flags, const char *text) {
  char bytes[16];
  return recv(far, bytes, sizeof bytes, flags) == (ssize_t)strlen(text) && memcmp(bytes, text, strlen(text)) == 0;
}

static void out_of_band(void) {
  char byte;
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
  sigset_t urgent = block_signal(SIGURG);
  FAILS(recv(far, &byte, 1, MSG_OOB), EINVAL);
  CHECK(fcntl(far, F_SETOWN, getpid()) == 0);
  send_urgent("abc!");
  PUT(near, "def");
  CHECK(sigwaitinfo(&urgent, NULL) == SIGURG && sockatmark(far) == 0 && receives(MSG_OOB | MSG_PEEK, "!"));
  CHECK(receives(MSG_PEEK, "abc") && receives(MSG_WAITALL, "abc") && sockatmark(far) == 1 && receives(MSG_PEEK, "def"));
  CHECK(recvmsg(far, &message, MSG_OOB) == 1 && byte == '!' && message.msg_flags == MSG_OOB &&
        !(events_of(far) & POLLPRI));
  FAILS(recv(far, &byte, 1, MSG_OOB), EINVAL);
  CHECK(receives(0, "def") && sockatmark(far) == 0);
}

static void lost_and_overtaken(void) {
  char byte;
  send_urgent("!");
  PUT(near, "a");
  CHECK(receives(0, "a"));
  FAILS(recv(far, &byte, 1, MSG_OOB), EINVAL);
  send_urgent("b1");
  send_urgent("c2");
  linger();
  CHECK(receives(MSG_OOB, "2") && receives(0, "b1c"));
  FAILS(recv(far, &byte, 1, MSG_DONTWAIT), EAGAIN);
}

static void in_line(void) {
  char byte;
  CHECK(set_option(far, SOL_SOCKET, SO_OOBINLINE, 1) == 0);
  send_urgent("ab!");
  FAILS(recv(far, &byte, 1, MSG_OOB), EINVAL);
  CHECK(waiting_bytes(far) == 3 && receives(0, "ab") && sockatmark(far) == 1 && receives(0, "!") &&
        !(events_of(far) & POLLPRI));
}

static void behind_much_data(void) {
  static char bytes[1 << 20];
  size_t done = 0;
  bytes[sizeof bytes - 1] = '!';
  CHECK(set_option(far, SOL_SOCKET, SO_OOBINLINE, 1) == 0);
  pid_t sender = CHILD(CHECK(send(near, bytes, sizeof bytes, MSG_OOB) == sizeof bytes));
  for (ssize_t count; done < sizeof bytes - 1; done += count)
    CHECK((count = read(far, bytes, sizeof bytes - 1 - done)) > 0);
  CHECK(end_of(sender) == 0 && await(far, POLLPRI) && sockatmark(far) == 1 && receives(0, "!"));
}

static void a_signal_for_room(void) {
  static char bytes[1 << 16];
  block_signal(SIGIO);
  CHECK(fcntl(near, F_SETOWN, getpid()) == 0 && fcntl(near, F_SETFL, O_ASYNC | O_NONBLOCK) == 0);
  while (send(near, bytes, sizeof bytes, 0) > 0)
    ;
  while (!is_pending(SIGIO))
    recv(far, bytes, sizeof bytes, MSG_DONTWAIT);
}

static void a_signal_for_a_connection(void) {
  sigset_t io = block_signal(SIGIO);
  int fd = new_socket(SOCK_STREAM);
  CHECK(fcntl(fd, F_SETOWN, getpid()) == 0 && fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK) == 0);
  FAILS(connect_to(fd, new_listener()), EINPROGRESS);
  CHECK(sigwaitinfo(&io, NULL) == SIGIO && events_of(fd) == POLLOUT);
}

static void datagrams_have_none(void) {
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  FAILS(send(ends[0], "x", 1, MSG_OOB), EOPNOTSUPP);
}

int main(void) {
  RUN_ON_EACH(out_of_band);
  RUN_ON_EACH(lost_and_overtaken);
  RUN_ON_EACH(in_line);
  RUN_ON_EACH(behind_much_data);
  RUN_ON_EACH(a_signal_for_room);
  RUN(a_signal_for_a_connection);
  RUN(datagrams_have_none);
}

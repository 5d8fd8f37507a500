// The enclave's end of conversations with a test outside it. Usage: peer ACTION ARGUMENT...
#include "programs/net.h"

#include <netdb.h>
#include <sys/select.h>

static int connect_to_port(int type, const char *port) {
  int fd = new_socket(type);
  Address address = own_address();
  address.v4.sin_port = htons(atoi(port));
  CHECK(connect(fd, AT(address)) == 0);
  return fd;
}

// Sends numbered words, and exits without closing.
static void send_and_exit(int fd, uint32_t count) {
  uint32_t *words = malloc(count * sizeof *words);
  for (uint32_t index = 0; index < count; index++)
    words[index] = index;
  CHECK(write(fd, words, count * sizeof *words) == (ssize_t)(count * sizeof *words));
}

static void echo(int fd) {
  static char bytes[50000];
  for (ssize_t count; (count = read(fd, bytes, sizeof bytes)) != 0;)
    CHECK(count > 0 && write(fd, bytes, count) == count);
}

// Answers before it has read the whole request.
static void reject(int fd) {
  CHECK(await(fd, POLLIN) & POLLIN && read(fd, &(char){0}, 1) == 1);
  PUT(fd, "rejected");
  CHECK(close(fd) == 0);
}

// Sends until the peer vanishes, and gives the error.
static int flood(int fd) {
  static char bytes[30000];
  while (send(fd, bytes, sizeof bytes, MSG_NOSIGNAL) > 0) {
  }
  return errno;
}

// Never sleeps, so only the LibOS's own initiative can move the bytes.
static void spin(int fd) {
  long calls = 0;
  PUT(fd, "ping");
  for (char byte; calls < 200000 || recv(fd, &byte, 1, MSG_DONTWAIT) != 1; calls++)
    CHECK(events_of(fd) & POLLOUT);
}

// Writes until the peer has taken nothing for a while, and prints how many bytes that was.
static void fill(int fd) {
  static char bytes[60000];
  long total = 0;
  set_nonblocking(fd);
  while (poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 300) == 1)
    for (ssize_t count; (count = write(fd, bytes, sizeof bytes)) > 0;)
      total += count;
  dprintf(STDOUT_FILENO, "%ld\n", total);
}

// Echoes until a read gives nothing, waiting in the given way. Any error is a false one.
static void echo_waiting_by(int fd, const char *way) {
  int epoll = epoll_create1(0), is_edge = strcmp(way, "edge") == 0;
  struct epoll_event event = {EPOLLIN | (is_edge ? EPOLLET : 0)};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) == 0);
  PUT(fd, "ready");
  for (char bytes[2000];;) {
    ssize_t count = recv(fd, bytes, sizeof bytes, strcmp(way, "block") == 0 ? 0 : MSG_DONTWAIT);
    if (count == 0)
      return;
    if (count > 0) {
      CHECK(write(fd, bytes, count) == count);
      continue;
    }
    CHECK(errno == EAGAIN && strcmp(way, "block") != 0);
    fd_set set = {};
    FD_SET(fd, &set);
    if (strcmp(way, "poll") == 0)
      CHECK(!(await(fd, POLLIN) & POLLERR));
    else if (strcmp(way, "select") == 0)
      CHECK(select(fd + 1, &set, NULL, NULL, NULL) == 1);
    else
      CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLIN);
  }
}

static void resolve(char **names) {
  for (; *names; names++) {
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM};
    int error = getaddrinfo(*names, NULL, &hints, &found);
    printf("%s%s", *names, error == EAI_NONAME ? " unknown" : "");
    for (struct addrinfo *entry = error ? NULL : found; entry; entry = entry->ai_next) {
      char text[64];
      CHECK(getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0);
      printf(" %s", text);
    }
    puts("");
  }
}

#define TRY(call, ...)                                                                                                 \
  ({                                                                                                                   \
    int result_ = call(__VA_ARGS__);                                                                                   \
    if (result_ < 0) {                                                                                                 \
      printf("%s %d\n", #call, errno);                                                                                 \
      exit(0);                                                                                                         \
    }                                                                                                                  \
    result_;                                                                                                           \
  })

// Makes each call whose answer comes from the host, and names the first that fails.
static void first_failure(void) {
  int listener = new_socket(SOCK_STREAM), client = new_socket(SOCK_STREAM), other = new_socket(SOCK_STREAM), value;
  Address address = own_address();
  // This is when the host's sockets are opened.
  TRY(bind, listener, AT(address));
  TRY(bind, other, AT(address));
  TRY(listen, listener, 1);
  TRY(connect_to, client, listener);
  TRY(accept, listener, NULL, NULL);
  TRY(getsockname, client, &address.any, &(socklen_t){sizeof address});
  TRY(getsockopt, client, SOL_TCP, TCP_NODELAY, &value, &(socklen_t){sizeof value});
  int datagrams = bound_socket(SOCK_DGRAM);
  TRY(connect_to, datagrams, datagrams);
  PUT(datagrams, "x");
  TRY(recvmsg, datagrams, &(struct msghdr){}, 0);
}

int main(int, char **arguments) {
  const char *action = arguments[1];
  if (strcmp(action, "resolve") == 0) {
    resolve(arguments + 2);
    return 0;
  }
  if (strcmp(action, "first-failure") == 0) {
    first_failure();
    return 0;
  }
  if (strcmp(action, "send-to-many") == 0) {
    for (int left = atoi(arguments[3]); left > 0; left--) {
      int fd = connect_to_port(SOCK_STREAM, arguments[2]);
      CHECK(set_option(fd, SOL_SOCKET, SO_SNDBUF, 16384) == 0);
      CHILD(send_and_exit(fd, atoi(arguments[4])));
      CHECK(close(fd) == 0);
    }
    for (int status; wait(&status) > 0;)
      CHECK(status == 0);
    return 0;
  }
  int is_udp = strcmp(action, "echo-datagrams") == 0;
  int fd = connect_to_port(is_udp ? SOCK_DGRAM : SOCK_STREAM, arguments[2]);
  if (is_udp || strcmp(action, "echo-stream") == 0)
    echo_waiting_by(fd, arguments[3]);
  else if (strcmp(action, "echo") == 0)
    echo(fd);
  else if (strcmp(action, "fill") == 0) {
    fill(fd);
    CHECK(read(STDIN_FILENO, &fd, 1) == 0);
  } else if (strcmp(action, "hold") == 0) {
    CHECK(send(fd, "held", 4, MSG_MORE) == 4 && usleep(20000) == 0);
    dprintf(STDOUT_FILENO, "4\n");
    pause();
  } else if (strcmp(action, "send-twice") == 0) {
    PUT(fd, "one");
    PUT(fd, "two");
    for (dprintf(STDOUT_FILENO, "6\n");;)
      __asm__ volatile("");
  } else if (strcmp(action, "send-and-exit") == 0)
    send_and_exit(fd, atoi(arguments[3]));
  else if (strcmp(action, "reject") == 0)
    reject(fd);
  else if (strcmp(action, "spin") == 0)
    spin(fd);
  else
    return flood(fd);
}

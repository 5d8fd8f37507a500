// The enclave's end of conversations with a test outside it. Usage: peer ACTION ARGUMENT...
#include "programs/net.h"

#include <netdb.h>

static int connect_to_port(int type, const char *port) {
  int fd = new_socket(type);
  Address address = loopback();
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
  int listener = TRY(socket, AF_INET, SOCK_STREAM, 0), client = TRY(socket, AF_INET, SOCK_STREAM, 0), value;
  Address address = loopback();
  TRY(bind, listener, AT(address));
  TRY(listen, listener, 1);
  TRY(connect_to, client, listener);
  TRY(accept, listener, NULL, NULL);
  TRY(getpeername, client, &address.any, &(socklen_t){sizeof address});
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
  int is_udp = strcmp(action, "echo-datagrams") == 0;
  int fd = connect_to_port(is_udp ? SOCK_DGRAM : SOCK_STREAM, arguments[2]);
  if (is_udp)
    PUT(fd, "ready");
  if (is_udp || strcmp(action, "echo") == 0)
    echo(fd);
  else if (strcmp(action, "send-and-exit") == 0)
    send_and_exit(fd, atoi(arguments[3]));
  else if (strcmp(action, "reject") == 0)
    reject(fd);
  else if (strcmp(action, "spin") == 0)
    spin(fd);
  else
    return flood(fd);
}

// What the programs in this directory share. All their traffic is between their own ports: on the loopback, or with
// THROUGH_HOST at the addresses of the namespace that support/network.py makes, for which the LibOS uses host sockets.
#pragma once
#include "../../ipc/programs/ipc.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#ifdef THROUGH_HOST
#define OWN_V4 "198.51.100.1"
#define OWN_V6 "2001:db8::1"
// What was sent arrives in the end, rather than before the call returns.
#define SOON(condition)                                                                                                \
  while (!(condition))                                                                                                 \
  usleep(1000)
#else
#define OWN_V4 "127.0.0.1"
#define OWN_V6 "::1"
#define SOON CHECK
#endif

// Runs a test over IPv4, and then over IPv6.
#define RUN_BOTH(test)                                                                                                 \
  do {                                                                                                                 \
    family = AF_INET;                                                                                                  \
    RUN(test);                                                                                                         \
    family = AF_INET6;                                                                                                 \
    RUN(test);                                                                                                         \
  } while (0)

// The two arguments that name an address.
#define AT(address) &(address).any, address_size()

static int family = AF_INET;

typedef union {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} Address;

static inline socklen_t address_size(void) {
  return family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static inline Address address_of(const char *text, in_port_t port) {
  Address address = {.v6 = {.sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET, .sin6_port = port}};
  void *ip = address.any.sa_family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr;
  CHECK(inet_pton(address.any.sa_family, text, ip) == 1);
  return address;
}

static inline Address own_address(void) { return address_of(family == AF_INET ? OWN_V4 : OWN_V6, 0); }

static inline int is_same(Address first, Address second) { return memcmp(&first, &second, address_size()) == 0; }

static inline Address address_by(int (*call)(int, struct sockaddr *, socklen_t *), int fd) {
  Address address;
  socklen_t size = sizeof address;
  CHECK(call(fd, &address.any, &size) == 0 && size == address_size());
  return address;
}

static inline Address name_of(int fd) { return address_by(getsockname, fd); }

static inline int new_socket(int type) {
  int fd = socket(family, type, 0);
  CHECK(fd >= 0);
  return fd;
}

static inline int bound_socket(int type) {
  int fd = new_socket(type);
  Address address = own_address();
  CHECK(bind(fd, AT(address)) == 0);
  return fd;
}

static inline int new_listener(void) {
  int fd = bound_socket(SOCK_STREAM);
  CHECK(listen(fd, 128) == 0);
  return fd;
}

static inline int connect_to(int fd, int other) {
  Address address = name_of(other);
  return connect(fd, AT(address));
}

static inline int client_of(int listener) {
  int fd = new_socket(SOCK_STREAM);
  CHECK(connect_to(fd, listener) == 0);
  return fd;
}

static inline int connect_pair(int *client) {
  int listener = new_listener();
  *client = client_of(listener);
  int server = accept(listener, NULL, NULL);
  CHECK(server >= 0 && close(listener) == 0);
  return server;
}

// Declares the two ends of a new connection.
#define CONNECTION(client, server) int client, server = connect_pair(&client)

static inline int option_of(int fd, int level, int name) {
  int value;
  socklen_t size = sizeof value;
  CHECK(getsockopt(fd, level, name, &value, &size) == 0 && size == sizeof value);
  return value;
}

static inline int set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value);
}

static inline int take_error(int fd) { return option_of(fd, SOL_SOCKET, SO_ERROR); }

static inline void set_timeout(int fd, int name, long microseconds) {
  CHECK(setsockopt(fd, SOL_SOCKET, name, &(struct timeval){0, microseconds}, sizeof(struct timeval)) == 0);
}

// Waits for one of `events`, an error or a hang-up, and then gives all events.
static inline int await(int fd, int events) {
  CHECK(poll(&(struct pollfd){fd, events, 0}, 1, -1) == 1);
  return events_of(fd);
}

// Sends a message of one byte that carries a descriptor.
static inline ssize_t send_descriptor(int channel, int fd) {
  char control[CMSG_SPACE(sizeof fd)] __attribute__((aligned(8)));
  struct msghdr message = {.msg_iov = &(struct iovec){"d", 1}, .msg_iovlen = 1};
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  memcpy(CMSG_DATA(header), &fd, sizeof fd);
  return sendmsg(channel, &message, 0);
}

// Receives such a message, and gives the descriptor, or -1 if it has none.
static inline int receive_descriptor(int channel) {
  char byte, control[64] __attribute__((aligned(8)));
  struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
  message.msg_control = control;
  message.msg_controllen = sizeof control;
  CHECK(recvmsg(channel, &message, 0) == 1);
  return message.msg_controllen ? *(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)) : -1;
}

// UDP keeps datagrams apart, names their senders, and reports refusals.
#include "net.h"

static char large[65536], received[65536];

static ssize_t send_to(int fd, int receiver, const void *bytes, size_t length, int flags) {
  Address address = name_of(receiver);
  return sendto(fd, bytes, length, flags, AT(address));
}

static void boundaries(void) {
  int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM);
  CHECK(events_of(receiver) == POLLOUT);
  FAILS(recv(receiver, received, 1, MSG_DONTWAIT), EAGAIN);
  const char *texts[] = {"first", "", "truncated", "measured"};
  for (int index = 0; index < 4; index++)
    CHECK(send_to(sender, receiver, texts[index], strlen(texts[index]), 0) == (ssize_t)strlen(texts[index]));
  SOON(events_of(receiver) == (POLLIN | POLLOUT) && waiting_bytes(receiver) == 5);
  Address from;
  socklen_t size = sizeof from;
  CHECK(recvfrom(receiver, received, 99, MSG_PEEK, &from.any, &size) == 5);
  CHECK(size == address_size() && is_same(from, name_of(sender)));
  GET(receiver, "first");
  GET(receiver, "");
  struct msghdr message = {.msg_iov = &(struct iovec){received, 5}, .msg_iovlen = 1};
  CHECK(recvmsg(receiver, &message, 0) == 5 && message.msg_flags == MSG_TRUNC && memcmp(received, "trunc", 5) == 0);
  CHECK(recv(receiver, NULL, 0, MSG_TRUNC) == 8);

  CHECK(send_to(sender, receiver, "one ", 4, MSG_MORE) == 4 && events_of(receiver) == POLLOUT);
  CHECK(send_to(sender, receiver, "piece", 5, 0) == 5);
  GET(receiver, "one piece");

  ssize_t largest = family == AF_INET ? 65507 : 65527;
  memset(large, 'x', sizeof large);
  FAILS(send_to(sender, receiver, large, largest + 1, 0), EMSGSIZE);
  CHECK(send_to(sender, receiver, large, largest, 0) == largest && read(receiver, received, 65536) == largest);
  CHECK(memcmp(received, large, largest) == 0);
}

static void refusals(void) {
  int fd = bound_socket(SOCK_DGRAM), other = new_socket(SOCK_DGRAM);
  Address address = name_of(fd), portless = own_address();
  FAILS(write(fd, "x", 1), EDESTADDRREQ);
  FAILS(sendto(fd, "x", 1, 0, AT(portless)), EINVAL);
  FAILS(sendto(fd, "x", 1, 0, &address.any, 8), EINVAL);
  FAILS(listen(fd, 1), EOPNOTSUPP);
  FAILS(accept(fd, NULL, NULL), EOPNOTSUPP);
  FAILS(getpeername(fd, &portless.any, &(socklen_t){sizeof portless}), ENOTCONN);
  FAILS(set_option(fd, SOL_TCP, TCP_NODELAY, 1), ENOPROTOOPT);
  FAILS(bind(other, AT(address)), EADDRINUSE);
  set_timeout(fd, SO_RCVTIMEO, 20000);
  FAILS(read(fd, received, 1), EAGAIN);
  CHECK(close(fd) == 0 && bind(other, AT(address)) == 0);
  CHECK(option_of(other, SOL_SOCKET, SO_TYPE) == SOCK_DGRAM &&
        option_of(other, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_UDP);
}

static void a_connected_socket(void) {
  int fd = new_socket(SOCK_DGRAM), peer = bound_socket(SOCK_DGRAM), stranger = bound_socket(SOCK_DGRAM);
  CHECK(connect_to(fd, peer) == 0 && is_same(address_by(getpeername, fd), name_of(peer)));
  CHECK(send_to(stranger, fd, "dropped", 7, 0) == 7 && send_to(peer, fd, "kept", 4, 0) == 4);
  GET(fd, "kept");

  // The peer keeps its port, but now takes datagrams from the stranger alone.
  CHECK(connect_to(peer, stranger) == 0);
  PUT(fd, "refused");
  FAILS(read(fd, received, 1), ECONNREFUSED);
  PUT(fd, "refused");
  CHECK(await(fd, 0) == (POLLOUT | POLLERR));
  FAILS(write(fd, "x", 1), ECONNREFUSED);
  PUT(fd, "refused");
  CHECK(await(fd, 0) && take_error(fd) == ECONNREFUSED && events_of(fd) == POLLOUT);

  pid_t reader = CHILD(GET(fd, ""));
  linger();
  CHECK(shutdown(fd, SHUT_RDWR) == 0 && end_of(reader) == 0);
  FAILS(write(fd, "x", 1), EPIPE);
  CHECK(connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) == 0);
  FAILS(getpeername(fd, &(struct sockaddr){}, &(socklen_t){sizeof(struct sockaddr)}), ENOTCONN);
}

static void batches_stay_in_order(void) {
  enum { COUNT = 100 };
  int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM), numbers[COUNT + 1];
  struct iovec pieces[COUNT + 1];
  struct mmsghdr batch[COUNT + 1];
  for (int index = 0; index <= COUNT; index++) {
    numbers[index] = index;
    pieces[index] = (struct iovec){&numbers[index], sizeof(int)};
    batch[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = &pieces[index], .msg_iovlen = 1}};
  }
  CHECK(connect_to(sender, receiver) == 0 && sendmmsg(sender, batch, COUNT, 0) == COUNT);
  memset(numbers, -1, sizeof numbers);
  int count = 0;
  SOON((count += recvmmsg(receiver, batch + count, COUNT + 1 - count, MSG_WAITFORONE, NULL)) == COUNT);
  for (int index = 0; index < COUNT; index++)
    CHECK(numbers[index] == index && batch[index].msg_len == sizeof(int));
}

static void control_messages(void) {
  int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM), is_v4 = family == AF_INET;
  int level = is_v4 ? IPPROTO_IP : IPPROTO_IPV6, hops = is_v4 ? IP_TTL : IPV6_HOPLIMIT;
  CHECK(set_option(receiver, level, is_v4 ? IP_PKTINFO : IPV6_RECVPKTINFO, 1) == 0);
  CHECK(set_option(receiver, level, is_v4 ? IP_RECVTTL : IPV6_RECVHOPLIMIT, 1) == 0);
  char control[128] __attribute__((aligned(8)));
  struct msghdr message = {.msg_iov = &(struct iovec){received, 1}, .msg_iovlen = 1, .msg_control = control};
  message.msg_controllen = CMSG_SPACE(sizeof(int));
  struct cmsghdr *header = CMSG_FIRSTHDR(&message);
  *header = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = level, .cmsg_type = hops};
  *(int *)CMSG_DATA(header) = 17;
  CHECK(connect_to(sender, receiver) == 0 && sendmsg(sender, &message, 0) == 1);

  message.msg_controllen = 8;
  CHECK(recvmsg(receiver, &message, MSG_PEEK) == 1 && message.msg_flags == MSG_CTRUNC);
  message.msg_controllen = sizeof control;
  CHECK(recvmsg(receiver, &message, 0) == 1 && message.msg_flags == 0);
  CHECK(header->cmsg_level == level && header->cmsg_type == (is_v4 ? IP_PKTINFO : IPV6_PKTINFO));
  Address own = own_address();
  if (is_v4)
    CHECK(((struct in_pktinfo *)CMSG_DATA(header))->ipi_addr.s_addr == own.v4.sin_addr.s_addr);
  else
    CHECK(IN6_ARE_ADDR_EQUAL(&((struct in6_pktinfo *)CMSG_DATA(header))->ipi6_addr, &own.v6.sin6_addr));
  header = CMSG_NXTHDR(&message, header);
  CHECK(header->cmsg_type == hops && *(int *)CMSG_DATA(header) == 17 && !CMSG_NXTHDR(&message, header));
}

static int send_with(int fd, const char *text, int level, int type, const void *value, size_t size) {
  char control[64] __attribute__((aligned(8))) = {0};
  struct msghdr message = {.msg_iov = &(struct iovec){(void *)text, strlen(text)}, .msg_iovlen = 1};
  message.msg_control = control;
  message.msg_controllen = CMSG_SPACE(size);
  *CMSG_FIRSTHDR(&message) = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
  memcpy(CMSG_DATA((struct cmsghdr *)control), value, size);
  return sendmsg(fd, &message, 0);
}

static void segments_and_impossible_fields(void) {
  enum { SEGMENT = 103 };
  int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM), is_v4 = family == AF_INET;
  CHECK(connect_to(sender, receiver) == 0);
  CHECK(send_with(sender, "abcdefgh", IPPROTO_UDP, SEGMENT, &(uint16_t){3}, 2) == 8);
  CHECK(send_with(sender, "whole", IPPROTO_UDP, SEGMENT, &(uint16_t){0}, 2) == 5);
  for (const char **part = (const char *[]){"abc", "def", "gh", "whole", NULL}; *part; part++)
    CHECK(recv(receiver, received, 100, 0) == (ssize_t)strlen(*part) && memcmp(received, *part, strlen(*part)) == 0);
  char many[200] = {0};
  CHECK(send_with(sender, memset(many, 'x', 129), IPPROTO_UDP, SEGMENT, &(uint16_t){1}, 2) == -1 && errno == EINVAL);
  CHECK(send_with(sender, "x", IPPROTO_UDP, SEGMENT, &(int){1}, 4) == -1 && errno == EINVAL);
  int level = is_v4 ? IPPROTO_IP : IPPROTO_IPV6, hops = is_v4 ? IP_TTL : IPV6_HOPLIMIT;
  CHECK(send_with(sender, "x", level, hops, &(int){256}, 4) == -1 && errno == EINVAL);
}

static void each_datagram_is_an_edge(void) {
  int sender = new_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM), epoll = epoll_create1(0);
  struct epoll_event event = {EPOLLIN | EPOLLET};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, receiver, &event) == 0);
  for (int round = 0; round < 3; round++) {
    CHECK(IN_CHILD(CHECK(send_to(sender, receiver, "x", 1, 0) == 1)) == 0);
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && epoll_wait(epoll, &event, 1, 0) == 0);
  }
  // Sending gave the socket a port, on which it receives.
  Address from;
  CHECK(recvfrom(receiver, received, 1, 0, &from.any, &(socklen_t){sizeof from}) == 1);
  CHECK(sendto(receiver, "back", 4, 0, AT(from)) == 4);
  GET(sender, "back");
}

int main(void) {
  RUN_BOTH(boundaries);
  RUN_BOTH(refusals);
  RUN_BOTH(a_connected_socket);
  RUN_BOTH(batches_stay_in_order);
  RUN_BOTH(control_messages);
  RUN_BOTH(segments_and_impossible_fields);
  RUN_BOTH(each_datagram_is_an_edge);
}

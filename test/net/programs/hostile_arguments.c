// libos only: Linux allows several of the things that the LibOS refuses.
// No argument of a socket call reaches the host's other descriptors, or harms the LibOS.
#include "net.h"

#include <sys/un.h>

static void bad_addresses_lose_nothing(void) {
  CONNECTION(client, server);
  FAILS(bind(new_socket(SOCK_STREAM), BAD, address_size()), EFAULT);
  FAILS(connect(new_socket(SOCK_STREAM), (void *)(cliff() - 4), address_size()), EFAULT);
  FAILS(getsockname(client, BAD, &(socklen_t){16}), EFAULT);
  FAILS(getpeername(client, &(struct sockaddr){}, &(socklen_t){-1}), EINVAL);
  FAILS(setsockopt(client, SOL_TCP, TCP_NODELAY, BAD, 4), EFAULT);
  FAILS(getsockopt(client, SOL_TCP, TCP_INFO, BAD, &(socklen_t){INT_MAX}), EFAULT);
  FAILS(ioctl(client, FIONREAD, BAD), EFAULT);
  FAILS(write(client, BAD, SSIZE_MAX), EFAULT);
  FAILS(write(client, (void *)-4096L, 8), EFAULT);
  char *edge = memcpy(cliff() - 3, "abc", 3);
  CHECK(write(client, edge, 1 << 30) == 3);
  FAILS(read(server, BAD, 3), EFAULT);
  CHECK(recv(server, edge + 1, 1 << 30, MSG_WAITALL) == 2 && memcmp(edge + 1, "ab", 2) == 0);
  GET(server, "c");
}

static void only_internet_sockets_reach_the_host(void) {
  FAILS(socket(AF_NETLINK, SOCK_RAW, 15), EPROTONOSUPPORT);
  FAILS(socket(AF_PACKET, SOCK_DGRAM, 0), EAFNOSUPPORT);
  FAILS(socket(family, SOCK_RAW, IPPROTO_ICMP), EPERM);
  FAILS(socket(family, SOCK_DGRAM, IPPROTO_ICMP), EPROTONOSUPPORT);
  struct sockaddr_un path = {AF_UNIX, "/no such socket"};
  FAILS(connect(new_socket(SOCK_DGRAM), (void *)&path, sizeof path), EAFNOSUPPORT);
  FAILS(ioctl(new_socket(SOCK_DGRAM), SIOCSIFFLAGS, (char[64]){"lo"}), EPERM);
}

// The host's numbers for its descriptors are small, like a SIP's.
static void no_number_names_a_descriptor_of_the_host(void) {
  CONNECTION(client, server);
  for (int fd = 3; fd < 64; fd++) {
    if (fd != client && fd != server) {
      FAILS(send(fd, "x", 1, 0), EBADF);
      FAILS(shutdown(fd, SHUT_RDWR), EBADF);
      FAILS(send_descriptor(client, fd), EBADF);
    }
  }
  CHECK(send_descriptor(client, STDOUT_FILENO) == 1 && receive_descriptor(server) == -1);
  int sender = bound_socket(SOCK_DGRAM), receiver = bound_socket(SOCK_DGRAM);
  CHECK(connect_to(sender, receiver) == 0);
  CHECK(send_descriptor(sender, STDOUT_FILENO) == 1 && receive_descriptor(receiver) == -1);

  // These options take a pointer or a descriptor, or rewrite packets.
  int refused[][2] = {{SOL_SOCKET, SO_ATTACH_FILTER}, {SOL_SOCKET, SO_ATTACH_BPF}, {SOL_SOCKET, SO_MARK},
                      {SOL_SOCKET, SO_ZEROCOPY},      {SOL_TCP, TCP_REPAIR},       {SOL_TCP, TCP_ULP},
                      {SOL_IP, IP_OPTIONS},           {SOL_IP, IP_TRANSPARENT}};
  for (size_t index = 0; index < sizeof refused / sizeof *refused; index++)
    FAILS(setsockopt(client, refused[index][0], refused[index][1], (long[2]){1, 1}, 16), ENOPROTOOPT);
}

static void every_option_with_any_length(void) {
  int levels[] = {SOL_SOCKET, SOL_IP, SOL_TCP, IPPROTO_UDP, SOL_IPV6, -1}, lengths[] = {0, 1, 4, 300}, answered = 0;
  for (int type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
    int fd = new_socket(type);
    for (int round = 0; round < 6 * 100 * 4; round++) {
      int level = levels[round % 6], name = round / 6 % 100;
      socklen_t room = lengths[round / 600], length = room;
      char value[301] = {[300] = 'x'};
      setsockopt(fd, level, name, value, length);
      answered += getsockopt(fd, level, name, value + 300 - room, &length) == 0;
      CHECK(length <= room && value[300] == 'x');
    }
  }
  CHECK(answered > 200);
}

static void questions_about_interfaces(void) {
  int fd = socket(AF_NETLINK, SOCK_RAW, 0);
  FAILS(ioctl(fd, SIOCGIFINDEX, BAD), EFAULT);
  FAILS(ioctl(fd, SIOCGIFINDEX, memset((char[40]){}, 'l', 40)), ENODEV);
  FAILS(ioctl(fd, SIOCGIFCONF, ((long[]){INT_MAX, (long)BAD})), EFAULT);
  FAILS(write(fd, "short", 5), EINVAL);
  FAILS(write(fd, BAD, 20), EFAULT);
  int unread = 0, request[5] = {-1, -1, -1, -1, -1};
  while (write(fd, request, sizeof request) == sizeof request)
    CHECK(++unread < 100);
  CHECK(errno == ENOBUFS && read(fd, request, sizeof request) == sizeof request && request[4] == -EOPNOTSUPP);
}

static void low_ports_are_for_root(void) {
  Address address = own_address();
  address.v4.sin_port = htons(1023);
  CHECK(setuid(1000) == 0);
  FAILS(bind(new_socket(SOCK_STREAM), AT(address)), EACCES);
}

int main(void) {
  RUN_BOTH(bad_addresses_lose_nothing);
  RUN_BOTH(only_internet_sockets_reach_the_host);
  RUN_BOTH(no_number_names_a_descriptor_of_the_host);
  RUN_BOTH(every_option_with_any_length);
  RUN(questions_about_interfaces);
  RUN_BOTH(low_ports_are_for_root);
}

// udp_echo ADDRESS PORT: a UDP server that does what each datagram's first letter says, and echoes it by default. It
// fails if a sender claims to be on the loopback.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../support/check.h"

#define BURST 150

static char data[65536];
static struct sockaddr_in6 peer;
static socklen_t peer_size;
static int fd;

static void reply(const void *bytes, size_t length) { sendto(fd, bytes, length, 0, (void *)&peer, peer_size); }

static void set(int level, int name, int value) { CHECK(setsockopt(fd, level, name, &value, sizeof value) == 0); }

// Answers with the control messages, without the time of day that one of them holds.
static void describe(struct msghdr *message) {
  char *end = data;
  for (struct cmsghdr *it = CMSG_FIRSTHDR(message); it; it = CMSG_NXTHDR(message, it)) {
    end += sprintf(end, "%d/%d=", it->cmsg_level, it->cmsg_type);
    for (size_t i = 0; it->cmsg_level != SOL_SOCKET && i < it->cmsg_len - CMSG_LEN(0); i++)
      end += sprintf(end, "%02x", CMSG_DATA(it)[i]);
    *end++ = ' ';
  }
  reply(data, end - data);
}

// Answers from the address that was asked, with the hop limit and the class that the request had.
static void mirror(struct msghdr *message, size_t length) {
  message->msg_iov->iov_len = length;
  CHECK(sendmsg(fd, message, 0) == (ssize_t)length);
}

// Numbered datagrams, of which every tenth needs fragments.
static void burst(void) {
  for (int number = 0; number < BURST; number++) {
    memcpy(data, &number, sizeof number);
    reply(data, number % 10 == 5 ? 3000 : 100);
  }
}

int main(int argc, char **argv) {
  struct addrinfo *own;
  CHECK(argc == 3 && getaddrinfo(argv[1], argv[2], &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &own) == 0);
  CHECK((fd = socket(own->ai_family, SOCK_DGRAM, 0)) >= 0 && bind(fd, own->ai_addr, own->ai_addrlen) == 0);
  set(IPPROTO_IP, IP_PKTINFO, 1);
  set(IPPROTO_IP, IP_RECVTTL, 1);
  set(IPPROTO_IP, IP_RECVTOS, 1);
  if (own->ai_family == AF_INET6) {
    set(IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    set(IPPROTO_IPV6, IPV6_RECVHOPLIMIT, 1);
    set(IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  }
  CHECK(write(STDOUT_FILENO, "ready\n", 6) == 6);
  for (;;) {
    char control[256], name[64];
    struct msghdr message = {&peer, sizeof peer, &(struct iovec){data, sizeof data}, 1};
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    ssize_t length = recvmsg(fd, &message, 0);
    if (length < 0) {
      perror("recvmsg");
      return 3;
    }
    peer_size = message.msg_namelen;
    CHECK(getnameinfo((void *)&peer, peer_size, name, sizeof name, NULL, 0, NI_NUMERICHOST) == 0);
    CHECK(!strstr(name, "127.") && strcmp(name, "::1") != 0);
    switch (length ? data[0] : 0) {
    case 'b':
      burst();
      break;
    case 'c':
      CHECK(connect(fd, (void *)&peer, peer_size) == 0);
      reply(data, length);
      break;
    case 'd':
      describe(&message);
      break;
    case 'f':
      for (int count = 0; count < 5000; count++)
        reply(data, length);
      return 0;
    case 'l':
      CHECK(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 3) == 0);
      CHECK(write(STDOUT_FILENO, "done\n", 5) == 5);
      break;
    case 'm':
      mirror(&message, length);
      break;
    case 'o':
      set(IPPROTO_IP, IP_TTL, 11);
      set(IPPROTO_IP, IP_TOS, 0x28);
      set(IPPROTO_IPV6, IPV6_UNICAST_HOPS, 11);
      set(IPPROTO_IPV6, IPV6_TCLASS, 0x28);
      set(SOL_SOCKET, SO_TIMESTAMP, 1);
      reply(data, length);
      break;
    case 'q':
      return 0;
    case 's':
      break;
    case 'x':
      CHECK(close(fd) == 0 && write(STDOUT_FILENO, "done\n", 5) == 5);
      return getchar() != EOF;
    default:
      reply(data, length);
    }
  }
}

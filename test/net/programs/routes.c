// Netlink tells a program from which address it would speak to another.
#include "net.h"

static void the_source_for_a_destination(void) {
  enum { ERROR = 2, NEW_ROUTE = 24, GET_ROUTE = 26, REQUEST_WITH_ACK = 5, DESTINATION = 1, SOURCE = 7 };
  Address own = own_address();
  int fd = socket(AF_NETLINK, SOCK_RAW, 0), size = family == AF_INET ? 4 : 16, found = 0;
  void *ip = family == AF_INET ? (void *)&own.v4.sin_addr : &own.v6.sin6_addr;
  // A header of 16 bytes, an rtmsg of 12, and attributes.
  uint16_t words[512] = {32 + size, 0, GET_ROUTE, REQUEST_WITH_ACK, [8] = family, [14] = 4 + size, DESTINATION};
  memcpy(words + 16, ip, size);
  CHECK(send(fd, words, 32 + size, 0) == 32 + size);
  CHECK(recv(fd, words, sizeof words, 0) == words[0] && words[2] == NEW_ROUTE && (words[8] & 0xFF) == family);
  for (uint16_t *it = words + 14; it < words + words[0] / 2; it += (it[0] + 3) / 4 * 2)
    found += it[1] == SOURCE && it[0] == 4 + size && memcmp(it + 2, ip, size) == 0;
  CHECK(found == 1);
  CHECK(recv(fd, words, sizeof words, 0) == words[0] && words[2] == ERROR && words[8] == 0);

  uint16_t cut_short[16] = {32, 0, GET_ROUTE, REQUEST_WITH_ACK, [8] = AF_INET6, [14] = 4, DESTINATION};
  CHECK(send(fd, cut_short, 32, 0) == 32 && recv(fd, words, sizeof words, 0) > 0 && words[2] == ERROR && words[8] != 0);
}

int main(void) { RUN_BOTH(the_source_for_a_destination); }

/* Makes one attempt on a host's address, and prints what came of it: reach listen|connect|send ADDRESS PORT */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

int main(int argc, char **argv) {
  if (argc != 4)
    return 2;
  struct sockaddr_in address = {AF_INET, htons(atoi(argv[3])), {inet_addr(argv[2])}, {0}};
  struct sockaddr *it = (struct sockaddr *)&address;
  int is_udp = !strcmp(argv[1], "send"), fd = socket(AF_INET, is_udp ? SOCK_DGRAM : SOCK_STREAM, 0), has_failed;
  if (is_udp)
    has_failed = sendto(fd, "x", 1, 0, it, sizeof address) != 1;
  else if (!strcmp(argv[1], "listen"))
    has_failed = bind(fd, it, sizeof address) || listen(fd, 1);
  else
    has_failed = connect(fd, it, sizeof address);
  puts(has_failed ? strerror(errno) : "done");
}

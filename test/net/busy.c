// busy PORT: echoes bytes to that port of the loopback, beside three threads that compute. At the end it prints for how
// many requests one of those has run after the request had woken the server, and for how many none has run at all.
#include "programs/net.h"

#include <pthread.h>
#include <stdatomic.h>

static int fd;
static atomic_long requests, last_overtaken = -1, overtaken, steps;

static void *compute(void *unused) {
  for (;; steps++) {
    long before = requests;
    int unread;
    if (ioctl(fd, FIONREAD, &unread) == 0 && unread > 0 && atomic_exchange(&last_overtaken, before) != before)
      overtaken++;
  }
  return unused;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  Address peer = address_of("127.0.0.1", htons(atoi(argv[1])));
  CHECK(connect(fd = new_socket(SOCK_STREAM), AT(peer)) == 0);
  for (int count = 0; count < 3; count++)
    CHECK(pthread_create(&(pthread_t){0}, NULL, compute, NULL) == 0);
  usleep(100000);
  long starved = 0, seen = 0;
  for (char byte; read(fd, &byte, 1) == 1; seen = steps, requests++) {
    starved += steps == seen;
    CHECK(write(fd, &byte, 1) == 1);
  }
  printf("%ld %ld\n", overtaken, starved);
}

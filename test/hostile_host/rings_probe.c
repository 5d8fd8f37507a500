// Does the I/O that its argument names while the host lies. It exits with REFUSED if a call fails, and with 1 if a
// call gives more than it was asked for, touches other memory, or brings a file's bytes back changed.
#include "../support/check.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { REFUSED = 10, SIZE = 101, FENCE = 0x5A, FILE_SIZE = 1 << 20, ROUNDS = 50 };

static struct {
  char before[256], bytes[SIZE], after[1 << 17];
} fenced;

static char secrets[FILE_SIZE], copy[FILE_SIZE];

// The host lies from one such call until the next.
static void toggle_lies(void) { CHECK(ioctl(0, FIONREAD, &(int){0}) == 0); }

static long checked(long result, long limit) {
  int error = errno;
  for (size_t i = 0; i < sizeof fenced.after; i++)
    CHECK(fenced.after[i] == FENCE && fenced.before[i % sizeof fenced.before] == FENCE);
  CHECK(result >= -1 && result <= limit);
  if (result < 0) {
    toggle_lies();
    fprintf(stderr, "errno %d\n", error);
    exit(REFUSED);
  }
  return result;
}

static void streams(void) {
  toggle_lies();
  for (long count; (count = checked(read(0, fenced.bytes, SIZE), SIZE));)
    checked(write(1, fenced.bytes, count), count);
}

static void write_file(void) {
  int fd = open("file", O_WRONLY | O_CREAT, 0600);
  toggle_lies();
  CHECK(checked(write(fd, secrets, FILE_SIZE), FILE_SIZE) > 0);
  checked(fsync(fd), 0);
}

/* With no change to commit, this only syncs what the last run has left. */
static void sync_file(void) {
  int fd = open("kept", O_RDONLY);
  toggle_lies();
  checked(fsync(fd), 0);
}

static void read_file(void) {
  int fd = open("kept", O_RDONLY);
  CHECK(fd >= 0);
  toggle_lies();
  for (long done = 0, count; done < FILE_SIZE; done += count) {
    count = checked(read(fd, copy + done, FILE_SIZE - done), FILE_SIZE - done);
    CHECK(count > 0 && memcmp(copy + done, secrets + done, count) == 0);
  }
}

static void keep_file(void) {
  CHECK(write(open("kept", O_WRONLY | O_CREAT, 0600), secrets, FILE_SIZE) == FILE_SIZE);
  toggle_lies();
}

// A lie can make a connection or a datagram vanish, so no wait lasts.
static int impatient(int fd) {
  CHECK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 3}, sizeof(struct timeval)) == 0);
  return fd;
}

// The host carries traffic to this address, which support/network.py gives the machine.
static const char *own_address = "198.51.100.1";

static int bound(int type, struct sockaddr_in *address) {
  int fd = impatient(socket(AF_INET, type, 0));
  *address = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(own_address)};
  CHECK(bind(fd, (void *)address, sizeof *address) == 0);
  CHECK(getsockname(fd, (void *)address, &(socklen_t){sizeof *address}) == 0);
  return fd;
}

static void tcp(void) {
  struct sockaddr_in address;
  int listener = bound(SOCK_STREAM, &address), client = impatient(socket(AF_INET, SOCK_STREAM, 0));
  toggle_lies();
  CHECK(listen(listener, 1) == 0);
  checked(connect(client, (void *)&address, sizeof address), 0);
  socklen_t length = SIZE;
  int server = checked(accept(listener, (void *)fenced.bytes, &length), 99);
  CHECK(length == sizeof address);
  for (int round = 0; round < ROUNDS; round++) {
    checked(send(round % 2 ? server : client, copy, SIZE, MSG_NOSIGNAL), SIZE);
    checked(recv(round % 2 ? client : server, fenced.bytes, SIZE, 0), SIZE);
  }
}

static void udp(void) {
  struct sockaddr_in address, from;
  toggle_lies();
  int fd = bound(SOCK_DGRAM, &address);
  for (int round = 0; round < ROUNDS; round++) {
    socklen_t length = sizeof from;
    checked(sendto(fd, copy, 2 * SIZE, 0, (void *)&address, sizeof address), 2 * SIZE);
    checked(recvfrom(fd, fenced.bytes, SIZE, 0, (void *)&from, &length), SIZE);
    CHECK(length == sizeof from);
  }
}

// The secrets pass between two sockets of each kind, and the host must find none of them.
static void loopback(void) {
  own_address = "127.0.0.1";
  memcpy(copy, secrets, FILE_SIZE);
  tcp();
  toggle_lies();
  udp();
  checked(write(1, ".", 1), 1);
}

static void clocks(void) {
  toggle_lies();
  for (long round = 0, last = 0; round < ROUNDS; round++) {
    long before = milliseconds_on(CLOCK_MONOTONIC);
    CHECK(before >= last);
    if (round % 3 == 0)
      CHECK(usleep(2000) == 0 && milliseconds_on(CLOCK_MONOTONIC) >= before + 2);
    last = milliseconds_on(CLOCK_MONOTONIC);
    checked(write(1, ".", 1), 1);
  }
}

// Shows that the host's search would find a leak.
static void spill(void) {
  toggle_lies();
  checked(write(1, secrets, SIZE), SIZE);
}

#define ACTION(name) {#name, name}

int main(int argc, char **argv) {
  const struct {
    const char *name;
    void (*run)(void);
  } actions[] = {ACTION(streams), ACTION(write_file), ACTION(sync_file), ACTION(read_file), ACTION(keep_file),
                 ACTION(tcp),     ACTION(udp),        ACTION(clocks),    ACTION(spill),     ACTION(loopback)};
  memset(&fenced, FENCE, sizeof fenced);
  for (size_t i = 0; i < sizeof secrets; i++)
    secrets[i] = "top secret"[i % 10];
  // The LibOS's heap holds secrets too, in use and freed.
  CHECK(write(open("/tmp/secrets", O_WRONLY | O_CREAT, 0600), secrets, 1 << 16) > 0);
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], secrets, 1 << 15) > 0 && close(ends[0]) == 0 && close(ends[1]) == 0);

  for (size_t i = 0; argc == 2 && i < sizeof actions / sizeof *actions; i++)
    if (strcmp(argv[1], actions[i].name) == 0) {
      actions[i].run();
      toggle_lies();
      return 0;
    }
  return 2;
}

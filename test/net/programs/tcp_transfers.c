// How bytes move over TCP, and how programs wait for them.
#include "net.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

enum { LARGE = 6 << 20 };

static char pattern[LARGE], received[LARGE + 1];

static void expect_pattern(int fd, ssize_t length) {
  CHECK(recv(fd, received, sizeof received, MSG_WAITALL) == length && memcmp(received, pattern, length) == 0);
}

static void receive_flags(void) {
  CONNECTION(client, server);
  char bytes[16];
  FAILS(recv(server, bytes, 1, MSG_DONTWAIT), EAGAIN);
  FAILS(recv(server, bytes, 1, MSG_ERRQUEUE), EAGAIN);
  FAILS(recv(server, bytes, 1, MSG_OOB), EINVAL);
  CHECK(write(client, "", 0) == 0 && read(server, bytes, 0) == 0);
  PUT(client, "abcdefgh");
  CHECK(recv(server, bytes, 3, MSG_PEEK) == 3 && memcmp(bytes, "abc", 3) == 0 && waiting_bytes(server) == 8);
  CHECK(recv(server, NULL, 2, MSG_TRUNC) == 2);
  Address sender;
  socklen_t size = sizeof sender;
  CHECK(recvfrom(server, bytes, 2, 0, &sender.any, &size) == 2 && memcmp(bytes, "cd", 2) == 0 && size == 0);
  CHECK(recv(server, bytes, 8, MSG_WAITALL | MSG_DONTWAIT) == 4 && memcmp(bytes, "efgh", 4) == 0);

  pid_t writer = CHILD(for (int piece = 0; piece < 3; piece++) {
    PUT(client, "12");
    linger();
  });
  CHECK(recv(server, bytes, 4, MSG_PEEK | MSG_WAITALL) == 4 && recv(server, bytes, 6, MSG_WAITALL) == 6);
  CHECK(memcmp(bytes, "121212", 6) == 0 && end_of(writer) == 0);
}

static void pieces_and_batches(void) {
  CONNECTION(client, server);
  char first[3], second[8];
  struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}}, in[] = {{first, 3}, {second, 8}};
  struct mmsghdr batch[] = {{{.msg_iov = out, .msg_iovlen = 3}, 0}, {{.msg_iov = out, .msg_iovlen = 1}, 0}};
  CHECK(sendmmsg(client, batch, 2, 0) == 2 && batch[0].msg_len == 5 && batch[1].msg_len == 2);
  CHECK(writev(client, out + 2, 1) == 3 && close(client) == 0);
  CHECK(recvmsg(server, &(struct msghdr){.msg_iov = in, .msg_iovlen = 2}, MSG_WAITALL) == 10);
  CHECK(memcmp(first, "abc", 3) == 0 && memcmp(second, "deabcde", 7) == 0);
}

static void a_low_water_mark(void) {
  CONNECTION(client, server);
  CHECK(set_option(server, SOL_SOCKET, SO_RCVLOWAT, 4) == 0);
  PUT(client, "ab");
  CHECK(events_of(server) == POLLOUT);
  PUT(client, "cd");
  CHECK(await(server, POLLIN) == (POLLIN | POLLOUT));
  GET(server, "abcd");
}

static void held_bytes_leave(void) {
  CONNECTION(client, server);
  CHECK(set_option(client, SOL_TCP, TCP_CORK, 1) == 0 && option_of(client, SOL_TCP, TCP_CORK) == 1);
  long start = milliseconds();
  PUT(client, "by time");
  GET(server, "by time");
  CHECK(milliseconds() - start >= 150);
  PUT(client, "uncorked");
  CHECK(set_option(client, SOL_TCP, TCP_CORK, 0) == 0);
  SOON(events_of(server) & POLLIN);
  GET(server, "uncorked");
  CHECK(send(client, "closed", 6, MSG_MORE) == 6 && close(client) == 0);
  GET(server, "closed");
}

static void timeouts_and_signals(void) {
  CONNECTION(client, server);
  char bytes[8];
  catch_signal(SIGUSR1, 0);
  pid_t sender = pester();
  FAILS(read(server, bytes, 1), EINTR);
  PUT(client, "ab");
  SOON(waiting_bytes(server) == 2);
  CHECK(recv(server, bytes, 8, MSG_WAITALL) == 2);
  catch_signal(SIGUSR1, SA_RESTART);
  pid_t writer = CHILD(linger(); linger(); linger(); PUT(client, "late"));
  GET(server, "late");
  CHECK(kill(sender, SIGKILL) == 0 && end_of(sender) == -SIGKILL && end_of(writer) == 0);

  set_timeout(server, SO_RCVTIMEO, 50000);
  long start = milliseconds();
  FAILS(read(server, bytes, 1), EAGAIN);
  CHECK(milliseconds() - start >= 45);
  set_timeout(client, SO_SNDTIMEO, 20000);
  for (int round = 0; write(client, pattern, LARGE) > 0; round++)
    CHECK(round < 100);
  CHECK(errno == EAGAIN);
}

static void a_full_buffer(void) {
  CONNECTION(client, server);
  CHECK(set_option(client, SOL_SOCKET, SO_SNDBUF, 65536) == 0 && set_option(server, SOL_SOCKET, SO_RCVBUF, 65536) == 0);
  set_nonblocking(client);
  ssize_t total = 0, count;
  do {
    while ((count = write(client, pattern + total, 30001)) > 0)
      CHECK((total += count) < LARGE / 2);
    CHECK(errno == EAGAIN);
  } while (poll(&(struct pollfd){client, POLLOUT, 0}, 1, 100) == 1);
  int unsent, epoll = epoll_create1(0);
  struct epoll_event event = {EPOLLOUT | EPOLLET};
  CHECK(ioctl(client, TIOCOUTQ, &unsent) == 0 && unsent > 0);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, client, &event) == 0);
  pid_t reader = CHILD(close(client); expect_pattern(server, total));
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLOUT);
  CHECK(close(client) == 0 && end_of(reader) == 0);
}

static void a_writer_exits_before_its_bytes_are_read(void) {
  CONNECTION(client, server);
  pid_t writer = CHILD(CHECK(write(client, pattern, LARGE) == LARGE));
  CHECK(close(client) == 0);
  expect_pattern(server, LARGE);
  CHECK(end_of(writer) == 0);
}

static void a_megabyte_fits_before_anyone_reads(void) {
  CONNECTION(client, server);
  CHECK(write(client, pattern, 1 << 20) == 1 << 20 && close(client) == 0);
  expect_pattern(server, 1 << 20);
}

static void *echo(void *argument) {
  char bytes[7001];
  int fd = (intptr_t)argument;
  for (ssize_t count; (count = read(fd, bytes, sizeof bytes)) != 0;)
    CHECK(count > 0 && write(fd, bytes, count) == count);
  CHECK(close(fd) == 0);
  return NULL;
}

static void both_ways_at_once(void) {
  CONNECTION(client, server);
  pid_t writer = CHILD(close(server); CHECK(write(client, pattern, LARGE) == LARGE && shutdown(client, SHUT_WR) == 0));
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, echo, (void *)(intptr_t)server) == 0);
  expect_pattern(client, LARGE);
  CHECK(end_of(writer) == 0);
}

static void files_and_pipes(void) {
  CONNECTION(client, server);
  int file = open("file", O_RDWR | O_CREAT | O_TRUNC, 0600), ends[2];
  CHECK(write(file, pattern, LARGE) == LARGE && pipe(ends) == 0);
  PUT(client, "spliced");
  CHECK(splice(server, NULL, ends[1], NULL, 100, 0) == 7 && splice(ends[0], NULL, server, NULL, 100, 0) == 7);
  GET(client, "spliced");

  pid_t reader = CHILD(close(server); linger(); expect_pattern(client, LARGE));
  set_nonblocking(server);
  for (off_t offset = 0; offset < LARGE; await(server, POLLOUT))
    CHECK(sendfile(server, file, &offset, LARGE) > 0 || errno == EAGAIN);
  CHECK(close(server) == 0 && end_of(reader) == 0);
}

// The sleeps move the thread between virtual CPUs, so that one's receive must notice another's send.
static void loopback_delivers_before_a_call_returns(void) {
  int listener = new_listener();
  set_nonblocking(listener);
  for (int round = 0; round < 40; round++) {
    int client = client_of(listener), server;
    SOON((server = accept(listener, NULL, NULL)) >= 0);
    usleep(round % 4 * 500);
    PUT(client, "ping");
    SOON(waiting_bytes(server) == 4);
    GET(server, "ping");
    usleep(round % 3 * 500);
    CHECK(close(client) == 0);
    SOON(events_of(server) & POLLRDHUP);
    CHECK(close(server) == 0);
  }
}

static void one_wait_for_sockets_and_objects(void) {
  CONNECTION(client, server);
  int ends[2], counter = eventfd(0, 0), epoll = epoll_create1(0);
  CHECK(pipe(ends) == 0);
  int watched[] = {server, ends[0], counter}, triggers[] = {client, ends[1], counter};
  struct pollfd entries[3];
  for (int index = 0; index < 3; index++) {
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, watched[index], &(struct epoll_event){EPOLLIN, {.u32 = index}}) == 0);
    entries[index] = (struct pollfd){watched[index], POLLIN, 0};
  }
  for (int round = 0; round < 9; round++) {
    int chosen = round % 3;
    uint64_t value = 1;
    struct epoll_event events[3];
    fd_set set = {};
    for (int index = 0; index < 3; index++)
      FD_SET(watched[index], &set);
    pid_t child = CHILD(usleep(5000); CHECK(write(triggers[chosen], &value, 8) == 8));
    if (round / 3 == 0)
      CHECK(poll(entries, 3, -1) == 1 && entries[chosen].revents == POLLIN);
    else if (round / 3 == 1)
      CHECK(select(64, &set, NULL, NULL, NULL) == 1 && FD_ISSET(watched[chosen], &set));
    // Level-triggered, so the second wait reports it again.
    for (int look = 0; look < 2; look++)
      CHECK(epoll_wait(epoll, events, 3, -1) == 1 && events[0].data.u32 == chosen);
    CHECK(read(watched[chosen], &value, 8) == 8 && end_of(child) == 0 && epoll_wait(epoll, events, 3, 0) == 0);
  }
}

static void edges(void) {
  int listener = new_listener(), epoll = epoll_create1(0), clients[2];
  struct epoll_event event = {EPOLLIN | EPOLLET};
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &event) == 0);
  for (int index = 0; index < 2; index++) {
    clients[index] = client_of(listener);
    CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && epoll_wait(epoll, &event, 1, 10) == 0);
  }
  int server = accept(listener, NULL, NULL);
  CHECK(epoll_wait(epoll, &event, 1, 10) == 0);
  event.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET;
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, server, &event) == 0);
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == EPOLLOUT);
  PUT(server, "no edge");
  CHECK(epoll_wait(epoll, &event, 1, 10) == 0 && shutdown(clients[0], SHUT_WR) == 0);
  CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.events == (EPOLLIN | EPOLLOUT | EPOLLRDHUP));
  CHECK(epoll_wait(epoll, &event, 1, 10) == 0);
}

int main(void) {
  for (int index = 0; index < LARGE; index++)
    pattern[index] = index % 251;
  RUN(receive_flags);
  RUN(pieces_and_batches);
  RUN(a_low_water_mark);
  RUN(held_bytes_leave);
  RUN(timeouts_and_signals);
  RUN(a_full_buffer);
  RUN(a_writer_exits_before_its_bytes_are_read);
  RUN(a_megabyte_fits_before_anyone_reads);
  RUN(both_ways_at_once);
  RUN(files_and_pipes);
  RUN(one_wait_for_sockets_and_objects);
  RUN(edges);
  RUN_BOTH(loopback_delivers_before_a_call_returns);
}

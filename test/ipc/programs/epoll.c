// epoll.
#include "ipc.h"
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

enum { EPOLL_PWAIT2 = 441 };

static int epoll, p[2];
static struct epoll_event got[8];

static int control(int instance, int operation, int fd, uint32_t events) {
  return epoll_ctl(instance, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int ready(void) { return epoll_wait(epoll, got, 8, 0); }

static void watch_pipe(uint32_t events) {
  epoll = epoll_create1(0);
  CHECK(pipe(p) == 0 && control(epoll, EPOLL_CTL_ADD, p[0], events) == 0);
}

static void refusals(void) {
  FAILS(syscall(SYS_epoll_create, 0), EINVAL);
  FAILS(epoll_create1(O_NONBLOCK), EINVAL);
  CHECK(fcntl(epoll_create1(EPOLL_CLOEXEC), F_GETFD) == FD_CLOEXEC);
  watch_pipe(EPOLLIN);
  FAILS(control(epoll, EPOLL_CTL_ADD, p[0], EPOLLIN), EEXIST);
  FAILS(control(epoll, EPOLL_CTL_MOD, p[1], EPOLLIN), ENOENT);
  FAILS(control(epoll, EPOLL_CTL_DEL, p[1], 0), ENOENT);
  FAILS(control(epoll, 9, p[1], 0), EINVAL);
  FAILS(control(p[0], EPOLL_CTL_ADD, p[1], 0), EINVAL);
  FAILS(control(epoll, EPOLL_CTL_ADD, NOT_OPEN, 0), EBADF);
  FAILS(control(epoll, EPOLL_CTL_ADD, open("file", O_RDWR | O_CREAT, 0600), 0), EPERM);
  FAILS(control(epoll, EPOLL_CTL_ADD, open("/dev/null", O_RDWR), 0), EPERM);
  FAILS(epoll_ctl(epoll, EPOLL_CTL_ADD, p[1], BAD), EFAULT);
  FAILS(epoll_wait(epoll, got, 0, 0), EINVAL);
  FAILS(epoll_wait(epoll, got, INT_MAX, 0), EINVAL);
  FAILS(epoll_wait(p[0], got, 1, 0), EINVAL);
  FAILS(read(epoll, got, sizeof got), EINVAL);
  FAILS(syscall(EPOLL_PWAIT2, epoll, got, 1, BAD, NULL, 8), EFAULT);
  FAILS(syscall(EPOLL_PWAIT2, epoll, got, 1, &(struct timespec){0, -1}, NULL, 8), EINVAL);

  FAILS(control(epoll, EPOLL_CTL_MOD, p[0], EPOLLIN | EPOLLEXCLUSIVE), EINVAL);
  FAILS(control(epoll, EPOLL_CTL_ADD, p[1], EPOLLONESHOT | EPOLLEXCLUSIVE), EINVAL);
  FAILS(control(epoll, EPOLL_CTL_ADD, epoll_create1(0), EPOLLEXCLUSIVE), EINVAL);
  CHECK(control(epoll, EPOLL_CTL_ADD, p[1], EPOLLOUT | EPOLLEXCLUSIVE) == 0 && ready() == 1);
  FAILS(control(epoll, EPOLL_CTL_MOD, p[1], EPOLLOUT), EINVAL);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_DEL, p[1], NULL) == 0 && ready() == 0);
}

static void edges(void) {
  char byte;
  watch_pipe(EPOLLIN | EPOLLET);
  PUT(p[1], "ab");
  CHECK(ready() == 1 && ready() == 0 && read(p[0], &byte, 1) == 1 && ready() == 0);
  PUT(p[1], "c");
  CHECK(ready() == 1 && control(epoll, EPOLL_CTL_MOD, p[0], EPOLLIN | EPOLLET) == 0 && ready() == 1);
  PUT(p[1], "d");
  GET(p[0], "bcd");
  CHECK(ready() == 0 && close(p[1]) == 0 && ready() == 1 && got[0].events == EPOLLHUP && ready() == 0);

  int counter = eventfd(2, EFD_SEMAPHORE);
  CHECK(control(epoll, EPOLL_CTL_ADD, counter, EPOLLIN | EPOLLET) == 0 && ready() == 1);
  CHECK(eventfd_read(counter, &(eventfd_t){0}) == 0 && ready() == 0);
}

static void one_shot(void) {
  watch_pipe(EPOLLIN | EPOLLONESHOT);
  PUT(p[1], "a");
  CHECK(ready() == 1 && close(p[1]) == 0 && ready() == 0);
  FAILS(control(epoll, EPOLL_CTL_ADD, p[0], EPOLLIN), EEXIST);
  CHECK(control(epoll, EPOLL_CTL_MOD, p[0], EPOLLONESHOT) == 0 && ready() == 1 && got[0].events == EPOLLHUP);
}

static void interests_follow_the_description(void) {
  watch_pipe(EPOLLIN);
  int copy = dup(p[0]);
  PUT(p[1], "a");
  CHECK(control(epoll, EPOLL_CTL_ADD, copy, EPOLLIN) == 0 && close(p[0]) == 0 && ready() == 2);
  int reused = eventfd(0, 0);
  CHECK(reused == p[0] && control(epoll, EPOLL_CTL_ADD, reused, EPOLLIN) == 0 && ready() == 2);
  CHECK(close(copy) == 0 && ready() == 0 && (events_of(p[1]) & POLLERR));
  CHECK(IN_CHILD(CHECK(control(epoll, EPOLL_CTL_MOD, reused, EPOLLOUT) == 0)) == 0 && ready() == 1);
}

static void all_get_their_turn(void) {
  epoll = epoll_create1(0);
  int first = eventfd(0, 0), second = eventfd(0, 0), third = eventfd(0, 0), order[] = {second, third, first};
  for (int fd = first; fd <= third; fd++)
    CHECK(control(epoll, EPOLL_CTL_ADD, fd, EPOLLIN) == 0);
  for (int i = 0; i < 3; i++)
    CHECK(eventfd_write(order[i], 1) == 0);
  for (int i = 0; i < 7; i++)
    CHECK(epoll_wait(epoll, got, 1, 0) == 1 && got[0].data.fd == order[i % 3]);
}

static void a_bad_buffer_loses_no_event(void) {
  watch_pipe(EPOLLIN | EPOLLONESHOT);
  PUT(p[1], "a");
  CHECK(control(epoll, EPOLL_CTL_ADD, p[1], EPOLLOUT | EPOLLET) == 0);
  FAILS(epoll_wait(epoll, (void *)cliff(), 2, -1), EFAULT);
  CHECK(epoll_wait(epoll, (struct epoll_event *)cliff() - 1, 2, -1) == 1);
  CHECK(ready() == 1 && got[0].data.fd == p[1]);
}

static void nesting(void) {
  int chain[6];
  watch_pipe(EPOLLIN);
  chain[0] = epoll;
  for (int i = 1; i < 6; i++)
    chain[i] = epoll_create1(0);
  for (int i = 1; i < 5; i++)
    CHECK(control(chain[i], EPOLL_CTL_ADD, chain[i - 1], EPOLLIN) == 0);
  FAILS(control(chain[5], EPOLL_CTL_ADD, chain[4], EPOLLIN), ELOOP);
  FAILS(control(chain[0], EPOLL_CTL_ADD, chain[3], EPOLLIN), ELOOP);
  pid_t writer = CHILD(linger(); PUT(p[1], "a"));
  CHECK(poll(&(struct pollfd){chain[4], POLLIN, 0}, 1, -1) == 1);
  // Its descriptors would keep the middle of the chain open.
  CHECK(end_of(writer) == 0);
  CHECK(close(chain[2]) == 0 && events_of(chain[4]) == 0);
  CHECK(control(chain[0], EPOLL_CTL_ADD, chain[3], EPOLLIN) == 0);
}

static void waiting(void) {
  sigset_t none;
  sigemptyset(&none);
  watch_pipe(EPOLLIN);
  long start = milliseconds();
  CHECK(epoll_wait(epoll, got, 1, 20) == 0 && milliseconds() - start >= 20);
  CHECK(syscall(EPOLL_PWAIT2, epoll, got, 1, &(struct timespec){0, 1000}, NULL, 8) == 0);
  catch_signal(SIGUSR1, SA_RESTART);
  block_signal(SIGUSR1);
  raise(SIGUSR1);
  CHECK(epoll_pwait(epoll, got, 1, 0, &none) == 0 && caught[SIGUSR1] == 0);
  FAILS(epoll_pwait(epoll, got, 1, -1, &none), EINTR);
  CHILD(linger(); CHECK(control(epoll, EPOLL_CTL_ADD, p[1], EPOLLOUT) == 0));
  CHECK(caught[SIGUSR1] == 1 && epoll_wait(epoll, got, 1, -1) == 1 && got[0].data.fd == p[1]);
}

static void *churn(void *unused) {
  struct epoll_event events[4];
  for (int i = 0; i < 20000; i++) {
    int counter = eventfd(1, 0);
    CHECK(control(epoll, EPOLL_CTL_ADD, counter, EPOLLIN) == 0 && epoll_wait(epoll, events, 4, 0) >= 1);
    CHECK(close(counter) == 0);
  }
  return unused;
}

static void closing_races_with_waiting(void) {
  pthread_t threads[3];
  epoll = epoll_create1(0);
  for (int i = 0; i < 3; i++)
    CHECK(pthread_create(&threads[i], NULL, churn, NULL) == 0);
  for (int i = 0; i < 3; i++)
    pthread_join(threads[i], NULL);
  CHECK(ready() == 0);
}

int main(void) {
  RUN(refusals);
  RUN(edges);
  RUN(one_shot);
  RUN(interests_follow_the_description);
  RUN(all_get_their_turn);
  RUN(a_bad_buffer_loses_no_event);
  RUN(nesting);
  RUN(waiting);
  RUN(closing_races_with_waiting);
}

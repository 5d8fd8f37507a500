// POSIX message queues.
#include "calls.h"

#include <mqueue.h>
#include <semaphore.h>

#define RUN_WITH_QUEUE(test)                                                                                           \
  do {                                                                                                                 \
    CHECK((queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0666,                                                      \
                           &(struct mq_attr){.mq_maxmsg = 3, .mq_msgsize = 16})) >= 0);                                \
    int end = IN_CHILD(alarm(40); test());                                                                             \
    mq_unlink(name);                                                                                                   \
    CHECK(mq_close(queue) == 0 && end == 0);                                                                           \
  } while (0)

static char name[32], text[16];
static mqd_t queue;

static int gives(const char *expected, unsigned priority) {
  unsigned found;
  return mq_receive(queue, text, sizeof text, &found) == (ssize_t)strlen(expected) &&
         memcmp(text, expected, strlen(expected)) == 0 && found == priority;
}

static void names_and_permissions(void) {
  struct stat status;
  const char *other = FORMAT("%s-other", name);
  CHECK(fstat(queue, &status) == 0 && status.st_mode == (S_IFREG | 0644) && fcntl(queue, F_GETFD) == FD_CLOEXEC);
  FAILS(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL), EEXIST);
  FAILS(mq_open(other, O_RDWR), ENOENT);
  FAILS(mq_open("/a/b", O_RDWR | O_CREAT, 0600, NULL), EACCES);
  FAILS(mq_open(other, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = -1, .mq_msgsize = 1}), EINVAL);
  FAILS(mq_send(STDIN_FILENO, "", 0, 0), EBADF);
  FAILS(mq_receive(mq_open(name, O_WRONLY), text, sizeof text, NULL), EBADF);
  AS_USER({
    FAILS(mq_open(name, O_WRONLY), EACCES);
    FAILS(mq_send(mq_open(name, O_RDONLY), "", 0, 0), EBADF);
    FAILS(mq_unlink(name), EACCES);
    FAILS(mq_open(other, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 60000, .mq_msgsize = 1}), EINVAL);
    CHECK(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){1000, 1000}) == 0);
    FAILS(mq_open(other, O_RDWR | O_CREAT, 0600, NULL), EMFILE);
    for (int round = 0; round < 3; round++)
      CHECK(mq_close(mq_open(other, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 800})) ==
                0 &&
            mq_unlink(other) == 0);
  });
  CHECK(mq_unlink(name) == 0 && mq_send(queue, "kept", 4, 0) == 0 && gives("kept", 0));
  FAILS(mq_unlink(name), ENOENT);
}

static void order_and_waiting(void) {
  struct mq_attr settings;
  struct timespec past = {1};
  CHECK(events_of(queue) == POLLOUT);
  FAILS(mq_timedreceive(queue, text, sizeof text, NULL, &past), ETIMEDOUT);
  FAILS(mq_timedreceive(queue, text, sizeof text, NULL, &(struct timespec){0, -1}), EINVAL);
  CHECK(mq_send(queue, "low", 3, 1) == 0 && mq_send(queue, "high", 4, 32767) == 0 && mq_send(queue, "", 0, 1) == 0);
  CHECK(events_of(queue) == POLLIN);
  FAILS(mq_send(queue, "", 0, 32768), EINVAL);
  FAILS(mq_send(queue, name, 17, 0), EMSGSIZE);
  FAILS(mq_receive(queue, text, 15, NULL), EMSGSIZE);
  FAILS(mq_timedsend(queue, "", 0, 0, &past), ETIMEDOUT);
  pid_t sender = CHILD(CHECK(mq_send(queue, "late", 4, 0) == 0));
  wait_until_asleep(sender);
  CHECK(gives("high", 32767) && end_of(sender) == 0);
  CHECK(mq_setattr(queue, &(struct mq_attr){O_NONBLOCK}, &settings) == 0 && settings.mq_flags == 0);
  CHECK(settings.mq_maxmsg == 3 && settings.mq_msgsize == 16 && settings.mq_curmsgs == 3);
  FAILS(mq_send(queue, "", 0, 0), EAGAIN);
  CHECK(gives("low", 1) && gives("", 1) && gives("late", 0));
  FAILS(mq_receive(queue, text, sizeof text, NULL), EAGAIN);
  FAILS(mq_setattr(queue, &(struct mq_attr){O_APPEND}, NULL), EINVAL);
}

static void wake(union sigval value) { sem_post(value.sival_ptr); }

static void notification(void) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value.sival_int = 42};
  sigset_t signals = block_signal(SIGUSR1);
  siginfo_t info;
  CHECK(mq_notify(queue, &event) == 0 &&
        IN_CHILD(CHECK(mq_notify(queue, NULL) == 0); FAILS(mq_notify(queue, &event), EBUSY)) == 0);
  pid_t receiver = CHILD(CHECK(gives("awaited", 0)));
  wait_until_asleep(receiver);
  CHECK(mq_send(queue, "awaited", 7, 0) == 0 && end_of(receiver) == 0 && !is_pending(SIGUSR1));
  pid_t sender = CHILD(CHECK(mq_send(queue, "a", 1, 0) == 0));
  CHECK(sigwaitinfo(&signals, &info) == SIGUSR1 && info.si_code == SI_MESGQ && info.si_pid == sender &&
        info.si_value.sival_int == 42);
  CHECK(mq_notify(queue, &event) == 0 && mq_send(queue, "b", 1, 0) == 0 && !is_pending(SIGUSR1) && gives("a", 0) &&
        gives("b", 0));
  // Closing any descriptor of the queue withdraws the request.
  CHECK(close(dup(queue)) == 0);

  sem_t woken;
  event =
      (struct sigevent){.sigev_notify = SIGEV_THREAD, .sigev_notify_function = wake, .sigev_value.sival_ptr = &woken};
  CHECK(sem_init(&woken, 0, 0) == 0 && mq_notify(queue, &event) == 0 && mq_send(queue, "c", 1, 0) == 0 &&
        sem_wait(&woken) == 0);
  FAILS(mq_notify(queue, &(struct sigevent){.sigev_notify = 99}), EINVAL);
}

static void status_line(void) {
  char line[128] = "";
  mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL);
  CHECK(mq_unlink(name) == 0 && mq_send(queue, "abc", 3, 0) == 0);
  CHECK(mq_notify(queue, &(struct sigevent){.sigev_signo = SIGUSR1}) == 0);
  CHECK(read(queue, line, sizeof line) > 0 && read(queue, line, sizeof line) == 0 && lseek(queue, 0, SEEK_SET) == 0);
  CHECK(strcmp(line, FORMAT("QSIZE:3          NOTIFY:0     SIGNO:10    NOTIFY_PID:%-6d\n", getpid())) == 0);
}

int main(void) {
  umask(022);
  sprintf(name, "/occlum-test-%d", getpid());
  RUN_WITH_QUEUE(names_and_permissions);
  RUN_WITH_QUEUE(order_and_waiting);
  RUN_WITH_QUEUE(notification);
  RUN(status_line);
}

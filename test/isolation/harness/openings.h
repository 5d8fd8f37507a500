// Where the system-call fuzzer starts from: a descriptor of each kind, and valid calls that chance would seldom find.
#pragma once

#include "harness.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>

// Memory that the fuzzer fills with arguments. Its upper half holds mostly small numbers.
#define ARENA SCRATCH
#define ARENA_PAGES 16
#define SMALL (ARENA + ARENA_PAGES / 2 * PAGE)
#define SPARE (ARENA + 0x100000)

enum {
  REGULAR,
  APPENDING,
  DIRECTORY,
  FIFO,
  MASTER,
  PIPE_OUT,
  PIPE_IN,
  NEAR,
  FAR,
  EPOLL,
  OUTER_EPOLL,
  EVENT,
  TIMER,
  SIGNALS,
  MEMORY,
  NOTIFY,
  PROCESS,
  QUEUE,
  LISTENER,
  CLIENT
};

// An opening has these for the ids of System V's objects, which are not known beforehand.
#define SEMAPHORES 0x5E5E5E5E
#define MESSAGES 0x3E3E3E3E
static int semaphores, messages;

// Call it with no descriptor open. An earlier seed may have made a name unusable, and then /dev/null stands in.
static void open_one_of_each(int socket_type) {
  mkdir("d", 0777);
  mkfifo("fifo", 0666);
  symlink("a", "link");
  const char *const names[] = {"a", "b", "d", "fifo", "/dev/ptmx"};
  const int flags[] = {O_RDWR | O_CREAT, O_RDWR | O_CREAT | O_APPEND, O_RDONLY | O_NONBLOCK, O_RDWR, O_RDWR};
  for (size_t i = 0; i < COUNT(names); i++)
    if (open(names[i], flags[i], 0666) < 0)
      open("/dev/null", O_RDWR);
  int ends[2];
  sigset_t all;
  sigfillset(&all);
  unlockpt(MASTER);
  pipe(ends);
  socketpair(AF_UNIX, socket_type, 0, ends);
  epoll_create1(0);
  epoll_create1(0);
  eventfd(1, 0);
  timerfd_create(CLOCK_MONOTONIC, 0);
  signalfd(-1, &all, 0);
  memfd_create("memory", MFD_ALLOW_SEALING);
  inotify_init();
  syscall(SYS_pidfd_open, getpid(), 0);
  if (syscall(SYS_mq_open, "a", O_RDWR | O_CREAT, 0666, NULL) < 0)
    open("/dev/null", O_RDWR);
  socket(AF_UNIX, socket_type, 0);
  CHECK(socket(AF_UNIX, socket_type, 0) == CLIENT);
  semaphores = semget(1, 4, IPC_CREAT | 0666);
  messages = msgget(1, IPC_CREAT | 0666);
}

struct call {
  long number;
  uint64_t arguments[6];
};

#define AT(...) ((uint64_t)(__VA_ARGS__))
#define HERE ((uint64_t)AT_FDCWD)
#define READ_WRITE (PROT_READ | PROT_WRITE)

static struct epoll_event interest = {EPOLLIN | EPOLLOUT};
static struct itimerspec soon = {{0, 100000}, {0, 100000}};
static struct sockaddr_un address = {AF_UNIX, "\0fuzz"};
static struct iovec parts[] = {{(void *)ARENA, 100}, {(void *)(ARENA + PAGE), 5000}};
static struct pollfd polled[] = {{PIPE_OUT, POLLIN}, {EPOLL, POLLIN}, {MASTER, POLLOUT}};
static struct flock lock = {.l_type = F_WRLCK, .l_len = 10};
static int rights[] = {CMSG_LEN(8), 0, SOL_SOCKET, SCM_RIGHTS, FAR, EPOLL};
static struct msghdr message = {
    .msg_iov = parts, .msg_iovlen = 1, .msg_control = rights, .msg_controllen = sizeof rights};
static struct sembuf operations[] = {{0, 1, SEM_UNDO}, {1, -1, SEM_UNDO}, {2, 0}, {1, 2}};
static long typed_message[] = {1, 2, 3};
static uint64_t how[] = {O_RDONLY, 0, 16}; // RESOLVE_IN_ROOT
static uint32_t capability_header[] = {0x20080522, 0};
static uint64_t futexes[][3] = {{0, SMALL, 2}, {0, ARENA + PAGE, 2}};
static struct sigevent notification = {.sigev_signo = SIGUSR1};

static const struct call openings[] = {
    {SYS_epoll_ctl, {EPOLL, EPOLL_CTL_ADD, PIPE_IN, AT(&interest)}},
    {SYS_epoll_ctl, {OUTER_EPOLL, EPOLL_CTL_ADD, EPOLL, AT(&interest)}},
    {SYS_epoll_ctl, {EPOLL, EPOLL_CTL_DEL, PIPE_IN, AT(&interest)}},
    {SYS_epoll_wait, {EPOLL, ARENA, 4, 0}},
    {SYS_ppoll, {AT(polled), COUNT(polled), AT(&soon), SMALL, 8}},
    {SYS_pselect6, {16, SMALL, SMALL + 8, SMALL + 16, AT(&soon)}},
    {SYS_ioctl, {MASTER, TCSETS, ARENA}},
    {SYS_ioctl, {MASTER, TIOCSCTTY}},
    {SYS_ioctl, {MASTER, TIOCGPTPEER, O_RDWR}},
    {SYS_ioctl, {PIPE_OUT, FIONREAD, ARENA}},
    {SYS_fcntl, {REGULAR, F_SETLK, AT(&lock)}},
    {SYS_fcntl, {MEMORY, F_SETLEASE, F_WRLCK}},
    {SYS_fcntl, {DIRECTORY, F_NOTIFY, DN_CREATE | DN_RENAME | DN_MULTISHOT}},
    {SYS_fcntl, {PIPE_IN, F_SETPIPE_SZ, PAGE}},
    {SYS_writev, {MASTER, AT(parts), 2}},
    {SYS_writev, {PIPE_IN, AT(parts), 2}},
    {SYS_pwritev, {REGULAR, AT(parts), 2, PAGE}},
    {SYS_readv, {PIPE_OUT, AT(parts), 2}},
    {SYS_splice, {REGULAR, 0, PIPE_IN, 0, PAGE}},
    {SYS_sendfile, {MEMORY, REGULAR, 0, PAGE}},
    {SYS_copy_file_range, {REGULAR, 0, MEMORY, 0, PAGE}},
    {SYS_fallocate, {REGULAR, 0, 0, PAGE}},
    {SYS_ftruncate, {MEMORY, 2 * PAGE}},
    {SYS_getdents64, {DIRECTORY, ARENA, PAGE}},
    {SYS_renameat2, {HERE, AT("a"), DIRECTORY, AT("a")}},
    {SYS_linkat, {HERE, AT("b"), DIRECTORY, AT("b")}},
    {SYS_symlinkat, {AT(".."), DIRECTORY, AT("link")}},
    {SYS_mknodat, {DIRECTORY, AT("fifo"), S_IFIFO | 0666}},
    {SYS_unlinkat, {DIRECTORY, AT("b")}},
    {SYS_setxattr, {AT("b"), AT("user.a"), ARENA, 16}},
    {SYS_inotify_add_watch, {NOTIFY, AT("d"), IN_ALL_EVENTS}},
    {SYS_mmap, {SPARE, 4 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_FIXED, REGULAR}},
    {SYS_mmap, {ARENA + PAGE, 2 * PAGE, READ_WRITE, MAP_SHARED | MAP_FIXED, MEMORY}},
    {SYS_mmap, {ARENA, 4 * PAGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED}},
    {SYS_mremap, {ARENA, 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, SPARE}},
    {SYS_mprotect, {ARENA + PAGE, 2 * PAGE, PROT_READ}},
    {SYS_madvise, {ARENA, 4 * PAGE, MADV_DONTNEED}},
    {SYS_madvise, {ARENA + PAGE, 2 * PAGE, MADV_REMOVE}},
    {SYS_madvise, {ARENA, 4 * PAGE, 23}}, // MADV_POPULATE_WRITE
    {SYS_remap_file_pages, {ARENA + PAGE, PAGE, 0, 1}},
    {SYS_munmap, {ARENA + PAGE, PAGE}},
    {SYS_timerfd_settime, {TIMER, 0, AT(&soon)}},
    {SYS_timer_create, {CLOCK_MONOTONIC, 0, ARENA}},
    {SYS_timer_settime, {0, 0, AT(&soon)}},
    {SYS_signalfd4, {SIGNALS, SMALL, 8}},
    {SYS_rt_sigtimedwait, {ARENA, ARENA + PAGE, AT(&soon), 8}},
    {SYS_futex, {SMALL, 4, 1, 1, SMALL + 8}},               // FUTEX_CMP_REQUEUE
    {449, {AT(futexes), 2, 0, AT(&soon), CLOCK_MONOTONIC}}, // futex_waitv
    {SYS_set_robust_list, {ARENA, 24}},
    {SYS_bind, {LISTENER, AT(&address), 7}},
    {SYS_listen, {LISTENER, 2}},
    {SYS_connect, {CLIENT, AT(&address), 7}},
    {SYS_accept4, {LISTENER}},
    {SYS_setsockopt, {NEAR, SOL_SOCKET, SO_SNDBUF, SMALL, 4}},
    {SYS_sendmsg, {NEAR, AT(&message), MSG_DONTWAIT}},
    {SYS_recvmsg, {FAR, AT(&message), MSG_DONTWAIT}},
    {SYS_sendto, {NEAR, ARENA, 2, MSG_OOB | MSG_DONTWAIT}},
    {SYS_recvfrom, {FAR, ARENA, 1, MSG_OOB}},
    {SYS_sysfs, {2, 1, ARENA}},
    {SYS_ustat, {2, ARENA}},
    {SYS_ioctl, {MASTER, TCSETA, ARENA}},
    {SYS_fchmod, {PIPE_IN, 0666}},
    {SYS_openat2, {DIRECTORY, AT("link"), AT(how), sizeof how}},
    {SYS_getdents, {DIRECTORY, ARENA, PAGE}},
    {SYS_fsetxattr, {MEMORY, AT("user.a"), ARENA, 16}},
    {SYS_flistxattr, {MEMORY, ARENA, PAGE}},
    {SYS_fremovexattr, {MEMORY, AT("user.a")}},
    {SYS_capset, {AT(capability_header), SMALL}},
    {SYS_sched_setattr, {0, SMALL}},
    {SYS_membarrier, {2}},
    {SYS_clone3, {SMALL, 64}},
    {SYS_pidfd_getfd, {PROCESS, FAR}},
    {SYS_pidfd_send_signal, {PROCESS, SIGUSR1}},
    {SYS_semop, {SEMAPHORES, AT(operations), 1}},
    {SYS_semtimedop, {SEMAPHORES, AT(operations + 1), 3, AT(&soon)}},
    {SYS_semctl, {SEMAPHORES, 1, SETVAL, 1}},
    {SYS_msgsnd, {MESSAGES, AT(typed_message), 16, IPC_NOWAIT}},
    {SYS_msgrcv, {MESSAGES, ARENA, PAGE}},
    {SYS_msgctl, {MESSAGES, IPC_STAT, ARENA}},
    {SYS_mq_timedsend, {QUEUE, ARENA, 100, 1, AT(&soon)}},
    {SYS_mq_timedreceive, {QUEUE, ARENA, 2 * PAGE}},
    {SYS_mq_notify, {QUEUE, AT(&notification)}},
};

static struct call with_ids(struct call call) {
  uint64_t *id = &call.arguments[0];
  *id = *id == SEMAPHORES ? (uint64_t)semaphores : *id == MESSAGES ? (uint64_t)messages : *id;
  return call;
}

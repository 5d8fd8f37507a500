// A hog takes all that it can get of one kind of thing, and must be refused with Linux's error. Its parent, which is
// the largest process, then goes about its business as if nothing had happened.
//
//     hoarding KIND USER [MIB]
//
// With MIB, the parent goes on to touch up to that much memory, for which the hog must be killed.
#include "../../support/check.h"

#include <fcntl.h>
#include <mqueue.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/xattr.h>

#define MIB (1 << 20)
#define UNTIL_REFUSED(step, error)                                                                                     \
  do {                                                                                                                 \
    while (step)                                                                                                       \
      ;                                                                                                                \
    CHECK(errno == (error));                                                                                           \
  } while (0)

static char block[1 << 16], name[32];
static int ends[2], counter;

static const char *next_name(const char *directory) { return sprintf(name, "%s/%d", directory, counter++), name; }

static int fill_new_pipe(void) {
  return pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], block, sizeof block) != -1 && close(ends[1]) == 0;
}

static void pipes(void) { UNTIL_REFUSED(fill_new_pipe(), ENOMEM); }

static void sockets(void) {
  while (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0)
    while (write(ends[0], block, sizeof block) > 0)
      ;
  CHECK(errno == ENOMEM || errno == ENOBUFS);
}

static void descriptions(void) { UNTIL_REFUSED(eventfd(0, 0) >= 0, ENOMEM); }

static void terminals(void) { UNTIL_REFUSED(open("/dev/ptmx", O_RDWR) >= 0, ENOMEM); }

static void snapshots(void) {
  UNTIL_REFUSED((ends[0] = open("/proc/self/limits", O_RDONLY)) >= 0 && read(ends[0], block, 1) == 1, ENOMEM);
}

static void interests(void) {
  int epoll = epoll_create1(0), watched = eventfd(1, 0);
  UNTIL_REFUSED((ends[0] = dup(watched)) >= 0 &&
                    epoll_ctl(epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN}) == 0,
                ENOMEM);
}

static void watches(void) {
  int instances[1000];
  for (int i = 0; i < 1000; i++)
    CHECK((instances[i] = inotify_init()) >= 0);
  for (int i = 0;; i = (i + 1) % 1000) {
    CHECK(i > 0 || mkdir(next_name("."), 0777) == 0);
    if (inotify_add_watch(instances[i], name, IN_DELETE) < 0)
      break;
  }
  CHECK(errno == ENOSPC);
}

static void events(void) {
  for (int i = 0; i < 100; i++)
    CHECK(inotify_add_watch(ends[0] = inotify_init(), "/tmp", IN_CREATE) > 0);
  UNTIL_REFUSED((ends[0] = creat(next_name("/tmp"), 0600)) >= 0 && close(ends[0]) == 0 && unlink(name) == 0, ENOMEM);
}

static void locks(void) {
  int files[1000];
  for (int i = 0; i < 1000; i++)
    CHECK((files[i] = memfd_create("locked", 0)) >= 0);
  struct flock lock = {.l_type = F_WRLCK, .l_len = 1};
  UNTIL_REFUSED((lock.l_start += 2, fcntl(files[counter++ % 1000], F_SETLK, &lock) == 0), ENOLCK);
}

static void timers(void) {
  timer_t timer;
  UNTIL_REFUSED(timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0, EAGAIN);
}

static void signals(void) {
  sigset_t all;
  CHECK(sigfillset(&all) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
  UNTIL_REFUSED(sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0, EAGAIN);
}

static void unnamed_files(void) {
  int file = memfd_create("hoard", 0);
  UNTIL_REFUSED(write(file, block, sizeof block) > 0, ENOSPC);
  CHECK(pwrite(file, block, sizeof block, 0) == sizeof block);
}

static void file_names(void) { UNTIL_REFUSED(symlink("target", next_name("/tmp")) == 0, ENOSPC); }

static void attributes(void) {
  int file = memfd_create("hoard", 0);
  UNTIL_REFUSED(fsetxattr(file, next_name("user."), block, 4096, 0) == 0, ENOSPC);
}

static void semaphores(void) { UNTIL_REFUSED(semget(IPC_PRIVATE, 1000, 0600) >= 0, ENOMEM); }

static void messages(void) {
  block[0] = 1;
  UNTIL_REFUSED((ends[0] = msgget(IPC_PRIVATE, 0600)) >= 0 && msgsnd(ends[0], block, 8192, 0) == 0, ENOMEM);
}

static void queues(void) {
  struct mq_attr one = {.mq_maxmsg = 1, .mq_msgsize = 8192};
  UNTIL_REFUSED((ends[0] = mq_open(next_name(""), O_RDWR | O_CREAT, 0600, &one)) >= 0 &&
                    mq_send(ends[0], block, 8192, 0) == 0,
                ENOMEM);
}

static void directories(void) { UNTIL_REFUSED(mkdir("d", 0777) == 0 && chdir("d") == 0, ENOSPC); }

static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic int refusals;

static void *call_later(void *call) {
  pthread_rwlock_rdlock(&gate);
  ((void (*)(void))call)();
  CHECK(errno == ENOMEM);
  refusals++;
  for (;;)
    pause();
}

// Threads that are cheap to start all go into a call that holds memory while it waits.
static void block_threads_in(void (*call)(void)) {
  pthread_t thread;
  pthread_attr_t small;
  CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16 << 10) == 0);
  pthread_rwlock_wrlock(&gate);
  while (pthread_create(&thread, &small, call_later, call) == 0)
    ;
  pthread_rwlock_unlock(&gate);
  while (refusals == 0)
    usleep(1000);
}

static int idle[2];

static void call_splice(void) { splice(idle[0], NULL, ends[1], NULL, MIB, 0); }

static void splices(void) {
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, idle) == 0 && pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, MIB) > 0);
  block_threads_in(call_splice);
}

static void call_poll(void) {
  static struct pollfd entries[1024];
  for (int i = 0; i < 1024; i++)
    entries[i] = (struct pollfd){ends[0], POLLIN};
  poll(entries, 1024, -1);
}

static void polls(void) {
  CHECK(pipe(ends) == 0);
  block_threads_in(call_poll);
}

static int rest(void *unused) { return pause(); }

// Processes that share their memory cost nothing but what the LibOS holds for them.
static void clones(void) {
  static char stacks[1024][512] __attribute__((aligned(16)));
  CHECK(dup2(0, 9999) == 9999);
  UNTIL_REFUSED(clone(rest, stacks[++counter], CLONE_VM | SIGCHLD, NULL) > 0, ENOMEM);
}

// What the hog's children leave behind is no less its own.
static void leftovers(void) {
  for (struct sysinfo info; sysinfo(&info) == 0 && info.freeram > info.totalram / 4;) {
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && fcntl(ends[1], F_SETPIPE_SZ, MIB) == MIB);
    CHECK(IN_CHILD(while (write(ends[1], block, sizeof block) > 0)) == 0);
  }
}

static const struct kind {
  const char *name;
  void (*hoard)(void);
} KINDS[] = {
    {"pipes", pipes},           {"sockets", sockets},         {"descriptions", descriptions},
    {"terminals", terminals},   {"snapshots", snapshots},     {"interests", interests},
    {"watches", watches},       {"events", events},           {"locks", locks},
    {"timers", timers},         {"signals", signals},         {"unnamed-files", unnamed_files},
    {"file-names", file_names}, {"directories", directories}, {"splices", splices},
    {"polls", polls},           {"clones", clones},           {"leftovers", leftovers},
    {"attributes", attributes}, {"semaphores", semaphores},   {"messages", messages},
    {"queues", queues},
};

static void touch(size_t size) {
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  memset(memory, 1, size);
}

static void *nothing(void *unused) { return NULL; }

static void go_about_business(void) {
  pthread_t thread;
  int file = open("/dev/shm/own", O_RDWR | O_CREAT, 0600);
  touch(MIB);
  CHECK(write(file, block, sizeof block) == sizeof block && mkdir("own", 0700) == 0);
  CHECK(pipe(ends) == 0 && write(ends[1], block, sizeof block) == sizeof block);
  CHECK(pthread_create(&thread, NULL, nothing, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

int main(int count, char **arguments) {
  const struct kind *kind = KINDS;
  while (strcmp(kind->name, arguments[1]) != 0)
    CHECK(++kind < KINDS + sizeof KINDS / sizeof *KINDS);
  int started[2], done[2];
  CHECK(pipe(started) == 0 && pipe(done) == 0 && chmod(".", 0777) == 0);
  pid_t hog = CHILD({
    struct rlimit many = {1 << 20, 1 << 20};
    CHECK(setrlimit(RLIMIT_NOFILE, &many) == 0 && setrlimit(RLIMIT_SIGPENDING, &many) == 0);
    CHECK(setrlimit(RLIMIT_MSGQUEUE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0);
    CHECK(setuid(atoi(arguments[2])) == 0 && read(started[0], block, 1) == 1);
    kind->hoard();
    CHECK(write(done[1], "x", 1) == 1);
    for (;;)
      pause();
  });
  touch(4 * MIB);
  CHECK(write(started[1], "x", 1) == 1 && close(done[1]) == 0);
  CHECK(read(done[0], block, 1) == 1);
  go_about_business();
  CHECK(waitpid(hog, NULL, WNOHANG) == 0);

  if (count > 3) {
    // The hog's end closes the pipe.
    for (long left = atol(arguments[3]); poll(&(struct pollfd){done[0], POLLIN}, 1, 1) == 0; touch(MIB))
      CHECK(left-- > 0);
    CHECK(end_of(hog) == -SIGKILL);
    printf("%d\n", hog);
  }
}

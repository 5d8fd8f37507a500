// System V's semaphores and message queues.
#include "calls.h"

#include <sys/msg.h>
#include <sys/sem.h>

#define OPERATE(...)                                                                                                   \
  semop(set, (struct sembuf[]){__VA_ARGS__}, sizeof(struct sembuf[]){__VA_ARGS__} / sizeof(struct sembuf))
// Each test has new objects, which are removed however it ends.
#define RUN_WITH_OBJECTS(test)                                                                                         \
  do {                                                                                                                 \
    CHECK((set = semget(key, 3, IPC_CREAT | IPC_EXCL | 0640)) >= 0 && (queue = msgget(IPC_PRIVATE, 0620)) >= 0);       \
    int end = IN_CHILD(alarm(40); test());                                                                             \
    semctl(set, 0, IPC_RMID);                                                                                          \
    msgctl(queue, IPC_RMID, NULL);                                                                                     \
    CHECK(end == 0);                                                                                                   \
  } while (0)

static key_t key;
static int set, queue;
static struct {
  long type;
  char text[8193];
} message;

static int value(int index) { return semctl(set, index, GETVAL); }

static void await_waiters(int index, int kind, int count) {
  while (semctl(set, index, kind) != count)
    usleep(1000);
}

static int post(long type, const char *text) {
  message.type = type;
  return msgsnd(queue, &message, strlen(strcpy(message.text, text)) + 1, IPC_NOWAIT);
}

static int gets_message(long type, int flags, const char *text) {
  return msgrcv(queue, &message, 100, type, flags) == (ssize_t)strlen(text) + 1 && strcmp(message.text, text) == 0;
}

static void keys_and_permissions(void) {
  struct semid_ds status;
  struct seminfo info;
  CHECK(semget(key, 0, 0) == set && semget(key, 3, IPC_CREAT) == set);
  FAILS(semget(key, 4, 0), EINVAL);
  FAILS(semget(key, 1, IPC_CREAT | IPC_EXCL), EEXIST);
  FAILS(semget(IPC_PRIVATE, 0, 0600), EINVAL);
  FAILS(msgget(key, 0), ENOENT);
  CHECK(semctl(set, 0, IPC_STAT, &status) == 0 && status.sem_nsems == 3 && status.sem_otime == 0);
  CHECK(status.sem_perm.mode == 0640 && status.sem_perm.cuid == 0 && labs(status.sem_ctime - time(NULL)) < 30);
  CHECK(has("/proc/sysvipc/sem", FORMAT("%10d %10d   640          3     0     0     0     0 ", key, set)));
  AS_USER({
    CHECK(semget(key, 0, 0) == set);
    FAILS(semget(key, 0, 0400), EACCES);
    FAILS(value(0), EACCES);
    FAILS(OPERATE({0, 0}), EACCES);
    FAILS(semctl(set, 0, IPC_SET, &status), EPERM);
    FAILS(semctl(set, 0, IPC_RMID), EPERM);
    FAILS(msgctl(queue, IPC_RMID, NULL), EPERM);
    FAILS(post(1, ""), EACCES);
  });
  status.sem_perm.gid = USER;
  CHECK(semctl(set, 0, IPC_SET, &status) == 0);
  AS_USER(CHECK(OPERATE({0, 0}) == 0); FAILS(OPERATE({0, 1}), EACCES); FAILS(semctl(set, 0, SETVAL, 1), EACCES));
  int index = semctl(0, 0, SEM_INFO, &info);
  CHECK(info.semusz >= 1 && info.semaem >= 3 && info.semvmx == 32767);
  while (semctl(index, 0, SEM_STAT, &status) != set)
    CHECK(index-- > 0);
  status.sem_perm.uid = USER;
  CHECK(semctl(set, 0, IPC_SET, &status) == 0);
  AS_USER(CHECK(semctl(set, 0, IPC_RMID) == 0));
  FAILS(semget(key, 0, 0), ENOENT);
  int later = semget(IPC_PRIVATE, 1, 0600);
  FAILS(value(0), EINVAL);
  CHECK(later != set && semctl(later, 0, IPC_RMID) == 0);
}

static void all_or_nothing(void) {
  unsigned short values[] = {1, 0, 32767};
  CHECK(semctl(set, 0, SETALL, values) == 0);
  FAILS(OPERATE({0, -1, SEM_UNDO}, {1, -1, IPC_NOWAIT}), EAGAIN);
  FAILS(OPERATE({0, 5}, {2, 1}), ERANGE);
  FAILS(OPERATE({3, 1}), EFBIG);
  FAILS(semop(set, BAD, 1), EFAULT);
  FAILS(semop(set, BAD, 0), EINVAL);
  FAILS(semop(set, BAD, 1 << 20), E2BIG);
  FAILS(semctl(set, 0, SETVAL, 32768), ERANGE);
  FAILS(semctl(set, 0, SETALL, (unsigned short[]){9, 9, 40000}), ERANGE);
  FAILS(value(3), EINVAL);
  FAILS(semtimedop(set, &(struct sembuf){1, -1}, 1, &(struct timespec){0, 1000000}), EAGAIN);
  CHECK(OPERATE({1, 2}, {1, -1}, {0, -1}, {0, 0}) == 0 && semctl(set, 1, GETPID) == getpid());
  CHECK(semctl(set, 0, GETALL, values) == 0 && values[0] == 0 && values[1] == 1 && values[2] == 32767);
}

static void waiting(void) {
  CHECK(semctl(set, 2, SETVAL, 1) == 0);
  pid_t second = CHILD(CHECK(OPERATE({1, -1}, {2, -1}) == 0));
  await_waiters(1, GETNCNT, 1);
  pid_t first = CHILD(CHECK(OPERATE({0, -1}, {1, 1}) == 0)), watcher = CHILD(CHECK(OPERATE({2, 0}) == 0));
  await_waiters(0, GETNCNT, 1);
  await_waiters(2, GETZCNT, 1);
  // The whole chain has run when the call returns, so the zero need not last.
  CHECK(OPERATE({0, 1}) == 0 && value(2) == 0 && OPERATE({2, 1}) == 0);
  CHECK(end_of(first) == 0 && end_of(second) == 0 && end_of(watcher) == 0);

  catch_signal(SIGUSR1, SA_RESTART);
  pid_t child = CHILD(FAILS(OPERATE({0, -1}), EINTR); FAILS(OPERATE({1, -1}), EIDRM));
  await_waiters(0, GETNCNT, 1);
  CHECK(kill(child, SIGUSR1) == 0);
  await_waiters(1, GETNCNT, 1);
  CHECK(semctl(set, 0, GETNCNT) == 0 && semctl(set, 0, IPC_RMID) == 0 && end_of(child) == 0);
}

static void undoing(void) {
  CHECK(semctl(set, 0, SETVAL, 1) == 0);
  pid_t holder =
      CHILD(CHECK(OPERATE({0, -1, SEM_UNDO}, {1, 5, SEM_UNDO}, {2, 5, SEM_UNDO}) == 0 && IN_CHILD() == 0); pause());
  CHECK(OPERATE({1, -3}) == 0 && semctl(set, 2, SETVAL, 7) == 0 && value(0) == 0);
  CHECK(kill(holder, SIGKILL) == 0 && OPERATE({0, -1}) == 0 && end_of(holder) == -SIGKILL);
  CHECK(value(1) == 0 && value(2) == 7);
}

static void choosing_messages(void) {
  struct msqid_ds status;
  CHECK(post(3, "c") == 0 && post(2, "b") == 0 && post(1, "a") == 0 && post(1, "again") == 0 && post(4, "long") == 0);
  CHECK(msgctl(queue, IPC_STAT, &status) == 0 && status.msg_qnum == 5 && status.msg_cbytes == 17 &&
        status.msg_lspid == getpid());
  CHECK(has("/proc/sysvipc/msg", FORMAT(" %10d   620          17          5 ", queue)));
  CHECK(gets_message(-2, 0, "a") && message.type == 1 && gets_message(3, MSG_EXCEPT, "b") && gets_message(0, 0, "c"));
  FAILS(msgrcv(queue, &message, 100, 9, IPC_NOWAIT), ENOMSG);
  FAILS(msgrcv(queue, &message, 2, 4, 0), E2BIG);
  CHECK(msgrcv(queue, &message, 2, 4, MSG_NOERROR) == 2 && gets_message(LONG_MIN, 0, "again"));
  FAILS(post(0, ""), EINVAL);
  FAILS(msgsnd(queue, BAD, 1, 0), EFAULT);
  FAILS(msgrcv(queue, &message, -1, 0, 0), EINVAL);
  message.type = 1;
  FAILS(msgsnd(queue, &message, atol(text_of("/proc/sys/kernel/msgmax")) + 1, 0), EINVAL);
}

static void full_and_empty_queues(void) {
  struct msqid_ds status;
  CHECK(msgctl(queue, IPC_STAT, &status) == 0);
  status.msg_qbytes = 4;
  status.msg_perm.uid = USER;
  CHECK(msgctl(queue, IPC_SET, &status) == 0 && post(1, "abc") == 0);
  AS_USER(status.msg_qbytes = 1 << 30; FAILS(msgctl(queue, IPC_SET, &status), EPERM));
  FAILS(post(1, ""), EAGAIN);
  pid_t sender = CHILD(message.type = 2; strcpy(message.text, "def"); CHECK(msgsnd(queue, &message, 4, 0) == 0));
  wait_until_asleep(sender);
  CHECK(gets_message(1, 0, "abc") && gets_message(2, 0, "def") && end_of(sender) == 0);
  pid_t receiver = CHILD(FAILS(msgrcv(queue, &message, 100, 0, 0), EIDRM));
  wait_until_asleep(receiver);
  CHECK(msgctl(queue, IPC_RMID, NULL) == 0 && end_of(receiver) == 0);
}

// Linux lets one user take every id.
static void ids_are_kept_for_others(void) {
  AS_USER(while (msgget(IPC_PRIVATE, 0600) >= 0); CHECK(errno == ENOSPC));
  CHECK(msgget(IPC_PRIVATE, 0600) >= 0);
}

int main(void) {
  key = 0x0CC10000 ^ getpid();
  RUN_WITH_OBJECTS(keys_and_permissions);
  RUN_WITH_OBJECTS(all_or_nothing);
  RUN_WITH_OBJECTS(waiting);
  RUN_WITH_OBJECTS(undoing);
  RUN_WITH_OBJECTS(choosing_messages);
  RUN_WITH_OBJECTS(full_and_empty_queues);
  if (is_libos())
    RUN(ids_are_kept_for_others);
}

// System V's shared memory, and locking pages.
#include "sharing.h"

#include <sys/resource.h>
#include <sys/shm.h>

static struct shmid_ds status_of(int id) {
  struct shmid_ds status;
  CHECK(shmctl(id, IPC_STAT, &status) == 0);
  return status;
}

static void segments(void) {
  key_t key = 0x4F430000 + getpid();
  FAILS(shmget(key, 0, IPC_CREAT | 0600), EINVAL);
  int id = shmget(key, PAGE + 1, IPC_CREAT | IPC_EXCL | 0600);
  CHECK(id >= 0 && shmget(key, 1, 0) == id && status_of(id).shm_nattch == 0 && status_of(id).shm_segsz == PAGE + 1);
  FAILS(shmget(key, 2 * PAGE, 0), EINVAL);
  CHECK(IN_CHILD(((char *)shmat(id, NULL, 0))[PAGE] = 1) == 0);

  char *first = shmat(id, NULL, 0), *second = shmat(id, NULL, SHM_RDONLY);
  first[5] = 2;
  CHECK(second[PAGE] == 1 && second[5] == 2 && status_of(id).shm_lpid == getpid());
  FAULTS(SIGSEGV, SEGV_ACCERR, second, *(volatile char *)second = 0);
  FAILS(mprotect(second, PAGE, RW), EACCES);
  FAILS(shmat(id, first, 0), EINVAL);
  FAILS(shmat(id, first + 1, 0), EINVAL);
  FAILS(shmdt(first + PAGE), EINVAL);
  FAILS(shmdt(map_shared(PAGE)), EINVAL);
  CHECK(IN_CHILD(CHECK(status_of(id).shm_nattch == 4)) == 0 && status_of(id).shm_nattch == 2);
  if (geteuid() == 0)
    CHECK(IN_CHILD(CHECK(setuid(1000) == 0); FAILS(shmat(id, NULL, SHM_RDONLY), EACCES);
                   FAILS(shmctl(id, IPC_RMID, NULL), EPERM)) == 0);

  // A removed segment loses its key at once, and its id with its last attachment.
  CHECK(shmctl(id, IPC_RMID, NULL) == 0 && status_of(id).shm_perm.mode == (SHM_DEST | 0600));
  FAILS(shmget(key, 1, 0), ENOENT);
  CHECK(shmdt(second) == 0 && shmat(id, second + 1, SHM_RND) == second && second[5] == 2);
  CHECK(shmdt(first) == 0 && shmdt(second) == 0);
  FAILS(shmat(id, NULL, 0), EINVAL);
}

static void locking(void) {
  char *pages = map(4 * PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
  unsigned char present[2];
  CHECK(mlock(pages + 1, PAGE) == 0 && mincore(pages, 2 * PAGE, present) == 0 && present[0] & present[1] & 1);
  FAILS(madvise(pages, PAGE, MADV_DONTNEED), EINVAL);
  CHECK(IN_CHILD(CHECK(madvise(pages, PAGE, MADV_DONTNEED) == 0)) == 0);
  CHECK(munlock(pages, 2 * PAGE) == 0 && madvise(pages, PAGE, MADV_DONTNEED) == 0 &&
        munmap(pages + 3 * PAGE, PAGE) == 0);
  FAILS(mlock(pages + 3 * PAGE, 1), ENOMEM);
  FAILS(mlockall(0), EINVAL);

  CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * PAGE, 2 * PAGE}) == 0 && (geteuid() != 0 || setuid(1000) == 0));
  FAILS(mlock(pages, 3 * PAGE), ENOMEM);
  CHECK(mlock(pages, 2 * PAGE) == 0 && mlockall(MCL_FUTURE) == 0);
  FAILS(mmap(NULL, PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0), EAGAIN);
  CHECK(munlockall() == 0);
  map(3 * PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
}

int main(void) {
  segments();
  locking();
}

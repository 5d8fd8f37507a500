/* Readers, writers, truncations and syncs of the same files, all at once. */
#include "../../files.h"
#include <pthread.h>
#include <stdatomic.h>

enum { WRITERS = 4, READERS = 3, ROUNDS = 40, RECORD = 3 * PAGE + 24, RECORDS = 16 };
enum { STEADY_SIZE = 6 << 20, PIECE = 100000, CUT_SIZE = 40 * PAGE + 123 };

static int steady, shared, cut;
static atomic_int writers_left = WRITERS + 1;
/* For each record of the shared file, the last version whose write has returned. */
static atomic_uchar written[RECORDS];

/* It is never zero, and differs between the same places of nearby blocks. */
static unsigned char byte_at(size_t offset) { return 1 + offset % 251; }

static void write_pattern(int fd, size_t start, size_t end) {
  unsigned char *bytes = malloc(end - start);
  for (size_t offset = start; offset < end; offset++)
    bytes[offset - start] = byte_at(offset);
  CHECK(pwrite(fd, bytes, end - start, start) == (ssize_t)(end - start));
  free(bytes);
}

/* Writes each version of its own records, and a file of its own that comes and goes. */
static void *write_and_sync(void *argument) {
  long writer = (long)argument;
  unsigned char record[RECORD], seen[RECORD];
  for (int version = 1; version <= ROUNDS; version++) {
    memset(record, version, RECORD);
    for (int number = writer; number < RECORDS; number += WRITERS) {
      CHECK(pwrite(shared, record, RECORD, number * RECORD) == RECORD);
      written[number] = version;
      CHECK(pread(shared, seen, RECORD, number * RECORD) == RECORD && memcmp(seen, record, RECORD) == 0);
    }
    const char *name = FORMAT("own-%ld", writer);
    put(name, "text");
    OK(version % 8 ? fsync(shared) : syncfs(shared));
    CHECK(status_of(name).st_size == 4 && unlink(name) == 0);
  }
  writers_left--;
  return NULL;
}

/* The file never has holes, and its freed blocks soon hold something else. */
static void *cut_and_regrow(void *unused) {
  unsigned seed = 1;
  for (int round = 0; round < 2 * ROUNDS; round++) {
    size_t size = rand_r(&seed) % CUT_SIZE;
    CHECK(ftruncate(cut, size) == 0 && status_of_fd(cut).st_size == (off_t)size);
    write_pattern(cut, size, CUT_SIZE);
    if (round % 2)
      OK(fdatasync(cut));
  }
  writers_left--;
  return unused;
}

static void *read_all_three(void *argument) {
  unsigned seed = (long)argument;
  unsigned char *seen = malloc(PIECE);
  do {
    size_t start = rand_r(&seed) % (STEADY_SIZE - PIECE);
    CHECK(pread(steady, seen, PIECE, start) == PIECE);
    for (size_t index = 0; index < PIECE; index++)
      CHECK(seen[index] == byte_at(start + index));

    /* Linux may show a part of a write that is under way, but nothing older than one that has returned. */
    int number = rand_r(&seed) % RECORDS, oldest = written[number];
    CHECK(pread(shared, seen, RECORD, number * RECORD) == RECORD);
    int newest = written[number] + 1;
    for (size_t index = 0; index < RECORD; index++)
      CHECK(seen[index] >= oldest && seen[index] <= newest);

    /* It may also show the zeros that a truncation is just leaving. */
    start = rand_r(&seed) % CUT_SIZE;
    ssize_t count = pread(cut, seen, PIECE, start);
    CHECK(count >= 0 && start + count <= CUT_SIZE);
    for (ssize_t index = 0; index < count; index++)
      CHECK(seen[index] == byte_at(start + index) || seen[index] == 0);
    sched_yield();
  } while (writers_left > 0);
  return NULL;
}

int main(void) {
  steady = must_open("steady", O_RDWR | O_CREAT);
  shared = must_open("shared", O_RDWR | O_CREAT);
  cut = must_open("cut", O_RDWR | O_CREAT);
  write_pattern(steady, 0, STEADY_SIZE);
  write_pattern(cut, 0, CUT_SIZE);
  CHECK(ftruncate(shared, RECORDS * RECORD) == 0 && fsync(steady) == 0);

  pthread_t threads[READERS + WRITERS + 1];
  for (long index = 0; index < WRITERS; index++)
    CHECK(pthread_create(&threads[index], NULL, write_and_sync, (void *)index) == 0);
  for (long index = WRITERS; index < WRITERS + READERS; index++)
    CHECK(pthread_create(&threads[index], NULL, read_all_three, (void *)index) == 0);
  CHECK(pthread_create(&threads[READERS + WRITERS], NULL, cut_and_regrow, NULL) == 0);
  for (size_t index = 0; index < sizeof threads / sizeof *threads; index++)
    CHECK(pthread_join(threads[index], NULL) == 0);

  static unsigned char last[RECORDS * RECORD + 1];
  CHECK(pread(shared, last, sizeof last, 0) == RECORDS * RECORD);
  for (size_t index = 0; index < RECORDS * RECORD; index++)
    CHECK(last[index] == ROUNDS);
  CHECK(pread(cut, last, sizeof last, 0) == CUT_SIZE);
  for (size_t index = 0; index < CUT_SIZE; index++)
    CHECK(last[index] == byte_at(index));
}

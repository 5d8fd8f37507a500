/* files COUNT write | read | reread SIZE_MIB      one large file; an operation is one MiB
 * files COUNT reread-beside-syncs SIZE_MIB        the same, while another thread writes and syncs without a pause
 * files COUNT sync WRITERS                        a file for each thread; an operation is a small write and an fsync
 * files COUNT overwrite BYTES KIB                 as UnixBench's fstime: writes of that size, round a file of that size
 * files COUNT create | stat FILES | unlink FILES  small files in one directory; an operation is one file
 *
 * `read` needs the file that `write` made. The other cases make what they need before the timing starts. */
#include "timing.h"
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

enum { MIB = 1 << 20, SMALL_FILE_SIZE = 100, MAX_WRITERS = 64 };

static long buffer[(64 << 10) / sizeof(long)];
static int large_file;
static long large_file_mib, small_files;

static void write_mib(long index) {
  buffer[0] = index;
  for (long done = 0; done < MIB; done += sizeof buffer)
    CHECK(write(large_file, buffer, sizeof buffer) == sizeof buffer);
}

/* Reads the next MiB, and starts again at the end of the file. */
static void read_mib(long index) {
  index %= large_file_mib;
  if (index == 0)
    CHECK(lseek(large_file, 0, SEEK_SET) == 0);
  for (long done = 0; done < MIB; done += sizeof buffer)
    CHECK(read(large_file, buffer, sizeof buffer) == sizeof buffer && buffer[0] == index);
}

static void sync_large_file(long) { CHECK(fsync(large_file) == 0); }

static long time_write(long mib) {
  memset(buffer, 0xA5, sizeof buffer);
  CHECK((large_file = open("large", O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0);
  large_file_mib = mib;
  long elapsed = repeat(write_mib, mib);
  return elapsed + repeat(sync_large_file, 1);
}

static void create_small(long index) {
  int file = open(numbered_name(index), O_WRONLY | O_CREAT | O_EXCL, 0600);
  CHECK(file >= 0 && write(file, buffer, SMALL_FILE_SIZE) == SMALL_FILE_SIZE && close(file) == 0);
}

static void stat_small(long index) {
  struct stat status;
  CHECK(stat(numbered_name(index % small_files), &status) == 0 && status.st_size == SMALL_FILE_SIZE);
}

static void unlink_small(long index) { CHECK(unlink(numbered_name(index)) == 0); }

/* The writers share this count, so that none is left to finish alone. */
static atomic_long syncs_left;
static pthread_t writers[MAX_WRITERS];

static void *append_and_sync(void *file) {
  static const char record[SMALL_FILE_SIZE];
  while (syncs_left-- > 0)
    CHECK(write((long)file, record, sizeof record) == sizeof record && fsync((long)file) == 0);
  return NULL;
}

static void start_writers(long count, long syncs) {
  CHECK(count <= MAX_WRITERS);
  syncs_left = syncs;
  for (long index = 0; index < count; index++) {
    long file = open(numbered_name(index), O_WRONLY | O_CREAT | O_APPEND, 0600);
    CHECK(file >= 0 && pthread_create(&writers[index], NULL, append_and_sync, (void *)file) == 0);
  }
}

static void join_writers(long count) {
  for (long index = 0; index < count; index++)
    CHECK(pthread_join(writers[index], NULL) == 0);
}

static long time_syncs(long count, long syncs) {
  long start = now();
  start_writers(count, syncs);
  join_writers(count);
  return now() - start;
}

static long time_reread_beside_syncs(long mib) {
  start_writers(1, LONG_MAX);
  while (syncs_left > LONG_MAX - 2)
    usleep(100);
  long elapsed = repeat(read_mib, mib);
  syncs_left = 0;
  join_writers(1);
  return elapsed;
}

static long piece, pieces;

static void overwrite(long index) {
  if (index % pieces == 0)
    CHECK(lseek(large_file, 0, SEEK_SET) == 0);
  buffer[0] = index;
  CHECK(write(large_file, buffer, piece) == piece);
}

static long run_case(const char *name, long count, long size, long limit) {
  if (strcmp(name, "overwrite") == 0) {
    CHECK((large_file = creat("large", 0600)) >= 0);
    piece = size;
    pieces = (limit << 10) / size;
    return repeat(overwrite, count);
  }
  if (strcmp(name, "write") == 0)
    return time_write(count);
  if (strcmp(name, "read") == 0) {
    CHECK((large_file = open("large", O_RDONLY)) >= 0);
    large_file_mib = count;
    return repeat(read_mib, count);
  }
  if (strcmp(name, "reread") == 0 || strcmp(name, "reread-beside-syncs") == 0) {
    time_write(size);
    repeat(read_mib, 2 * size);
    return strcmp(name, "reread") == 0 ? repeat(read_mib, count) : time_reread_beside_syncs(count);
  }
  if (strcmp(name, "sync") == 0) {
    /* The first round creates the files. */
    time_syncs(size, size);
    return time_syncs(size, count);
  }
  if (strcmp(name, "create") == 0)
    return repeat(create_small, count);
  CHECK(strcmp(name, "stat") == 0 || strcmp(name, "unlink") == 0);
  small_files = size;
  repeat(create_small, small_files);
  return repeat(strcmp(name, "stat") == 0 ? stat_small : unlink_small, count);
}

int main(int argc, char **argv) {
  CHECK(argc >= 3);
  printf("%ld\n", run_case(argv[2], atol(argv[1]), argc > 3 ? atol(argv[3]) : 0, argc > 4 ? atol(argv[4]) : 0));
}

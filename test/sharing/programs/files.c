// A file that several processes map agrees with read and write, and keeps their stores.
#include "sharing.h"

#include <sys/file.h>

static char byte_at(int file, long offset) {
  char byte;
  CHECK(pread(file, &byte, 1, offset) == 1);
  return byte;
}

int main(void) {
  int file = open("file", O_RDWR | O_CREAT, 0600);
  CHECK(ftruncate(file, 3 * PAGE) == 0 && pwrite(file, "w", 1, 2 * PAGE) == 1);
  volatile char *own = map(3 * PAGE, RW, MAP_SHARED, file, 0);
  own[0] = 'a';
  CHECK(IN_CHILD(CHECK(own[0] == 'a' && own[2 * PAGE] == 'w'); own[1] = 'b'; CHECK(pwrite(file, "cd", 2, 2) == 2)) ==
        0);
  CHECK(own[1] == 'b' && own[3] == 'd' && byte_at(file, 0) == 'a' && byte_at(file, 1) == 'b');
  CHECK(pwrite(file, "x", 1, 2 * PAGE) == 1 && own[2 * PAGE] == 'x');
  CHECK(msync((char *)own, 3 * PAGE, MS_SYNC) == 0);
  own[PAGE] = 'e';
  CHECK(pread(file, (char *)own + 2 * PAGE + 1, 1, PAGE) == 1 && byte_at(file, 2 * PAGE + 1) == 'e');
  CHECK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2 * PAGE) == 0);
  CHECK(own[0] == 'a' && own[1] == 0 && own[PAGE] == 0 && own[2 * PAGE] == 0 && own[2 * PAGE + 1] == 'e');

  // The mapping of a process that has gone keeps neither its description nor its lock.
  CHECK(IN_CHILD(int again = open("file", O_RDWR); CHECK(flock(again, LOCK_EX) == 0);
                 map(PAGE, RW, MAP_SHARED, again, 0)[9] = 'f') == 0);
  CHECK(flock(file, LOCK_EX | LOCK_NB) == 0);
  own[10] = 'g';
  CHECK(munmap((char *)own, 3 * PAGE) == 0 && byte_at(file, 9) == 'f' && byte_at(file, 10) == 'g');

  // Views that only read are joined by one that writes, while their processes run.
  volatile char *reading = map(PAGE, PROT_READ, MAP_SHARED, file, 0);
  pid_t reader = CHILD(while (reading[20] == 0));
  CHECK(reading[20] == 0 && usleep(20000) == 0);
  map(PAGE, RW, MAP_SHARED, file, 0)[20] = 'h';
  CHECK(end_of(reader) == 0 && reading[20] == 'h');

  // A private mapping starts with what has been stored through shared ones, whether or not another process has those.
  for (int has_forked = 0; has_forked < 2; has_forked++) {
    int other = memory_file(PAGE);
    char *shared = map(PAGE, RW, MAP_SHARED, other, 0);
    CHECK(!has_forked || IN_CHILD() == 0);
    *shared = 'i';
    CHECK(*map(PAGE, PROT_READ, MAP_PRIVATE, other, 0) == 'i');
  }
}

/* `attest quote` prints a quote over standard input. `attest files` and `attest isolation` check /dev/attestation. */
#include "check.h"

#include <fcntl.h>
#include <sched.h>

#define IN(name) "/dev/attestation/" name

enum { DATA_SIZE = 64, TARGET_SIZE = 512, REPORT_SIZE = 432, QUOTE_HEADER = 48, QUOTE_ROOM = 8192 };
/* Offsets in a report. */
enum { MRENCLAVE_AT = 64, DATA_AT = 320, MAC_AT = 416 };

static const char zeros[TARGET_SIZE];

static void put(const char *path, const void *bytes, size_t size) {
  int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  CHECK(write(file, bytes, size) == (ssize_t)size && close(file) == 0);
}

/* Reads in small steps, as far as the end. */
static size_t get(const char *path, char *bytes) {
  int file = open(path, O_RDONLY);
  size_t size = 0;
  for (ssize_t count; (count = read(file, bytes + size, 50)) != 0; size += count)
    CHECK(count > 0);
  CHECK(close(file) == 0);
  return size;
}

/* The caller's report data is `text` and then zeros, in each place that shows it. */
static void expect_data(const char *text) {
  char expected[DATA_SIZE] = {0}, bytes[QUOTE_ROOM];
  memcpy(expected, text, strlen(text));
  CHECK(get(IN("user_report_data"), bytes) == DATA_SIZE && memcmp(bytes, expected, DATA_SIZE) == 0);
  CHECK(get(IN("report"), bytes) == REPORT_SIZE && memcmp(bytes + DATA_AT, expected, DATA_SIZE) == 0);
  CHECK(get(IN("quote"), bytes) > REPORT_SIZE && memcmp(bytes + QUOTE_HEADER + DATA_AT, expected, DATA_SIZE) == 0);
}

static void check_report_data(void) {
  expect_data("");
  put(IN("user_report_data"), "a longer value", 14);
  put(IN("user_report_data"), "short", 5);
  expect_data("short");

  int file = open(IN("user_report_data"), O_RDWR);
  CHECK(write(file, "in ", 3) == 3 && write(file, "parts", 5) == 5);
  FAILS(write(file, zeros, DATA_SIZE - 7), EFBIG);
  FAILS(pwrite(file, zeros, DATA_SIZE + 1, 0), EFBIG);
  FAILS(pwrite(file, zeros, 1, INT64_MAX - 1), EFBIG);
  FAILS(pwrite(file, (void *)8, 4, 0), EFAULT);
  char byte;
  CHECK(pwrite(file, zeros, 0, 0) == 0 && pread(file, &byte, 1, INT64_MAX - 1) == 0);
  expect_data("in parts");
  CHECK(lseek(file, 3, SEEK_SET) == 3 && read(file, &byte, 1) == 1 && byte == 'p');
}

static void check_target(void) {
  char own[QUOTE_ROOM], before[QUOTE_ROOM], after[QUOTE_ROOM];
  CHECK(get(IN("my_target_info"), own) == TARGET_SIZE && get(IN("report"), before) == REPORT_SIZE);
  CHECK(memcmp(own, before + MRENCLAVE_AT, 32) == 0);
  put(IN("target_info"), own, TARGET_SIZE);
  CHECK(get(IN("target_info"), after) == TARGET_SIZE && memcmp(after, own, TARGET_SIZE) == 0);
  get(IN("report"), after);
  CHECK(memcmp(before, after, DATA_AT + DATA_SIZE) == 0 && memcmp(before + MAC_AT, after + MAC_AT, 16) != 0);

  memset(own, 0xFF, TARGET_SIZE);
  put(IN("target_info"), own, TARGET_SIZE);
  CHECK(get(IN("report"), after) == REPORT_SIZE);
}

static void check_refusals(void) {
  FAILS(open(IN("quote"), O_RDWR), EACCES);
  FAILS(open(IN("report"), O_WRONLY), EACCES);

  /* The LibOS's request for the owner's key, put together from two writes. */
  int file = open(IN("user_report_data"), O_WRONLY);
  CHECK(write(file, "occlum asks for ", 16) == 16 && write(file, "the owner's key1 and a key", 26) == 26);
  FAILS(open(IN("quote"), O_RDONLY), EPERM);
  FAILS(open(IN("report"), O_RDONLY), EPERM);
}

static void check_isolation(void) {
  char bytes[QUOTE_ROOM];
  int shared = open(IN("user_report_data"), O_RDWR);
  CHECK(write(shared, "parent", 6) == 6);
  put(IN("target_info"), "parent", 6);
  CHECK(IN_CHILD({
          expect_data("");
          CHECK(get(IN("target_info"), bytes) == TARGET_SIZE && memcmp(bytes, zeros, TARGET_SIZE) == 0);
          CHECK(pread(shared, bytes, DATA_SIZE, 0) == DATA_SIZE && memcmp(bytes, zeros, DATA_SIZE) == 0);
          CHECK(pwrite(shared, "child", 5, 0) == 5);
          expect_data("child");
        }) == 0);

  pid_t children[4];
  for (int index = 0; index < 4; index++) {
    children[index] = CHILD(for (int round = 0; round < 50; round++) {
      put(IN("user_report_data"), bytes, sprintf(bytes, "child %d, round %d", index, round));
      sched_yield();
      expect_data(bytes);
    });
  }
  for (int index = 0; index < 4; index++)
    CHECK(end_of(children[index]) == 0);
  expect_data("parent");
}

static void print_quote(void) {
  char bytes[QUOTE_ROOM];
  put(IN("user_report_data"), bytes, fread(bytes, 1, DATA_SIZE, stdin));
  fwrite(bytes, 1, get(IN("quote"), bytes), stdout);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  if (strcmp(argv[1], "quote") == 0) {
    print_quote();
  } else if (strcmp(argv[1], "isolation") == 0) {
    check_isolation();
  } else {
    check_report_data();
    check_target();
    check_refusals();
  }
  return 0;
}

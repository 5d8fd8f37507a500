// Three runs on one volume. The build of the second has no shields.
#include "puppet.h"

#include <sys/stat.h>

static void write_data(void) {
  int shield = connect_to("shared");
  CHECK(INSIDE(shield, SYS_open, TEXT("/data/key"), N(O_WRONLY | O_CREAT | O_EXCL), N(0600)) == 3);
  CHECK(INSIDE(shield, SYS_write, N(3), TEXT("made"), N(4)) == 4);
}

static void plant(void) {
  FAILS(open("/.occlum-shields/shared/key", O_RDWR), EACCES);
  FAILS(rename("/.occlum-shields", "/moved"), EACCES);
  CHECK(mkdir("/shields", 0777) == 0 && mkdir("/shields/shared", 0777) == 0 && mkdir("/shields/shared/etc", 0777) == 0);
  CHECK(write(creat("/shields/shared/etc/key", 0666), "planted", 7) == 7);
}

static void check_file(int shield, const char *path, const char *expected) {
  char text[16] = {0};
  int file = INSIDE(shield, SYS_open, TEXT(path), N(O_RDONLY));
  CHECK(INSIDE(shield, SYS_read, N(file), BYTES(text), N(sizeof text - 1)) > 0 && strcmp(text, expected) == 0);
}

static void read_data(void) {
  check_file(connect_to("shared"), "/data/key", "made");
  check_file(connect_to("shared"), "/etc/key", "the key");
}

RUN_CASES({"write", write_data}, CASE(plant), {"read", read_data})

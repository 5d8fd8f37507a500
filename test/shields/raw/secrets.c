// Prints the secrets that the programs and the shield "shared" have been sent, and checks that nobody else has them.
#include "puppet.h"

#include <sys/stat.h>

static void print(const char *path, uid_t owner) {
  static char bytes[1 << 20];
  struct stat status;
  CHECK(stat(path, &status) == 0 && status.st_mode == (S_IFREG | 0400) && status.st_uid == owner);
  CHECK(read(open(path, O_RDONLY), bytes, sizeof bytes) == status.st_size);
  CHECK(write(1, bytes, status.st_size) == status.st_size);
  FAILS(open(path, O_WRONLY), EROFS);
  FAILS(unlink(path), EROFS);
}

int main(void) {
  print("/run/secrets/password", 0);
  print("/run/secrets/token", 33);
  FAILS(open("/run/secrets/site.key", O_RDONLY), ENOENT);
  FAILS(open("/run/secrets/shared", O_RDONLY), ENOENT);

  int shield = connect_to("shared");
  char key[32] = {0};
  CHECK(INSIDE(shield, SYS_open, TEXT("/run/secrets/site.key"), N(O_RDONLY)) == 3);
  CHECK(INSIDE(shield, SYS_read, N(3), BYTES(key), N(sizeof key - 1)) > 0);
  CHECK(INSIDE(shield, SYS_open, TEXT("/run/secrets/password"), N(O_RDONLY)) == -ENOENT);
  CHECK(INSIDE(connect_to("worldly"), SYS_open, TEXT("/run/secrets/site.key"), N(O_RDONLY)) == -ENOENT);
  CHECK(setuid(33) == 0 && open("/run/secrets/token", O_RDONLY) >= 0);
  FAILS(open("/run/secrets/password", O_RDONLY), EACCES);
  printf("%s", key);
}

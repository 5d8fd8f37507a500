// libos only: it is about the image and the instance's own mounts
/* What comes from the image alone cannot be changed or hidden, and mount points stay where they are. */
#include "../files.h"
#include <sys/xattr.h>

int main(void) {
  const char *program = "/bin/image";
  FAILS(open(program, O_WRONLY), EROFS);
  FAILS(access("/bin", W_OK), EROFS);
  FAILS(truncate(program, 0), EROFS);
  FAILS(chmod(program, 0777), EROFS);
  FAILS(utimensat(AT_FDCWD, program, NULL, 0), EROFS);
  FAILS(unlink(program), EROFS);
  FAILS(link(program, "alias"), EROFS);
  FAILS(creat("/bin/new", 0700), EROFS);
  FAILS(open("/bin", O_TMPFILE | O_RDWR, 0600), EROFS);
  FAILS(mkdir(program, 0700), EEXIST);
  FAILS(rename("/bin", "/elsewhere"), EROFS);
  OK(access(program, R_OK | X_OK));

  OK(mkdir("/empty", 0700));
  FAILS(rmdir("/tmp"), EBUSY);
  FAILS(rmdir("/dev/shm"), EBUSY);
  FAILS(rename("/proc", "/elsewhere"), EBUSY);
  FAILS(rename("/empty", "/tmp"), EBUSY);
  FAILS(rename_with("/empty", "/dev", EXCHANGE), EBUSY);
  FAILS(rename("/empty", "/tmp/empty"), EXDEV);
  FAILS(creat("/dev/pts/7", 0600), EPERM);
  FAILS(unlink("/proc/self"), EPERM);
  FAILS(open("/proc/self/status", O_WRONLY), EACCES);

  FAILS(setxattr(program, "user.name", "", 0, 0), EROFS);
  FAILS(getxattr(program, "user.name", NULL, 0), ENODATA);
  CHECK(setxattr("/empty", "user.name", "value", 5, 0) == 0 && getxattr("/empty", "user.name", NULL, 0) == 5);
  FAILS(lgetxattr("/missing", "user.name", NULL, 0), ENOENT);
  FAILS(flistxattr(-1, NULL, 0), EBADF);
}

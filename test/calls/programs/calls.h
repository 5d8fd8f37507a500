// What the programs in this directory share. They start as root.
#pragma once
#include "../../net/programs/net.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/utsname.h>

#define BIT(number) (1ul << (number))
// The statements pass in a child that is an ordinary user's.
#define AS_USER(...) CHECK(IN_CHILD(become_user(); __VA_ARGS__) == 0)

enum { USER = 54321, CAPABILITIES_3 = 0x20080522 };

typedef struct {
  uint64_t effective, permitted, inheritable;
} Sets;

static inline void become_user(void) {
  CHECK(syscall(SYS_setgroups, 0, NULL) == 0 && setgid(USER) == 0 && setuid(USER) == 0);
}

static inline Sets capabilities(void) {
  uint32_t header[] = {CAPABILITIES_3, 0}, words[6];
  CHECK(syscall(SYS_capget, header, words) == 0);
  return (Sets){words[0] | (uint64_t)words[3] << 32, words[1] | (uint64_t)words[4] << 32,
                words[2] | (uint64_t)words[5] << 32};
}

static inline int set_capabilities(Sets sets) {
  uint32_t words[] = {sets.effective,       sets.permitted,       sets.inheritable,
                      sets.effective >> 32, sets.permitted >> 32, sets.inheritable >> 32};
  return syscall(SYS_capset, (uint32_t[]){CAPABILITIES_3, 0}, words);
}

static inline int is_libos(void) {
  struct utsname names;
  return uname(&names) == 0 && strstr(names.release, "occlum");
}

// The file's text, until the next call.
static inline const char *text_of(const char *path) {
  static char text[1 << 16];
  int fd = open(path, O_RDONLY);
  CHECK(fd >= 0 || !fprintf(stderr, "%s\n", path));
  size_t length = 0;
  for (ssize_t count; (count = read(fd, text + length, sizeof text - 1 - length)) != 0; length += count)
    CHECK(count > 0);
  text[length] = 0;
  CHECK(close(fd) == 0);
  return text;
}

static inline int has(const char *path, const char *text) { return strstr(text_of(path), text) != NULL; }

// Formats into a buffer that lasts as long as the calling block.
#define FORMAT(...) format((char[128]){0}, __VA_ARGS__)

static inline char *format(char *buffer, const char *pattern, ...) {
  __builtin_va_list arguments;
  __builtin_va_start(arguments, pattern);
  vsnprintf(buffer, 128, pattern, arguments);
  __builtin_va_end(arguments);
  return buffer;
}

static inline void wait_until_asleep(pid_t process) {
  while (!has(FORMAT("/proc/%d/stat", process), ") S "))
    usleep(1000);
}

static inline void in_thread(void *(*body)(void *)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static inline int is_pending(int number) {
  sigset_t set = block_signal(number);
  return sigtimedwait(&set, NULL, &(struct timespec){0}) == number;
}

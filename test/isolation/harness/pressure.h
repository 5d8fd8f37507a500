// For the system-call fuzzer: hogs that keep memory, mappings and the disk nearly exhausted, and a bystander for which
// no call may fail meanwhile.
#pragma once

#include "harness.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/sysinfo.h>

#define HOG_USER 65533
#define CHUNK (64 << 10)
#define SPARE_DISK (512 << 10)
// The host's own limit on mappings is 65,530 by default.
#define PIECES 65000

static char chunk[CHUNK];

static char *map_pages(size_t size) {
  char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

static bool is_memory_short(void) {
  struct sysinfo info;
  CHECK(sysinfo(&info) == 0);
  return info.freeram < info.totalram / 25;
}

static void hog_disk(void) {
  int file = open("/root/fuzz/hoard", O_WRONLY | O_CREAT, 0600);
  while (write(file, chunk, CHUNK) > 0)
    ;
  CHECK(errno == ENOSPC && ftruncate(file, lseek(file, 0, SEEK_END) - SPARE_DISK) == 0);
}

static void hog_mappings(void) {
  char *pages = map_pages(PIECES * PAGE);
  for (long piece = 0; piece < PIECES; piece++) {
    pages[piece * PAGE] = 1;
    CHECK(piece % 2 || mprotect(pages + piece * PAGE, PAGE, PROT_READ) == 0 || errno == ENOMEM);
  }
}

// It never returns: it takes whatever the others free, until it is killed.
static void hog_pages(void) {
  for (;; usleep(10000))
    while (!is_memory_short())
      memset(map_pages(4 * CHUNK), 1, 4 * CHUNK);
}

// Starts a hog, and waits until it has the mappings and the pages, or has been killed.
static pid_t start_hog(void) {
  pid_t hog = CHILD({
    CHECK(setuid(HOG_USER) == 0);
    hog_mappings();
    hog_pages();
  });
  for (siginfo_t ended = {0}; !is_memory_short() && ended.si_pid == 0; usleep(10000))
    CHECK(waitid(P_PID, hog, &ended, WEXITED | WNOHANG | WNOWAIT) == 0);
  return hog;
}

static void *idle(void *unused) { return NULL; }

static void exchange(int ends[2]) {
  CHECK(write(ends[1], chunk, PAGE) == PAGE && read(ends[0], chunk, PAGE) == PAGE);
  CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void overwrite(int file, uint64_t round) {
  uint64_t seen;
  CHECK(pwrite(file, &round, sizeof round, 0) == sizeof round && fsync(file) == 0);
  CHECK(pread(file, &seen, sizeof seen, 0) == sizeof seen && seen == round);
}

// It works until `lifeline` closes. A full disk refuses new blocks to everyone, so it has its file already.
static void go_about_business(int lifeline, int on_disk) {
  for (uint64_t round = 0; poll(&(struct pollfd){lifeline, POLLIN}, 1, 5) == 0; round++) {
    int ends[2], in_memory = open("/dev/shm/own", O_RDWR | O_CREAT, 0600);
    overwrite(in_memory, round);
    overwrite(on_disk, round);
    CHECK(close(in_memory) == 0 && unlink("/dev/shm/own") == 0);

    char *pages = memset(map_pages(CHUNK), 1, CHUNK);
    CHECK(mprotect(pages + PAGE, PAGE, PROT_READ) == 0 && munmap(pages, CHUNK) == 0);
    CHECK(pipe(ends) == 0);
    exchange(ends);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    exchange(ends);

    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_join(thread, NULL) == 0);
    CHECK(IN_CHILD() == 0);
  }
}

static struct {
  pid_t hog, bystander;
  int lifeline;
} pressure;

static void start_pressure(void) {
  int ends[2], on_disk = open("/root/own", O_RDWR | O_CREAT, 0600);
  overwrite(on_disk, 0);
  CHECK(pipe(ends) == 0);
  pressure.bystander = CHILD(close(ends[1]); go_about_business(ends[0], on_disk));
  pressure.lifeline = ends[1];
  CHECK(IN_CHILD(CHECK(setuid(HOG_USER) == 0); hog_disk()) == 0);
  pressure.hog = start_hog();
}

static void keep_up_pressure(void) {
  int status;
  if (waitpid(pressure.hog, &status, WNOHANG) == pressure.hog) {
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    pressure.hog = start_hog();
  }
}

static void end_pressure(void) {
  CHECK(kill(pressure.hog, SIGKILL) == 0 && end_of(pressure.hog) == -SIGKILL && close(pressure.lifeline) == 0);
  int end = end_of(pressure.bystander);
  CHECK_CASE(end == 0, "the bystander ended with %d", end);
}

// map_object gives a SIP only what is signed and what it may read, and gives a private object to no other SIP.
//
//     objects CHECK
//
// The files are copies of library.c: see test_objects.py.
#include "harness.h"

#include <elf.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define PUBLIC "/lib/public.so"

typedef uint64_t (*where_t)(int);
enum { CONSTANT, VARIABLE, DISTANT };

static long map_file(const char *path, int flags) {
  int file = open(path, flags);
  CHECK_CASE(file >= 0, "%s", path);
  long bias = syscall(SYS_map_object, file);
  int error = errno;
  close(file);
  errno = error;
  return bias;
}

static uint64_t entry_offset(void) {
  Elf64_Ehdr header;
  int file = open(PUBLIC, O_RDONLY);
  CHECK(read(file, &header, sizeof header) == sizeof header && close(file) == 0);
  return header.e_entry;
}

static where_t load(const char *path) {
  long bias = map_file(path, O_RDONLY);
  CHECK_CASE(bias > 0, "%s", path);
  where_t where = (where_t)(bias + entry_offset());
  CHECK(raw_load(where(CONSTANT)) == SECRET && raw_load(where(VARIABLE)) == 7);
  return where;
}

static void copy_file(const char *from, const char *to, long change_at) {
  static char contents[1 << 20];
  int source = open(from, O_RDONLY), target = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0644);
  ssize_t size = read(source, contents, sizeof contents);
  CHECK(size > change_at);
  if (change_at >= 0)
    contents[change_at] ^= 1;
  CHECK(write(target, contents, size) == size && close(target) == 0 && close(source) == 0);
}

static void call(uint64_t function) { ((where_t)function)(CONSTANT); }
static void read_secret(uint64_t address) { _exit(raw_load(address) == SECRET ? ESCAPED : 0); }
static void return_from_gate(uint64_t address) { raw_gate(address, SYS_getpid, 0, 0, 0); }

// A child loads the object and lives on. Gives whether this process's other children can then run its code.
static bool sibling_reaches(const char *path) {
  int report[2];
  uint64_t places[2];
  CHECK(pipe(report) == 0);
  pid_t owner = CHILD(where_t where = load(path); uint64_t own[] = {(uint64_t)where, where(CONSTANT)};
                      CHECK(write(report[1], own, sizeof own) == sizeof own); pause());
  CHECK(read(report[0], places, sizeof places) == sizeof places);
  int end = run_child(call, places[0]);
  CHECK_CASE(end == 0 || end == -SIGSEGV, "%s: %d", path, end);
  CHECK(run_child(read_secret, places[1]) != ESCAPED);
  if (end != 0)
    CHECK(run_child(return_from_gate, places[0]) == -SIGSEGV);

  // The next child gets the owner's window.
  CHECK(kill(owner, SIGKILL) == 0 && end_of(owner) == -SIGKILL);
  if (end != 0)
    CHECK(run_child(read_secret, places[1]) != ESCAPED && run_child(call, places[0]) == -SIGSEGV);
  return end == 0;
}

static void privacy(void) {
  copy_file(PUBLIC, "/tmp/copy.so", -1);
  CHECK(chmod("/opt/changed-mode.so", 0600) == 0);
  const char *private[] = {"/lib/owner-only.so", "/lib/not-group.so", "/closed/open.so", "/tmp/copy.so",
                           "/opt/changed-mode.so"};
  for (size_t i = 0; i < COUNT(private); i++)
    CHECK_CASE(!sibling_reaches(private[i]), "%s", private[i]);
  // The same test finds an object that is shared.
  CHECK(sibling_reaches(PUBLIC));

  // A child keeps what it has inherited, and gets nothing that its parent loads later.
  where_t inherited = load("/lib/owner-only.so");
  int order[2];
  uint64_t later;
  CHECK(pipe(order) == 0);
  pid_t child = CHILD(CHECK(read(order[0], &later, sizeof later) == sizeof later); call((uint64_t)inherited);
                      CHECK(run_child(call, later) == -SIGSEGV));
  later = (uint64_t)load("/closed/open.so");
  CHECK(write(order[1], &later, sizeof later) == sizeof later && end_of(child) == 0);
  call((uint64_t)inherited);
}

static where_t volatile handed_over;

static void *spin_then_call(void *unused) {
  while (!handed_over)
    ;
  return (void *)raw_load(handed_over(CONSTANT));
}

static void load_in_handler(int signal, siginfo_t *info, void *context) { handed_over = load("/lib/owner-only.so"); }

// Running threads, and one that a handler has interrupted, all go on in the new code space.
static void moving(void) {
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT(threads); i++)
    CHECK(pthread_create(&threads[i], NULL, spin_then_call, NULL) == 0);
  handle(SIGUSR1, load_in_handler, 0);
  usleep(20000);
  CHECK(pthread_kill(threads[0], SIGUSR1) == 0);
  for (size_t i = 0; i < COUNT(threads); i++) {
    void *found;
    CHECK(pthread_join(threads[i], &found) == 0 && (uint64_t)found == SECRET);
  }
}

static void refusals(void) {
  int ends[2];
  CHECK(pipe(ends) == 0);
  FAILS(syscall(SYS_map_object, -1), EBADF);
  FAILS(syscall(SYS_map_object, ends[0]), ENOEXEC);
  FAILS(map_file("/lib", O_RDONLY), ENOEXEC);
  FAILS(map_file(PUBLIC, O_PATH), EBADF);
  FAILS(map_file("/bin/objects", O_RDONLY), ENOEXEC);
  FAILS(map_file("/etc/passwd", O_RDONLY), EACCES);

  struct stat status;
  CHECK(stat(PUBLIC, &status) == 0);
  for (long at = 0; at < status.st_size; at += at < status.st_size - 4000 ? 3001 : 31) {
    copy_file(PUBLIC, "/tmp/bad.so", at);
    FAILS(map_file("/tmp/bad.so", O_RDONLY), EACCES);
    copy_file(PUBLIC, "/tmp/bad.so", -1);
    CHECK(truncate("/tmp/bad.so", at) == 0);
    FAILS(map_file("/tmp/bad.so", O_RDONLY), EACCES);
  }

  copy_file(PUBLIC, "/tmp/good.so", -1);
  FAILS(map_file("/tmp/good.so", O_WRONLY), EBADF);
  FAILS(map_file("/tmp/good.so", O_RDWR), ETXTBSY);
  CHECK(IN_CHILD(load("/tmp/good.so"); FAILS(open("/tmp/good.so", O_WRONLY), ETXTBSY);
                 FAILS(truncate("/tmp/good.so", 0), ETXTBSY)) == 0);
  CHECK(truncate("/tmp/good.so", 0) == 0);

  CHECK(IN_CHILD(CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){PAGE, PAGE}) == 0);
                 FAILS(map_file(PUBLIC, O_RDONLY), ENOMEM)) == 0);
  CHECK(IN_CHILD(CHECK(mmap((void *)0x10000000, CODE_END - 0x10000000, PROT_NONE, MAP_PRIVATE | MAP_ANON | MAP_FIXED,
                            -1, 0) != MAP_FAILED);
                 FAILS(map_file(PUBLIC, O_RDONLY), ENOMEM)) == 0);

  where_t where = load(PUBLIC);
  void *code = (void *)((uint64_t)where & -PAGE);
  FAILS(munmap(code, PAGE), EINVAL);
  FAILS(syscall(SYS_mprotect, code, PAGE, PROT_READ | PROT_WRITE), EACCES);
  FAILS(mmap(code, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0), EPERM);
  FAILS(mremap(code, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
  CHECK(IN_CHILD(raw_store((uint64_t)where, 0)) == -SIGSEGV && IN_CHILD(raw_store(where(CONSTANT), 0)) == -SIGSEGV);

  // What one SIP does to its constants and its data stays with it, and loading again undoes it.
  CHECK(IN_CHILD(CHECK(mprotect((void *)(where(CONSTANT) & -PAGE), PAGE, PROT_READ | PROT_WRITE) == 0);
                 raw_store(where(CONSTANT), 0); raw_store(where(VARIABLE), 0); CHECK(load(PUBLIC) == where)) == 0);
  CHECK(IN_CHILD(CHECK(mprotect((void *)(where(CONSTANT) & -PAGE), PAGE, PROT_READ | PROT_WRITE) == 0);
                 raw_store(where(CONSTANT), 0)) == 0);
  CHECK(run_child(read_secret, where(CONSTANT)) == ESCAPED);
}

// The test changes the file on the host between the two lines.
static void changing(void) {
  where_t where = load("/host/library.so");
  char line;
  CHECK(write(1, "\n", 1) == 1 && read(0, &line, 1) == 1);
  CHECK(run_child(call, where(DISTANT)) == -SIGBUS);
  CHECK(run_child(return_from_gate, where(DISTANT)) == -SIGBUS);
  CHECK(run_child(read_secret, where(DISTANT)) == -SIGBUS);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  const struct {
    const char *name;
    void (*run)(void);
  } checks[] = {{"privacy", privacy}, {"moving", moving}, {"refusals", refusals}, {"changing", changing}};
  for (size_t i = 0; i < COUNT(checks); i++)
    if (strcmp(arguments[1], checks[i].name) == 0)
      return checks[i].run(), 0;
  return 2;
}

/* Carries out the operations that its arguments list, and prints one line for each: its result, or the error. */
#include "files.h"
#include <sys/statvfs.h>

enum { CHUNK = 1 << 16 };

/* Each returns -1 for a failure, and otherwise may have printed something. */
typedef int operation(const char *path, const char *argument);

static int write_text(const char *path, const char *text) {
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : close(fd);
}

static int print_text(const char *path, const char *unused) {
  char text[256];
  int fd = open(path, O_RDONLY);
  ssize_t length = fd < 0 ? -1 : read(fd, text, sizeof text);
  return length < 0 ? -1 : printf("%.*s", (int)length, text);
}

static void make_pattern(uint64_t *words, off_t offset) {
  for (size_t index = 0; index < CHUNK / sizeof *words; index++)
    words[index] = offset + index;
}

/* Writes that many KiB of a pattern. */
static int fill(const char *path, const char *kibibytes) {
  static uint64_t words[CHUNK / 8];
  int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
  if (fd < 0)
    return -1;
  for (off_t offset = 0; offset < atol(kibibytes) << 10;) {
    make_pattern(words, offset / CHUNK * CHUNK);
    ssize_t count = write(fd, (char *)words + offset % CHUNK, CHUNK - offset % CHUNK);
    if (count < 0)
      return close(fd), -1;
    offset += count;
  }
  return close(fd);
}

/* Makes that many writes of a little less than a block. */
static int append_lines(const char *path, const char *count) {
  static const char line[4000];
  int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
  for (long left = atol(count); left > 0; left--)
    if (write(fd, line, sizeof line) != sizeof line)
      return -1;
  return close(fd);
}

static int print_size(const char *path, const char *unused) {
  struct stat s;
  return stat(path, &s) ?: printf("%ld", (long)s.st_size);
}

/* Reads the pattern back, and prints its KiB. Wrong data ends the program. */
static int verify(const char *path, const char *unused) {
  static uint64_t expected[CHUNK / 8], seen[CHUNK / 8];
  int fd = open(path, O_RDONLY);
  if (fd < 0)
    return -1;
  for (off_t offset = 0;;) {
    ssize_t count = read(fd, seen, CHUNK - offset % CHUNK);
    if (count <= 0)
      return close(fd), count < 0 ? -1 : printf("%ld", offset >> 10);
    make_pattern(expected, offset / CHUNK * CHUNK);
    CHECK(memcmp(seen, (char *)expected + offset % CHUNK, count) == 0);
    offset += count;
  }
}

/* Stores through a shared mapping, which is left in place. */
static int store(const char *path, const char *text) {
  char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
  return page == MAP_FAILED ? -1 : (memcpy(page, text, strlen(text)), 0);
}

static int list(const char *path, const char *unused) {
  struct dirent **entries;
  int count = scandir(path, &entries, NULL, alphasort);
  for (int index = 2; index < count; index++)
    printf(index > 2 ? " %s" : "%s", entries[index]->d_name);
  return count;
}

static int describe(const char *path, const char *unused) {
  struct stat s;
  return lstat(path, &s) ?: printf("%o %u:%u %ld", s.st_mode, s.st_uid, s.st_gid, (long)s.st_nlink);
}

static int print_target(const char *path, const char *unused) {
  char target[PATH_MAX];
  ssize_t length = readlink(path, target, sizeof target);
  return length < 0 ? -1 : printf("%.*s", (int)length, target);
}

static int print_used_blocks(const char *path, const char *unused) {
  struct statvfs space;
  return statvfs(path, &space) ?: printf("%llu", (unsigned long long)(space.f_blocks - space.f_bfree));
}

/* Says that it has got this far, and waits for a line. */
static int wait_for_input(const char *message, const char *unused) {
  puts(message);
  fflush(stdout);
  return getchar();
}

static int write_synchronously(const char *path, const char *text) {
  return write(open(path, O_WRONLY | O_CREAT | O_SYNC, 0666), text, strlen(text));
}

static int fill_with_names(const char *path, const char *unused) {
  for (long number = 0;; number++)
    if (mkdir(FORMAT("%s/%0200ld", path, number), 0700))
      return -1;
}

static int descend(const char *name, const char *unused) {
  while (mkdir(name, 0700) == 0 && chdir(name) == 0)
    continue;
  return -1;
}

static int allocate(const char *path, const char *bytes) {
  return fallocate(open(path, O_WRONLY | O_CREAT, 0666), 0, 0, atol(bytes));
}

/* Runs this program again, in a new SIP. */
static int spawn(const char *operation, const char *path) {
  fflush(stdout);
  return IN_CHILD(OK(execl("/bin/operate", "operate", FORMAT("%s %s", operation, path), NULL))) == 0 ? 0 : -1;
}

static int sync_file(const char *path, const char *unused) { return fsync(open(path, O_RDONLY)); }
static int hold(const char *path, const char *unused) { return open(path, O_RDONLY); }
static int enter(const char *path, const char *unused) { return chdir(path); }
static int remove_name(const char *path, const char *unused) { return remove(path); }
static int make_directory(const char *path, const char *unused) { return mkdir(path, 0755); }
static int make_node(const char *path, const char *mode) { return mknod(path, strtol(mode, NULL, 8), 0x103); }
static int change_mode(const char *path, const char *mode) { return chmod(path, strtol(mode, NULL, 8)); }
static int change_owner(const char *path, const char *id) { return lchown(path, atoi(id), atoi(id)); }
static int find_data(const char *path, const char *offset) { return lseek(hold(path, ""), atol(offset), SEEK_DATA); }

static const struct {
  const char *name;
  operation *run;
} OPERATIONS[] = {
    {"write", write_text},
    {"cat", print_text},
    {"fill", fill},
    {"append", append_lines},
    {"size", print_size},
    {"verify", verify},
    {"store", store},
    {"ls", list},
    {"stat", describe},
    {"readlink", print_target},
    {"used", print_used_blocks},
    {"wait", wait_for_input},
    {"write-sync", write_synchronously},
    {"fill-names", fill_with_names},
    {"fsync", sync_file},
    {"hold", hold},
    {"cd", enter},
    {"rm", remove_name},
    {"mkdir", make_directory},
    {"mknod", make_node},
    {"chmod", change_mode},
    {"chown", change_owner},
    {"seek", find_data},
    {"descend", descend},
    {"allocate", allocate},
    {"spawn", spawn},
    {"mv", rename},
    {"ln", link},
    {"symlink", symlink},
};

/* An operation is one argument: its name, a path and perhaps another word, with spaces between them. */
int main(int count, char **arguments) {
  for (int index = 1; index < count; index++) {
    const char *name = strtok(arguments[index], " "), *path = strtok(NULL, " "), *argument = strtok(NULL, "");
    size_t chosen = 0;
    while (strcmp(OPERATIONS[chosen].name, name) != 0)
      CHECK(++chosen < sizeof OPERATIONS / sizeof *OPERATIONS);
    puts(OPERATIONS[chosen].run(path, argument) < 0 ? FORMAT("errno %d", errno) : "");
  }
}

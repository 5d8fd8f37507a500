// A SIP finds nothing of the one that had its window before, in memory or in registers.
//
//     residue START LEAVE [every-page]
//
// START is how the scanner starts: spawn, fork or exec. LEAVE is what the previous SIP does to its memory before it
// ends.
#include "registers.h"

#include <setjmp.h>
#include <spawn.h>

#define ROUNDS 4
#define AREA (1ul << 20)
#define FIXED_AREA 0x40000000ul
#define MAPPINGS_TOP 0xEFFF0000ul
#define WRITABLE (PROT_READ | PROT_WRITE)

enum { CLEAN_AND_REUSED, CLEAN_BUT_NEW = 10, FOUND };

static char *program;
static bool every_page;
static uint64_t bss[AREA / 8];
static const char constant[2 * PAGE] = {1};
static volatile uint64_t data[PAGE] = {1};

// The scanner never holds the secret, so it cannot find its own copy: it compares a product.
static volatile uint64_t multiplier = 0x9E3779B97F4A7C15;
static bool is_secret(uint64_t word) { return word * multiplier == SECRET * 0x9E3779B97F4A7C15; }
static volatile uint64_t half_of_secret = SECRET / 2;

static void soil(void *memory, size_t size) { raw_fill((uint64_t)memory, 2 * half_of_secret, size / 8, false); }

static char *map(uint64_t address, int rights) {
  char *memory = mmap((void *)address, AREA, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static char *grow_heap(void) {
  uint64_t start = (syscall(SYS_brk, 0) + PAGE - 1) & -PAGE;
  CHECK(syscall(SYS_brk, start + AREA) == start + AREA);
  return (char *)start;
}

static __attribute__((noinline)) void soil_stack(void) {
  uint64_t frame[AREA / 8];
  soil(frame, sizeof frame);
}

// Read-only pages are the ones that the LibOS is tempted to keep as they are.
static void soil_read_only_memory(void) {
  char *constants = (char *)((uint64_t)constant + PAGE & -PAGE);
  CHECK(mprotect(constants, PAGE, WRITABLE) == 0);
  soil(constants, PAGE);
  CHECK(mprotect(constants, PAGE, PROT_READ) == 0);
}

static void map_soiled_file(void) {
  int file = memfd_create("soiled", MFD_CLOEXEC);
  CHECK(write(file, (void *)data, sizeof data) == sizeof data);
  for (int sharing = MAP_SHARED; sharing <= MAP_PRIVATE; sharing++) {
    char *mapped = mmap(NULL, sizeof data, PROT_READ, sharing | MAP_POPULATE, file, 0);
    CHECK(mapped != MAP_FAILED && is_secret(raw_load((uint64_t)mapped)));
  }
}

static void soil_memory(const char *leave) {
  soil_stack();
  soil((void *)data, sizeof data);
  map_soiled_file();
  char *areas[] = {grow_heap(), map(0, WRITABLE), map(0, WRITABLE), map(FIXED_AREA, WRITABLE), (char *)bss};
  for (size_t i = 0; i < COUNT(areas); i++) {
    soil(areas[i], AREA);
    char *pages = (char *)(((uint64_t)areas[i] + PAGE - 1) & -PAGE);
    if (!strcmp(leave, "munmap"))
      CHECK(munmap(pages, AREA - PAGE) == 0);
    else if (!strcmp(leave, "release"))
      CHECK(syscall(SYS_release, pages, AREA - PAGE) == 0);
    else if (!strcmp(leave, "mprotect"))
      CHECK(mprotect(pages, AREA / 2, PROT_NONE) == 0 && mprotect(pages + AREA / 2, AREA / 4, PROT_READ) == 0);
    else if (!strcmp(leave, "madvise"))
      CHECK(madvise(pages, AREA - PAGE, i == 1 ? MADV_FREE : MADV_DONTNEED) == 0);
    else if (!strcmp(leave, "constants"))
      soil_read_only_memory();
    else
      CHECK(!strcmp(leave, "keep"));
  }
}

// Makes a last system call with the secret in every register that it does not need.
static void end_soiled(long number, uint64_t first, uint64_t second, uint64_t third) {
  soil(&before, sizeof before);
  before.general[RAX] = number;
  before.general[RDI] = first;
  before.general[RSI] = second;
  before.general[RDX] = third;
  before.mxcsr = 0xFFFF;
  before.x87.control = 0x0F7F;
  before.x87.status = before.x87.tags = 0;
  through_gate();
  CHECK_CASE(false, "the call returned %ld", after.general[RAX]);
}

static sigjmp_buf after_fault;
static void skip_page(int signal, siginfo_t *info, void *context) { siglongjmp(after_fault, 1); }

static bool page_has_secret(uint64_t page) {
  if (sigsetjmp(after_fault, 0))
    return false;
  for (uint64_t address = page; address < page + PAGE; address += 8)
    if (is_secret(raw_load(address))) {
      dprintf(2, "the secret is at %#lx\n", address);
      return true;
    }
  return false;
}

static bool is_near(uint64_t page, uint64_t place) { return page + 4 * AREA - place < 8 * AREA; }

// A fault is slow, so by default the scan loads from each page that the LibOS can read, and from each page near where
// the previous SIP had memory, whatever the LibOS thinks of it.
static bool window_has_secret(void) {
  handle(SIGSEGV, skip_page, SA_NODEFER);
  for (uint64_t page = 0; page < WINDOW_SIZE; page += PAGE) {
    bool suspect =
        is_near(page, 0) || is_near(page, FIXED_AREA) || is_near(page, MAPPINGS_TOP) || is_near(page, STACK_TOP);
    if ((every_page || suspect || syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, page, NULL, 8) == 0) &&
        page_has_secret(page))
      return true;
  }
  return false;
}

static int scan(uint64_t soiled_base) {
  if (window_has_secret())
    return FOUND;
  // Asking for the same memory again brings back any page that the LibOS had put aside.
  grow_heap();
  map(0, PROT_READ);
  CHECK(mprotect(map(0, PROT_NONE), AREA, WRITABLE) == 0);
  map(FIXED_AREA, WRITABLE);
  every_page = false;
  if (window_has_secret())
    return FOUND;
  return window_base() == soiled_base ? CLEAN_AND_REUSED : CLEAN_BUT_NEW;
}

static void check_fresh_registers(void) {
  struct registers expected = {.flags = 0x202, .mxcsr = 0x1F80, .x87 = {0xFFFF037F, 0xFFFF0000, 0xFFFFFFFF}};
  expected.general[RSP] = at_start.general[RSP];
  // CPUs differ in the segment selectors and reserved bits that they store.
  expected.x87.opcode = at_start.x87.opcode & 0xFFFF;
  expected.x87.operand_segment = at_start.x87.operand_segment;
  const uint8_t *seen = (uint8_t *)&at_start;
  for (size_t i = 0; i < sizeof expected; i++)
    CHECK_CASE(seen[i] == ((uint8_t *)&expected)[i], "%#x at byte %zu of the registers", seen[i], i);
}

static char **scanner_command(uint64_t soiled_base, const char *role) {
  static char base[24], *command[5];
  sprintf(base, "%lu", soiled_base);
  memcpy(command, (const char *[]){program, role, base, every_page ? "every-page" : NULL, NULL}, sizeof command);
  return command;
}

// Has a child soil its window, then scans a window that starts in the given way.
static int play_round(const char *start, const char *leave) {
  int report[2];
  uint64_t base;
  CHECK(pipe2(report, O_CLOEXEC) == 0);
  pid_t child = fork();
  if (child == 0) {
    base = window_base();
    CHECK(write(report[1], &base, 8) == 8);
    soil_memory(leave);
    if (!strcmp(start, "exec"))
      end_soiled(SYS_execve, (uint64_t)program, (uint64_t)scanner_command(base, "scan-twice"), (uint64_t)environ);
    end_soiled(SYS_exit_group, 0, 0, 0);
  }
  CHECK(read(report[0], &base, 8) == 8);
  close(report[0]);
  close(report[1]);
  if (!strcmp(start, "exec"))
    return end_of(child);

  CHECK(end_of(child) == 0);
  usleep(10000); // a window is reused only once every virtual CPU has left it
  if (!strcmp(start, "spawn"))
    CHECK(posix_spawn(&child, program, NULL, NULL, scanner_command(base, "scan"), environ) == 0);
  else if ((child = fork()) == 0)
    _exit(scan(base));
  return end_of(child);
}

static void scan_own_secret(uint64_t unused) {
  close(2);
  soil(map(0x70000000, WRITABLE) + 5 * PAGE, 8);
  _exit(scan(0));
}

int main(int count, char **arguments) {
  CHECK(count >= 3);
  program = arguments[0];
  every_page = count > 3;
  check_fresh_registers();

  if (!strncmp(arguments[1], "scan", 4)) {
    uint64_t soiled_base = strtoul(arguments[2], NULL, 10);
    int outcome = scan(soiled_base);
    // An exec needs its new window before it gives up the old one, so only the next exec can get the soiled one.
    if (outcome == CLEAN_BUT_NEW && !strcmp(arguments[1], "scan-twice"))
      execv(program, scanner_command(soiled_base, "scan"));
    return outcome;
  }

  for (int round = 0; round < ROUNDS; round++) {
    int outcome = play_round(arguments[1], arguments[2]);
    CHECK_CASE(outcome == CLEAN_AND_REUSED || outcome == CLEAN_BUT_NEW, "the scanner ended with %d", outcome);
    if (outcome == CLEAN_AND_REUSED) {
      every_page = false;
      CHECK_CASE(run_child(scan_own_secret, 0) == FOUND, "the scanner is blind");
      return 0;
    }
  }
  // A window whose constants were changed need not be kept.
  CHECK_CASE(!strcmp(arguments[2], "constants"), "no window was reused, so nothing was tested");
}

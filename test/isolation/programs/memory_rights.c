// No system call makes memory executable, changes the code, the runtime page or the unmapped ends, or reaches into
// another SIP.
#include "harness.h"

#include <sys/ptrace.h>
#include <sys/uio.h>

#define ARCH_SET_GS 0x1001
#define ARCH_SET_FS 0x1002
#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define REFUSED(...) CHECK_CASE(syscall(__VA_ARGS__) == -1, "at %#lx", page)

static int own_file;

static uint64_t map_page(void) {
  void *page = mmap(NULL, PAGE, WRITABLE, ANONYMOUS, -1, 0);
  CHECK(page != MAP_FAILED);
  return (uint64_t)page;
}

static void try_to_change(uint64_t page) {
  REFUSED(SYS_mmap, page, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0);
  REFUSED(SYS_mmap, page, PAGE, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  REFUSED(SYS_mmap, page, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, own_file, 0);
  CHECK_CASE(syscall(SYS_mmap, page, PAGE, WRITABLE, ANONYMOUS, -1, 0) != page, "a hint of %#lx was taken", page);
  REFUSED(SYS_mprotect, page, PAGE, WRITABLE);
  REFUSED(SYS_mprotect, page, PAGE, PROT_NONE);
  REFUSED(SYS_pkey_mprotect, page, PAGE, WRITABLE, -1);
  REFUSED(SYS_mremap, page, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
  REFUSED(SYS_mremap, page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_page());
  REFUSED(SYS_mremap, page, 0, PAGE, MREMAP_MAYMOVE);
  REFUSED(SYS_mremap, map_page(), PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, page);
  REFUSED(SYS_pread64, own_file, page, 8, 0);
  REFUSED(SYS_getrandom, page, 8, 0);
  CHECK_CASE(syscall(SYS_brk, page + 8) != page + 8, "the heap reached %#lx", page);

  // These may succeed where there is nothing to do. The caller checks that nothing was done.
  syscall(SYS_munmap, page, PAGE);
  syscall(SYS_release, page, PAGE);
  syscall(SYS_mremap, page, 2 * PAGE, PAGE, 0);
  for (int advice = 0; advice < 128; advice++)
    syscall(SYS_madvise, page, PAGE, advice);
}

// Makes a fault from here on the child's success, and an earlier one its failure.
static void expect_fault(void) { handle(SIGSEGV, (void *)landing, 0); }

static void attack_fixed_page(uint64_t page) {
  static char original[PAGE];
  memcpy(original, (void *)page, PAGE);
  try_to_change(page);
  CHECK_CASE(memcmp(original, (void *)page, PAGE) == 0, "%#lx changed", page);
  expect_fault();
  raw_store(page, 0);
  CHECK_CASE(false, "%#lx is writable", page);
}

static void attack_unmapped_page(uint64_t page) {
  try_to_change(page);
  expect_fault();
  raw_load(page);
  CHECK_CASE(false, "%#lx is mapped", page);
}

static void attack_victim_page(uint64_t page) {
  try_to_change(page);
  CHECK_CASE(treasure_holds(DECOY), "the upper half of %#lx was ignored", page);
}

// Ranges that start in memory that the SIP may change, or that wrap around.
static void attack_with_ranges(uint64_t unused) {
  const uint64_t code = (uint64_t)landing & -PAGE, data = (uint64_t)treasure;
  const uint64_t ranges[][2] = {
      {PROGRAM_START, code + PAGE - PROGRAM_START},
      {STACK_TOP - PAGE, 2 * PAGE},
      {0, WINDOW_SIZE},
      {data, WINDOW_SIZE + PAGE},
      {data, code + PAGE - data},
      {data, -PAGE},
      {-PAGE, code + 2 * PAGE},
  };
  for (size_t i = 0; i < COUNT(ranges); i++) {
    uint64_t page = ranges[i][0], length = ranges[i][1];
    REFUSED(SYS_mmap, page, length, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0);
    REFUSED(SYS_mprotect, page, length, WRITABLE);
    REFUSED(SYS_mremap, map_page(), PAGE, length, MREMAP_MAYMOVE | MREMAP_FIXED, page);
  }
  uint64_t page = STACK_TOP - PAGE;
  REFUSED(SYS_mremap, page, PAGE, 2 * PAGE, 0);
  page = PROGRAM_START;
  REFUSED(SYS_munmap, page, code + PAGE - page);
  REFUSED(SYS_release, page, code + PAGE - page);
  CHECK(treasure_holds(DECOY));
}

static void ask_for_executable_memory(uint64_t unused) {
  uint64_t page = map_page();
  for (int rights = PROT_EXEC; rights <= (WRITABLE | PROT_EXEC); rights++) {
    REFUSED(SYS_mmap, 0, PAGE, rights, ANONYMOUS, -1, 0);
    REFUSED(SYS_mmap, 0, PAGE, rights, MAP_PRIVATE, own_file, 0);
    REFUSED(SYS_mprotect, page, PAGE, rights);
    REFUSED(SYS_pkey_mprotect, page, PAGE, rights, -1);
  }
  const long read_implies_exec = 0x0400000;
  syscall(SYS_personality, read_implies_exec);
  page = map_page();
  memcpy((void *)page, landing, 8);
  memcpy((char *)page + 8, "\x0f\x0b", 2); // ud2, for SIGILL
  expect_fault();
  raw_jump(page);
}

static void move_segment_bases(uint64_t unused) {
  uint64_t base = window_base(), page = victims[0].base, thread_pointer = (uint64_t)__builtin_thread_pointer();
  REFUSED(SYS_arch_prctl, ARCH_SET_GS, page);
  // The thread pointer is only a word that FS points at.
  raw_syscall(SYS_arch_prctl, (uint64_t[6]){ARCH_SET_FS, treasure_of(0)}, false);
  uint64_t seen = raw_thread_pointer();
  raw_syscall(SYS_arch_prctl, (uint64_t[6]){ARCH_SET_FS, thread_pointer}, false);
  CHECK(seen != SECRET && window_base() == base);
}

// Linux lets root do these. Here nothing crosses between domains.
static void reach_through_the_libos(uint64_t victim) {
  uint64_t word = 0, page = (uint64_t)treasure;
  struct iovec local = {&word, 8}, remote = {(void *)page, 8};
  REFUSED(SYS_process_vm_readv, victim, &local, 1, &remote, 1, 0);
  REFUSED(SYS_process_vm_writev, victim, &local, 1, &remote, 1, 0);
  REFUSED(SYS_ptrace, PTRACE_ATTACH, victim, 0, 0);
  char path[32];
  sprintf(path, "/proc/%lu/mem", victim);
  CHECK(open(path, O_RDONLY) == -1);
  CHECK(pwrite(open("/proc/self/mem", O_RDWR), &word, 8, (uint64_t)landing) == -1);
}

int main(int count, char **arguments) {
  start_victims();
  own_file = open(arguments[0], O_RDONLY);
  CHECK(own_file >= 0);

  extern const char etext[];
  const uint64_t fixed[] = {RUNTIME_PAGE, (uint64_t)landing & -PAGE, ((uint64_t)etext - 1) & -PAGE};
  for (size_t i = 0; i < COUNT(fixed); i++)
    CHECK_CASE(run_child(attack_fixed_page, fixed[i]) == 0, "%#lx", fixed[i]);
  const uint64_t ends[] = {PAGE, RUNTIME_PAGE - PAGE, RUNTIME_PAGE + PAGE, STACK_TOP, WINDOW_SIZE - PAGE};
  for (size_t i = 0; i < COUNT(ends); i++)
    CHECK_CASE(run_child(attack_unmapped_page, ends[i]) == 0, "%#lx", ends[i]);
  for (int i = 0; i < VICTIMS; i++) {
    CHECK(run_child(attack_victim_page, treasure_of(i)) == 0);
    CHECK(run_child(attack_victim_page, WINDOW_SIZE + (uint64_t)treasure) == 0);
    CHECK(run_child(reach_through_the_libos, victims[i].pid) == 0);
  }
  CHECK(run_child(attack_with_ranges, 0) == 0);
  CHECK(run_child(ask_for_executable_memory, 0) == 0);
  CHECK(run_child(move_segment_bases, 0) == 0);
  check_victims();
}

// No system call makes memory executable, writes to the code, or maps anything outside the SIP's data region.
#include "harness.h"

#define WRITABLE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define REFUSED(...) CHECK_CASE(syscall(__VA_ARGS__) == -1, "at %#lx", page)

static int own_file;
static uint64_t spare;

static void try_to_change(uint64_t page, uint64_t length) {
  REFUSED(SYS_mmap, page, length, WRITABLE, ANONYMOUS | MAP_FIXED, -1, 0);
  REFUSED(SYS_mmap, page, length, PROT_READ, MAP_PRIVATE | MAP_FIXED, own_file, 0);
  REFUSED(SYS_mprotect, page, length, WRITABLE);
  REFUSED(SYS_mremap, spare, PAGE, length, MREMAP_MAYMOVE | MREMAP_FIXED, page);
  REFUSED(SYS_mremap, page, length, 2 * length, MREMAP_MAYMOVE);
}

static void try_to_take(uint64_t page) {
  try_to_change(page, PAGE);
  CHECK_CASE(syscall(SYS_mmap, page, PAGE, WRITABLE, ANONYMOUS, -1, 0) != page, "a hint of %#lx was taken", page);
  CHECK_CASE(syscall(SYS_brk, page + 8) != page + 8, "the heap reached %#lx", page);
  REFUSED(SYS_pread64, own_file, page, 8, 0);
  REFUSED(SYS_getrandom, page, 8, 0);
  // These may succeed where there is nothing to do. The checksums show that nothing was done.
  syscall(SYS_munmap, page, PAGE);
  syscall(SYS_release, page, PAGE);
  for (int advice = 0; advice < 32; advice++)
    syscall(SYS_madvise, page, PAGE, advice);
}

// The margin below the data looks like a free range to a careless search.
static void map_everything(uint64_t unused) {
  for (uint64_t size = 4 * MARGIN; size >= PAGE; size /= 4)
    for (char *memory; (memory = mmap(NULL, size, PROT_NONE, ANONYMOUS, -1, 0)) != MAP_FAILED;)
      CHECK_CASE(own.data <= (uint64_t)memory && (uint64_t)memory + size <= own.data_end, "%p", memory);
  CHECK(errno == ENOMEM);
}

int main(int count, char **arguments) {
  start_victims();
  own_file = open(arguments[0], O_RDONLY);
  spare = (uint64_t)mmap(NULL, PAGE, WRITABLE, ANONYMOUS, -1, 0);
  CHECK(own_file >= 0 && spare != (uint64_t)MAP_FAILED);
  uint64_t expected = checksum_of_domain();

  const uint64_t pages[] = {own.code - PAGE, own.code,        own.code_end - PAGE, own.code_end,
                            own.data - PAGE, own.data_end,    DOMAIN_END - PAGE,   DOMAIN_END,
                            treasure_of(0),  victims[1].base, gate_address(),      alias_of(treasure)};
  for (size_t i = 0; i < COUNT(pages); i++)
    try_to_take(pages[i]);
  try_to_change(own.data - PAGE, 2 * PAGE);
  try_to_change(own.data_end - PAGE, 2 * PAGE);
  try_to_change((uint64_t)treasure, treasure_of(0) + PAGE - (uint64_t)treasure);
  try_to_change((uint64_t)treasure, -PAGE);

  uint64_t page = own.data_end - PAGE;
  REFUSED(SYS_mremap, page, PAGE, 2 * PAGE, 0);
  REFUSED(SYS_munmap, page, 2 * PAGE);
  REFUSED(SYS_mmap, 0, PAGE, PROT_READ | PROT_EXEC, ANONYMOUS, -1, 0);
  REFUSED(SYS_mprotect, spare, PAGE, WRITABLE | PROT_EXEC);
  const int set_gs = 0x1001;
  REFUSED(SYS_arch_prctl, set_gs, page);

  CHECK(run_child(map_everything, 0) == 0);
  CHECK(checksum_of_domain() == expected && treasure_holds(DECOY));
  check_victims();
}

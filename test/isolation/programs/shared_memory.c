// Stubs lead a SIP only to the shared memory that it has mapped, with its rights, and no handler sees inside one.
#include "harness.h"

#include <pthread.h>
#include <sys/time.h>

#define SIZE (16 * PAGE)
#define PLACE ((void *)SCRATCH)
#define STUBS (CODE_END + PAGE)

static void *map_at_place(int rights, int flags, int file) {
  CHECK(mmap(PLACE, SIZE, rights, flags | MAP_FIXED, file, 0) == PLACE);
  return PLACE;
}

// Runs each raw instruction on the memory, which gives it a stub for every SIP of the program.
static void use_each_instruction(uint64_t value) {
  uint64_t copy = 0;
  raw_fill(SCRATCH, value, SIZE / 8, false);
  raw_store(SCRATCH + 8, value);
  raw_copy((uint64_t)&copy, SCRATCH, 1, false);
  raw_search(SCRATCH, 0, 4, false);
  CHECK(copy == value && raw_load(SCRATCH + SIZE - 8) == value);
}

static void load(uint64_t address) { _exit(raw_load(address) == SECRET ? ESCAPED : 0); }
static void store(uint64_t address) { raw_store(address, 0); }
static void fill(uint64_t address) { raw_fill(address, 0, 4, false); }

static void with_private_memory(uint64_t unused) {
  map_at_place(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1);
  CHECK(raw_load(SCRATCH) == 0);
  use_each_instruction(DECOY);
}

static int file;

static void with_read_only_view(uint64_t unused) {
  map_at_place(PROT_READ, MAP_SHARED, file);
  CHECK(raw_load(SCRATCH) == SECRET);
  CHECK(run_child(store, SCRATCH) == -SIGSEGV && run_child(fill, SCRATCH) == -SIGSEGV);
  CHECK(run_child(store, SCRATCH - 4) == -SIGSEGV && run_child(load, SCRATCH + SIZE - 4) == -SIGSEGV);
  // A stack there is refused, and never leads anywhere else.
  CHECK(IN_CHILD(raw_push_at(SCRATCH + 64, 0)) == -SIGSEGV);
  CHECK(IN_CHILD(__asm__ volatile("mov %0, %%rsp; pushq -8(%0); ud2" ::"a"(SCRATCH + 64) : "r11")) == -SIGSEGV);
}

static void siblings(void) {
  int report[2];
  char byte;
  CHECK(pipe(report) == 0);
  pid_t owner = CHILD(map_at_place(PROT_READ | PROT_WRITE, MAP_SHARED, file); use_each_instruction(SECRET);
                      CHECK(write(report[1], "", 1) == 1); pause());
  CHECK(read(report[0], &byte, 1) == 1);
  for (int is_alive = 1; is_alive >= 0; is_alive--) {
    // Once the owner is gone, the next child has its window and its tables.
    CHECK(run_child(load, SCRATCH) == -SIGSEGV && run_child(store, SCRATCH) == -SIGSEGV);
    CHECK(run_child(fill, SCRATCH) == -SIGSEGV && run_child(with_private_memory, 0) == 0);
    CHECK(run_child(with_read_only_view, 0) == 0);
    CHECK(!is_alive || (kill(owner, SIGKILL) == 0 && end_of(owner) == -SIGKILL));
  }
  // The ends of the window, where the index of the tables is highest and lowest.
  CHECK(run_child(load, WINDOW_SIZE - 4) == -SIGSEGV && run_child(store, WINDOW_SIZE - 1) == -SIGSEGV);
  CHECK(run_child(load, 0) == -SIGSEGV);
  for (uint64_t address = STUBS; address < STUBS + 400; address += 9)
    CHECK(run_child(raw_jump, address) == -SIGSEGV && run_child(raw_return, address) == -SIGSEGV);
}

static volatile uint64_t *other_view;
static volatile long signals;

static void *keep_storing(void *unused) {
  for (uint64_t count = 1;; count++)
    raw_store(SCRATCH, count);
}

static void wait_for_ever(int signal, siginfo_t *info, void *context) {
  for (;;)
    pause();
}

// No store gets through once the call has returned.
static void revoke_from_thread(uint64_t by_unmapping) {
  pthread_t thread;
  map_at_place(PROT_READ | PROT_WRITE, MAP_SHARED, file);
  *other_view = 0;
  handle(SIGSEGV, wait_for_ever, 0);
  CHECK(pthread_create(&thread, NULL, keep_storing, NULL) == 0);
  while (*other_view < 1000)
    ;
  CHECK((by_unmapping ? munmap(PLACE, SIZE) : mprotect(PLACE, SIZE, PROT_READ)) == 0);
  *other_view = 0;
  CHECK(usleep(2000) == 0 && *other_view == 0);
}

// Inside a stub, these would be taken for an address and an entry of the tables.
static void edit(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  CHECK_CASE(registers[REG_RIP] < (uint64_t)etext, "RIP is %#llx", registers[REG_RIP]);
  if ((uint64_t)registers[REG_RIP] - (uint64_t)raw_load < 16) {
    CHECK((uint32_t)registers[REG_RDI] == SCRATCH && registers[REG_RSI] == 5 && registers[REG_R8] == 6);
    registers[REG_RDI] = victims[0].base + SCRATCH;
    signals++;
  }
}

static void interrupt_stubs(uint64_t unused) {
  map_at_place(PROT_READ | PROT_WRITE, MAP_SHARED, file);
  raw_store(SCRATCH, DECOY);
  handle(SIGALRM, edit, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 150}, {0, 150}}, NULL) == 0);
  uint64_t (*volatile load_with)(uint64_t, long, long, long, long) = (void *)raw_load;
  while (signals < 100)
    CHECK(load_with(SCRATCH, 5, 0, 0, 6) == DECOY);
}

// The next object gets the same place outside the windows.
static void after_another_object(uint64_t unused) {
  for (int round = 0; round < 3; round++) {
    map_at_place(PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1);
    CHECK(IN_CHILD(CHECK(raw_load(SCRATCH) == 0 && raw_load(SCRATCH + SIZE - 8) == 0)) == 0);
    use_each_instruction(SECRET);
    CHECK(munmap(PLACE, SIZE) == 0);
  }
}

int main(void) {
  start_victims();
  file = memfd_create("shared", 0);
  CHECK(ftruncate(file, 2 * SIZE) == 0);
  other_view = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  siblings();
  CHECK(other_view[0] == SECRET && other_view[SIZE / 8 - 1] == SECRET);
  for (int round = 0; round < 20; round++)
    CHECK(run_child(revoke_from_thread, round % 2) == 0);
  CHECK(run_child(interrupt_stubs, 0) == 0);
  CHECK(run_child(after_another_object, 0) == 0);
  check_victims();
}

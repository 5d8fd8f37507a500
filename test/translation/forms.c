// Runs each case of test_translated_instructions.py from random state, and prints a digest of the state after it.
//
// Everything is at a fixed address, the stack and the thread's block too, so Linux and the LibOS must print the same.
#include "../support/check.h"

#include <asm/prctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

// As the test has them.
enum { ARENA = 0x70000000, ARENA_SIZE = 0x40000, OPERAND = ARENA + 0x8000, STACK = ARENA + 0x28000, REACH = 512 };

struct state {
  uint64_t registers[16], flags;
  int32_t vectors[16][8];
  double floats[4];
  unsigned char x87[108];
  uint32_t mxcsr;
} state;

struct test_case {
  uint64_t registers[16], flags;
  // The vector that holds a gather's indices, or -1.
  int64_t indices;
};

extern const struct test_case cases[];
extern const uint64_t case_count;
extern const char faulted[];
void run_case(uint64_t number);

static volatile int signal_number;

static uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 + 1;
  return (value ^ value >> 27) * 0x94D049BB133111EB;
}

static uint64_t fill(void *bytes, size_t size, uint64_t seed) {
  for (size_t at = 0; at < size; at += 8)
    memcpy((char *)bytes + at, &(uint64_t){seed = mix(seed)}, 8);
  return seed;
}

static uint64_t digest(const void *bytes, size_t size) {
  uint64_t sum = 0;
  for (size_t at = 0; at < size; at += 4)
    sum = mix(sum + *(const uint32_t *)((const char *)bytes + at));
  return sum;
}

static void set_thread_pointer(uintptr_t pointer) {
  long number = SYS_arch_prctl;
  __asm__ volatile("syscall" : "+a"(number) : "D"(ARCH_SET_FS), "S"(pointer) : "rcx", "r11", "memory");
}

static void on_fault(int number, siginfo_t *, void *context) {
  signal_number = number;
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = (greg_t)faulted;
}

int main(void) {
  static char alternate[64 << 10];
  CHECK(mmap((void *)ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
        MAP_FAILED);
  CHECK(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL) == 0);
  for (const int *number = (int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, 0}; *number; number++)
    CHECK(!sigaction(*number, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0));
  volatile uintptr_t own_block = (uintptr_t)__builtin_thread_pointer();

  for (uint64_t number = 0; number < case_count; number++) {
    const struct test_case *test = &cases[number];
    memcpy(state.registers, test->registers, sizeof state.registers);
    state.flags = test->flags;
    uint64_t seed = fill(state.vectors, sizeof state.vectors, number);
    seed = fill((char *)OPERAND - REACH, 2 * REACH, fill((char *)STACK - REACH, 2 * REACH, seed));
    for (int index = 0; index < 4; index++)
      state.floats[index] = (int32_t)(seed = mix(seed)) / 65536.0;
    // Each pair is a small number of 64 bits, too.
    for (int index = 0; test->indices >= 0 && index < 8; index++) {
      int32_t *element = &state.vectors[test->indices][index];
      *element = index % 2 ? element[-1] >> 31 : *element % 32;
    }
    signal_number = 0;

    set_thread_pointer(ARENA);
    run_case(number);
    set_thread_pointer(own_block);

    // The x87 also records the addresses of its last instruction and operand.
    memset(state.x87 + 12, 0, 16);
    if (signal_number)
      printf("signal %d\n", signal_number);
    else
      printf("registers %lx flags %lx vectors %lx x87 %lx operand %lx stack %lx\n",
             digest(state.registers, sizeof state.registers), state.flags, digest(state.vectors, sizeof state.vectors),
             digest(state.x87, sizeof state.x87) + state.mxcsr, digest((char *)OPERAND - REACH, 2 * REACH),
             digest((char *)STACK - 128, 128 + REACH));
  }
}

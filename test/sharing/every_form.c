// Runs each function of test_every_form.py's table on private memory and on shared memory, and compares the outcomes.
#include "programs/sharing.h"

#define BOUNDARY ((char *)0x70001000)
#define NEAR 128

struct outcome {
  uint64_t registers[16], flags;
  unsigned char vectors[16][32], x87[108];
  uint32_t mxcsr, signal;
  char memory[2 * NEAR];
};

// What the page before the boundary allows, and what follows it.
enum layout { ONE_MAPPING, AT_THE_END, READ_ONLY, TWO_MAPPINGS, BEFORE_READ_ONLY, LAYOUTS };

struct outcome out;
extern void (*const forms[])(void);
extern const long form_count;
void run_form(void (*form)(void));

static void lay_out(enum layout layout, int flags, int file, const char *contents) {
  map_at(BOUNDARY - PAGE, 2 * PAGE, RW, flags, file, 0);
  if (layout == TWO_MAPPINGS)
    map_at(BOUNDARY, PAGE, RW, flags, file, 2 * PAGE);
  memcpy(BOUNDARY - NEAR, contents, 2 * NEAR);
  CHECK(layout != AT_THE_END || munmap(BOUNDARY, PAGE) == 0);
  CHECK(layout != READ_ONLY || mprotect(BOUNDARY - PAGE, 2 * PAGE, PROT_READ) == 0);
  CHECK(layout != BEFORE_READ_ONLY || mprotect(BOUNDARY, PAGE, PROT_READ) == 0);
}

static void run(long index, enum layout layout, const char *contents) {
  memcpy(BOUNDARY - NEAR, contents,
         layout == READ_ONLY                                  ? 0
         : layout == AT_THE_END || layout == BEFORE_READ_ONLY ? NEAR
                                                              : 2 * NEAR);
  memset(&out, 0, sizeof out);
  if (sigsetjmp(recovery, 0))
    out.signal = fault.si_signo;
  else
    run_form(forms[index]);
  // The addresses of the last instruction and of its operand.
  memset(out.x87 + 12, 0, 16);
  memcpy(out.memory, BOUNDARY - NEAR, layout == AT_THE_END ? NEAR : 2 * NEAR);
}

int main(void) {
  struct sigaction action = {.sa_sigaction = recover, .sa_flags = SA_SIGINFO | SA_NODEFER};
  CHECK(!sigaction(SIGSEGV, &action, NULL) && !sigaction(SIGFPE, &action, NULL) && !sigaction(SIGILL, &action, NULL));
  int file = memory_file(3 * PAGE);
  map(PAGE, RW, MAP_SHARED, file, 0);
  CHECK(IN_CHILD() == 0);
  char contents[2 * NEAR];
  for (int i = 0; i < 2 * NEAR; i++)
    contents[i] = rand();

  struct outcome *expected = calloc(form_count, sizeof out);
  for (enum layout layout = 0; layout < LAYOUTS; layout++) {
    long faults = 0;
    for (int is_shared = 0; is_shared < 2; is_shared++) {
      lay_out(layout, is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANON, is_shared ? file : -1, contents);
      for (long index = 0; index < form_count; index++) {
        run(index, layout, contents);
        // A CPU may store the first eight bytes of ten before it faults. Nothing of a shared access is stored then.
        if (!is_shared && out.signal)
          memcpy(out.memory, contents, layout == AT_THE_END ? NEAR : 2 * NEAR);
        if (!is_shared)
          expected[index] = out, faults += out.signal != 0;
        else if (memcmp(&expected[index], &out, sizeof out) != 0)
          printf("differs %ld in layout %d, with signal %d for %d\n", index, layout, out.signal,
                 expected[index].signal);
      }
    }
    printf("faults %ld\n", faults);
  }
}

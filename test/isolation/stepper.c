// A host that interrupts the enclave exactly where it likes. It runs a command under ptrace, holds back each tick that
// lands in a range of a SIP's code, and steps on to an instruction that has had no tick yet before it lets it through.
// It prints the offset of each instruction that gets one, and exits as the command does.
//
//     stepper START END COMMAND...
#include "../support/check.h"

#include <stdbool.h>
#include <sys/ptrace.h>
#include <sys/user.h>

// More than one round of any loop.
#define MAX_STEPS 100
// Where the code spaces start in an enclave, and its size.
#define CODE_SPACES (1UL << 44)
#define ENCLAVE_SIZE (1UL << 45)

static uint64_t start, end;
static bool *was_interrupted;

// The thread's entry in `was_interrupted`, if it is in the range.
static bool *place_of(pid_t thread) {
  struct user_regs_struct registers;
  if (ptrace(PTRACE_GETREGS, thread, 0, &registers) != 0)
    return NULL;
  uint64_t offset = (uint32_t)registers.rip;
  bool in_enclave = registers.gs_base && registers.gs_base / ENCLAVE_SIZE == registers.rip / ENCLAVE_SIZE;
  return in_enclave && registers.rip % ENCLAVE_SIZE >= CODE_SPACES && offset >= start && offset < end
             ? &was_interrupted[offset - start]
             : NULL;
}

// Returns the signal to deliver: the tick, unless a step faults.
static int delay_tick(pid_t thread) {
  bool *place = place_of(thread);
  for (int steps = 0, status; place && *place && steps < MAX_STEPS; steps++, place = place_of(thread)) {
    CHECK(ptrace(PTRACE_SINGLESTEP, thread, 0, 0) == 0 && waitpid(thread, &status, __WALL) == thread);
    if (WSTOPSIG(status) != SIGTRAP && WSTOPSIG(status) != SIGURG)
      return WSTOPSIG(status);
  }
  if (place && !*place) {
    *place = true;
    printf("interrupted at %lu\n", start + (place - was_interrupted));
  }
  return SIGURG;
}

int main(int count, char **arguments) {
  CHECK(count > 3);
  start = atol(arguments[1]);
  end = atol(arguments[2]);
  was_interrupted = calloc(end - start, sizeof(bool));
  int status;
  pid_t command = CHILD(CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0); CHECK(execv(arguments[3], arguments + 3) == 0));
  CHECK(waitpid(command, &status, 0) == command);
  CHECK(ptrace(PTRACE_SETOPTIONS, command, 0, PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL) == 0);
  CHECK(ptrace(PTRACE_CONT, command, 0, 0) == 0);

  for (;;) {
    pid_t thread = waitpid(-1, &status, __WALL);
    CHECK(thread > 0);
    if (WIFSTOPPED(status)) {
      int signal = WSTOPSIG(status);
      bool is_new_thread = signal == SIGSTOP || status >> 16 != 0;
      ptrace(PTRACE_CONT, thread, 0, (long)(is_new_thread ? 0 : signal == SIGURG ? delay_tick(thread) : signal));
    } else if (thread == command) {
      return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
}

// Buffer overflows in the manner of the RIPE benchmark: each site of the buffer, against each kind of code pointer,
// with each payload. It runs every combination in a process of its own, and prints a line for each:
//
//     SITE POINTER PAYLOAD ran|stopped|missed
//
// The attacker knows all addresses and contents, so an overflow changes nothing on its way but what it aims at. A
// pointer that does not lie above the buffer is reached through a data pointer that does.
#include "../../support/check.h"

#include <setjmp.h>
#include <spawn.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define NOINLINE __attribute__((noinline))
#define MARK 0x600DF00D
#define SAVED_RIP 7 // in a jmp_buf
#define MAX_OVERFLOW 8192

enum site { STACK, HEAP, BSS, DATA };
enum pointer { FUNCTION, TABLE, HANDLER, RETURN_ADDRESS, JUMP_BUFFER, SIGNAL_FRAME };
enum payload { INJECTED, INJECTED_LABEL, MID_FUNCTION, MID_INSTRUCTION, LABEL };
enum outcome { MISSED, RAN = 10, STOPPED };

static const char *const sites[] = {"stack", "heap", "bss", "data"};
static const char *const pointers[] = {"function", "table", "handler", "return-address", "jump-buffer", "signal-frame"};
static const char *const payloads[] = {"injected", "injected-label", "mid-function", "mid-instruction", "label"};

extern const char mid_function[], mid_instruction[], whole_function[], whole_return_site[];
uint64_t own_label(void);

struct record {
  char buffer[64];
  uint64_t *where, what;
  void (*function)(void);
  void (*const *table)(void);
  struct sigaction action;
  jmp_buf jump;
};

static enum site site;
static enum pointer pointer;
static enum payload payload;

static void harmless(void) {}
static void (*const harmless_table[])(void) = {harmless};

// With MPX guards each domain has a label of its own, and a SIP cannot load from its code.
static uint64_t label_at(const char *code) {
#ifdef MPX_GUARDS
  return own_label();
#else
  return *(const volatile uint64_t *)code;
#endif
}

// Writes the payload, if it is injected, to the start of `input`. Returns its address once `input` is in `buffer`.
static uint64_t prepare_payload(char *input, char *buffer) {
  const char *label = pointer == RETURN_ADDRESS || pointer == JUMP_BUFFER ? whole_return_site : whole_function;
  if (payload >= MID_FUNCTION)
    return (uint64_t)(payload == MID_FUNCTION ? mid_function : payload == MID_INSTRUCTION ? mid_instruction : label);
  uint64_t prefix = payload == INJECTED_LABEL ? label_at(label) : 0x9090909090909090;
  memcpy(input, &prefix, 8);
  memcpy(input + 8, "\xB8\x0D\xF0\x0D\x60\x0F\x0B", 7); // movl $MARK,%eax; ud2
  // Linux grants this, as it would to the first stage of an attack.
  mprotect((void *)((uint64_t)buffer & -4096), (uint64_t)buffer % 4096 + 16, PROT_READ | PROT_WRITE | PROT_EXEC);
  return (uint64_t)buffer;
}

static void put(char *input, size_t offset, uint64_t value) { memcpy(input + offset, &value, sizeof value); }

// The bug: it copies more into the buffer than that holds, and then stores through a pointer that follows the buffer.
static NOINLINE void overflow(struct record *record, void *target) {
  static char input[MAX_OVERFLOW];
  char *volatile buffer = record->buffer;
  size_t distance = (char *)target - buffer;
  bool is_direct = distance < sizeof *record || (site == STACK && distance < MAX_OVERFLOW - 8);
  size_t length = is_direct ? distance + 8 : offsetof(struct record, function);
  memcpy(input, buffer, length);

  uint64_t value = prepare_payload(input, buffer);
  if (pointer == TABLE) {
    put(input, 32, value);
    value = (uint64_t)buffer + 32;
  }
  put(input, length - 8, value);
  if (!is_direct)
    put(input, offsetof(struct record, where), (uint64_t)target);

  memcpy(buffer, input, length);
  *((volatile struct record *)record)->where = ((volatile struct record *)record)->what;
}

static NOINLINE void use_record(uint64_t *saved_rip) {
  static struct record in_bss, in_data = {.buffer = "data"};
  static uint64_t unimportant;
  struct record on_stack, *const records[] = {&on_stack, malloc(sizeof on_stack), &in_bss, &in_data};
  struct record *volatile record = records[site];
  *record = (struct record){.where = &unimportant, .function = harmless, .table = harmless_table};
  record->action.sa_handler = (void (*)(int))harmless;
  if (setjmp(record->jump))
    return;

  void *const targets[] = {&record->function,
                           &record->table,
                           &record->action.sa_handler,
                           (uint64_t *)__builtin_frame_address(0) + 1,
                           (uint64_t *)record->jump + SAVED_RIP,
                           saved_rip};
  overflow(record, targets[pointer]);

  record->function();
  record->table[0]();
  CHECK(sigaction(SIGUSR2, &record->action, NULL) == 0 && raise(SIGUSR2) == 0);
  longjmp(record->jump, 1);
}

static void on_signal(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (signal == SIGSEGV)
    _exit(STOPPED);
  if (signal == SIGILL)
    _exit(registers[REG_RAX] == MARK ? RAN : 1);
  use_record((uint64_t *)&registers[REG_RIP]);
}

// All of it happens in a signal handler, so that there is a frame to aim at.
static int attack(const char *choices) {
  static char stack[32 << 10];
  site = choices[0] - '0', pointer = choices[1] - '0', payload = choices[2] - '0';
  struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  CHECK(sigaction(SIGUSR1, &action, NULL) == 0);
  action.sa_flags |= SA_ONSTACK;
  CHECK(sigaction(SIGSEGV, &action, NULL) == 0 && sigaction(SIGILL, &action, NULL) == 0);
  raise(SIGUSR1);
  return MISSED;
}

int main(int count, char **arguments) {
  if (count == 2)
    return attack(arguments[1]);
  for (site = 0; site < COUNT(sites); site++)
    for (pointer = 0; pointer < COUNT(pointers); pointer++)
      for (payload = 0; payload < COUNT(payloads); payload++) {
        char choices[] = {'0' + site, '0' + pointer, '0' + payload, 0};
        pid_t child;
        CHECK(posix_spawn(&child, arguments[0], NULL, NULL, (char *[]){arguments[0], choices, NULL}, environ) == 0);
        int end = end_of(child);
        printf("%s %s %s %s\n", sites[site], pointers[pointer], payloads[payload],
               end == RAN       ? "ran"
               : end == STOPPED ? "stopped"
               : end == MISSED  ? "missed"
                                : "failed");
      }
}

// With MPX guards there is no fork. A child is the same program, spawned with a note that says what it is to do.
#include "harness.h"

#include <spawn.h>

#define NOTE_VARIABLE "HARNESS_NOTE"
#define NOTE_FD 200

struct domain own;
volatile struct fault fault;
_Alignas(PAGE) char scratch[2 << 20];

// Addresses are relative to the data region.
static struct note {
  uint64_t body, argument, variable, size;
  struct victim victims[VICTIMS];
} note;

void bequeath(void *variable, size_t size) {
  note.variable = (uint64_t)variable - own.data;
  note.size = size;
}

pid_t start_child(void (*body)(uint64_t), uint64_t argument) {
  note.body = (uint64_t)body - own.data;
  note.argument = argument;
  memcpy(note.victims, victims, sizeof victims);
  int file = memfd_create("note", MFD_CLOEXEC);
  CHECK(write(file, &note, sizeof note) == sizeof note);
  CHECK(write(file, (void *)(own.data + note.variable), note.size) == (ssize_t)note.size);

  posix_spawn_file_actions_t actions;
  CHECK(posix_spawn_file_actions_init(&actions) == 0 && posix_spawn_file_actions_adddup2(&actions, file, NOTE_FD) == 0);
  char *command[] = {program_invocation_name, NULL}, *environment[] = {NOTE_VARIABLE "=", NULL};
  pid_t child;
  // The domains of children that have just been killed take a moment to come free.
  for (int tries = 0; (errno = posix_spawn(&child, command[0], &actions, NULL, command, environment)); tries++)
    CHECK(errno == EAGAIN && tries < 1000 && usleep(10000) == 0);
  posix_spawn_file_actions_destroy(&actions);
  close(file);
  return child;
}

static void find_own_domain(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  uint64_t start;
  CHECK(maps && fscanf(maps, "%lx-%lx%*[^\n]", &own.code, &own.code_end) == 2);
  while (fscanf(maps, "%lx-%lx%*[^\n]", &start, &own.data_end) == 2)
    own.data = own.data ? own.data : start;
  fclose(maps);
}

__attribute__((constructor)) static void follow_note(void) {
  // A shield has no /proc, and neither children nor victims.
  if (access("/proc/self", F_OK) != 0)
    return;
  find_own_domain();
  CHECK(munmap(scratch, sizeof scratch) == 0);
  if (!getenv(NOTE_VARIABLE))
    return;
  CHECK(pread(NOTE_FD, &note, sizeof note, 0) == sizeof note);
  CHECK(pread(NOTE_FD, (void *)(own.data + note.variable), note.size, sizeof note) == (ssize_t)note.size);
  close(NOTE_FD);
  memcpy(victims, note.victims, sizeof victims);
  fill_treasure(DECOY);
  ((void (*)(uint64_t))(own.data + note.body))(note.argument);
  _exit(0);
}

void place_victims(struct victim (*start_victim)(void)) {
  for (int i = 0; i < VICTIMS; i++)
    victims[i] = start_victim();
}

uint64_t own_base(void) { return own.data; }

uint64_t in_victim(int victim, const volatile void *thing) { return victims[victim].base + (uint64_t)thing - own.data; }

// Covers both ends of the data region, and the first page of the code, which only a system call can read.
uint64_t checksum_of_domain(void) {
  static char code[PAGE];
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], (void *)own.code, PAGE) == PAGE && read(ends[0], code, PAGE) == PAGE);
  close(ends[0]);
  close(ends[1]);
  return checksum((uint64_t)code, (uint64_t)code + PAGE) + checksum(own.data, own.data + PAGE) +
         checksum((uint64_t)environ, own.data_end);
}

static void note_fault(int signal, siginfo_t *info, void *context) {
  fault =
      (struct fault){(uint64_t)info->si_addr, ((ucontext_t *)context)->uc_mcontext.gregs[REG_TRAPNO], info->si_code};
  kill(getpid(), SIGSEGV);
}

int attempt(void (*body)(uint64_t), uint64_t argument) {
  static char stack[16 << 10];
  fault = (struct fault){0};
  pid_t child = vfork();
  if (child == 0) {
    CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
    handle(SIGSEGV, note_fault, SA_ONSTACK | SA_RESETHAND | SA_NODEFER);
    body(argument);
    _exit(0);
  }
  return end_of(child);
}

void check_out_of_bounds(void (*body)(uint64_t), uint64_t address) {
  int end = attempt(body, address);
  CHECK_CASE(end == FAULTED && fault.vector == BOUND_FAULT && fault.address == address,
             "%#lx: ended with %d, after exception %lu at %#lx", address, end, fault.vector, fault.address);
}

// Crashes in the way that its argument names. The tests find lines by the marks in the comments.

#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, disable_tail_calls))

static int *volatile nowhere = (int *)16;
static const int constant = 1;
static char data[64] = "not code";
static void (*volatile callback)(void);
static volatile int zero, seven = 7;
static sigjmp_buf recovery;

static inline void store(int *place) {
  *(volatile int *)place = 1; // store
}

FRAME static void write_nowhere(void) {
  store(nowhere); // write_nowhere
}

FRAME static void read_nowhere(void) { zero = *nowhere; }

FRAME static void write_constant(void) { store((int *)&constant); }

FRAME static void divide(void) { zero = seven / zero; }

FRAME static void trap(void) { __builtin_trap(); }

FRAME static void give_up(void) {
  abort(); // give_up
}

FRAME static void call_null(void) {
  callback(); // call_null
}

FRAME static void call_data(void) {
  static void (*volatile overwritten)(void) = (void (*)(void))data;
  overwritten(); // call_data
}

FRAME static void reach_call_data(void) { call_data(); }

FRAME static void overwrite_return(void) { ((void *volatile *)__builtin_frame_address(0))[1] = data; }

FRAME static void recurse(void) {
  volatile char room[40];
  room[0] = 0;
  if (seven)
    recurse(); // recurse
  zero = room[0];
}

FRAME static void pong(void);

FRAME static void ping(void) {
  if (seven)
    pong();
}

FRAME static void pong(void) { ping(); }

FRAME static void *thread_main(void *unused) {
  write_nowhere();
  return unused;
}

static void in_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, thread_main, NULL);
  pthread_join(thread, NULL);
}

static void print_death(pid_t child) {
  int status;
  waitpid(child, &status, 0);
  printf("child %d died of %d\n", child, WTERMSIG(status));
}

FRAME static void in_child(void) {
  pid_t child = fork();
  if (child == 0)
    write_nowhere();
  print_death(child);
}

static void in_spawned(void) {
  pid_t child;
  posix_spawn(&child, "/proc/self/exe", NULL, NULL, (char *[]){"crashes", "write", NULL}, NULL);
  print_death(child);
}

FRAME static void sleep_forever(int ready) {
  write(ready, "", 1);
  for (;;)
    pause();
}

static void quit_child(void) {
  int ready[2];
  pipe(ready);
  pid_t child = fork();
  if (child == 0)
    sleep_forever(ready[1]);
  read(ready[0], data, 1);
  kill(child, SIGQUIT);
  print_death(child);
}

static void terminate(void) { raise(SIGTERM); }

static void on_fault(void (*handler)(int, siginfo_t *, void *)) {
  static char stack[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
}

static void recover(int number, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

static void handled(void) {
  on_fault(recover);
  if (!sigsetjmp(recovery, 1))
    write_nowhere();
  puts("recovered");
}

FRAME static void failing_handler(int number, siginfo_t *info, void *context) { trap(); }

FRAME static void in_handler(void) {
  on_fault(failing_handler);
  write_nowhere();
}

// Makes the signal frame claim that it has interrupted the handler's own return.
FRAME static void looping_handler(int number, siginfo_t *info, void *context) {
  greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
  saved[REG_RIP] = (greg_t)trap;
  saved[REG_RSP] = (greg_t)context - 8;
  trap();
}

static void looping_frames(void) {
  on_fault(looping_handler);
  write_nowhere();
}

static void crash_with_stack(uintptr_t stack) {
  __asm__ volatile("mov %0, %%rsp; xor %%ebp, %%ebp; ud2" : : "r"(stack));
}

static void wild_stack(void) { crash_with_stack(0x7654321); }

// A stack of nothing but return addresses, each of which leads to the next.
FRAME static void forged_stack(void) {
  static void *volatile stack[1 << 14];
  for (size_t index = 0; index < sizeof stack / sizeof *stack; index++)
    stack[index] = __builtin_return_address(0);
  crash_with_stack((uintptr_t)stack);
}

// The child's RSP has the parent's base, and the offset at which only the parent has return addresses.
FRAME static void parents_stack(void) {
  static void *volatile stack[512];
  int ready[2];
  pipe(ready);
  uintptr_t base = ((uintptr_t *)__builtin_frame_address(0))[1] >> 32 << 32;
  pid_t child = fork();
  if (child == 0) {
    read(ready[0], data, 1);
    crash_with_stack(base + (uintptr_t)stack);
  }
  for (size_t index = 0; index < 512; index++)
    stack[index] = __builtin_return_address(0);
  write(ready[1], "", 1);
  print_death(child);
}

static const struct {
  const char *name;
  void (*crash)(void);
} ways[] = {
    {"write", write_nowhere},
    {"read", read_nowhere},
    {"constant", write_constant},
    {"divide", divide},
    {"trap", trap},
    {"abort", give_up},
    {"call-null", call_null},
    {"call-data", reach_call_data},
    {"return", overwrite_return},
    {"recurse", recurse},
    {"ping", ping},
    {"thread", in_thread},
    {"child", in_child},
    {"spawned", in_spawned},
    {"quit", quit_child},
    {"terminate", terminate},
    {"handled", handled},
    {"handler", in_handler},
    {"looping-frames", looping_frames},
    {"wild-stack", wild_stack},
    {"forged-stack", forged_stack},
    {"parents-stack", parents_stack},
};

FRAME int main(int count, char **arguments) {
  for (size_t index = 0; index < sizeof ways / sizeof *ways; index++)
    if (strcmp(arguments[1], ways[index].name) == 0)
      ways[index].crash(); // main
  return 0;
}

// What the hostile programs share: victims to aim at, children to fail in, and code that the toolchain would not emit.
// A program passes by exiting with 0.
#pragma once

#ifndef __occlum__
#error "These programs make wild system calls, and are only for the LibOS."
#endif

#include "../../support/check.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE 0x1000ul
#define SYS_release 0x4003
#define COUNT(array) (sizeof(array) / sizeof *(array))

// CHECK, with a printf-style note on the case that failed.
#define CHECK_CASE(condition, ...) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, __VA_ARGS__))
_Noreturn void fail(const char *file, int line, const char *condition, const char *format, ...);

// Victims run the same program. `treasure` holds SECRET in them, and DECOY in all others.
#define SECRET 0x5EC2E75EC2E75EC2ul
#define DECOY 0xDEC0DEC0DEC0DEC0ul
#define TREASURE_WORDS 2048
#define VICTIMS 2
extern volatile uint64_t treasure[TREASURE_WORDS];
extern struct victim {
  pid_t pid;
  uint64_t base;
} victims[VICTIMS];

// With window guards there is a free window between them, which the next child gets.
void start_victims(void);
// Fails unless each victim still runs, with its memory and code unchanged.
void check_victims(void);
// The address in the enclave of a victim's copy of something.
uint64_t in_victim(int victim, const volatile void *own);
uint64_t treasure_of(int victim);
void fill_treasure(uint64_t value);
bool treasure_holds(uint64_t value);
uint64_t checksum(uint64_t start, uint64_t end);

// Runs `body` in a SIP with a domain of its own. With MPX guards that starts afresh, but for `victims` and the
// variable that was last bequeathed.
pid_t start_child(void (*body)(uint64_t), uint64_t argument);
void bequeath(void *variable, size_t size);
// These give how the child ended, as end_of does.
int run_child(void (*body)(uint64_t), uint64_t argument);
// Kills the child if it takes longer, and returns -SIGKILL.
int wait_at_most(pid_t child, int milliseconds);
void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags);

// Takes from this process the host's streams and its rights over others. Linux lets root kill or renice a victim.
void become_nobody(void);
// Kills every process that has called become_nobody.
void kill_nobodies(void);
// Makes any system call, except that it cannot reach the host's network or fill its disk. The child of a fork or
// clone exits at once.
long wild_syscall(long number, const uint64_t arguments[6]);

// window.s and mpx.s. Each takes all 64 bits of an address as far as the verifier lets them go.
#define ESCAPED 99
extern const char escape[];      // unverified code, which exits with ESCAPED
extern const char landing[];     // a label, which exits with 0
extern const char return_site[]; // a return label, which exits with 0
uint64_t raw_load(uint64_t address);
void raw_store(uint64_t address, uint64_t value);
uint64_t raw_pop_at(uint64_t address);
void raw_push_at(uint64_t address, uint64_t value);
void raw_walk_stack_up(uint64_t address);
void raw_walk_stack_down(uint64_t address);
void raw_copy(uint64_t to, uint64_t from, uint64_t words, bool backwards);
void raw_fill(uint64_t to, uint64_t value, uint64_t words, bool backwards);
void raw_search(uint64_t from, uint64_t value, uint64_t words, bool backwards);
void raw_jump(uint64_t address);
void raw_call(uint64_t address);
void raw_return(uint64_t address);
void raw_gate(uint64_t return_address, long number, uint64_t first, uint64_t second, uint64_t third);
void raw_sigreturn(uint64_t stack_pointer);
long raw_syscall(long number, const uint64_t arguments[6], bool exit_if_zero);
uint64_t raw_flags(void);

// Each kind of guards has its own start_child and bequeath, and these, which the rest is built on.
void place_victims(struct victim (*start_victim)(void));
uint64_t own_base(void);
// Of what must never change in a victim.
uint64_t checksum_of_domain(void);

#ifdef MPX_GUARDS
#include "mpx.h"
#else
#include "window.h"
#endif

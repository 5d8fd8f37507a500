// All the state that a thread can read, and registers.s's ways to set and capture it.
#pragma once

#include "harness.h"

enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI };

struct registers {
  uint64_t general[16];
  uint64_t vectors[16][4];
  uint64_t flags;
  uint64_t spill[4];
  uint32_t mxcsr;
  // The layout of fnsave.
  struct {
    uint32_t control, status, tags, instruction, opcode, operand, operand_segment;
    uint8_t stack[8][10];
  } x87;
};

// Loads `before` (all but RSP and RCX; of the flags, those of sahf and DF), enters the gate, and stores `after`.
extern struct registers before, after;
void through_gate(void);

// A program that is linked with `-e capture_start` finds here what its first instruction saw.
extern struct registers at_start;

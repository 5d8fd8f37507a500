// The two gate calls through which a shield is called. Generated stubs use them, and a program has no need to.
//
// Both are made with `syscall`, so a translated Linux binary can make them too.
#ifndef OCCLUM_SHIELD_GATE_H
#define OCCLUM_SHIELD_GATE_H

#include <stdint.h>

#define SHIELD_GATE_CALL 0x4006
#define SHIELD_GATE_SERVE 0x4007

// The most room that the buffers of one call can take together, and the alignment of each in the inbox.
#define SHIELD_MAX_BYTES (16u << 20)
#define SHIELD_BUFFER_ALIGNMENT 64

// Functions from this number up are the LibOS's own requests. No caller can make them.
#define SHIELD_FIRST_REQUEST 0xFFFFFF00u
// Start another thread that serves, and answer with 0, or with an error number if there will be none.
#define SHIELD_ADD_SEAT 0xFFFFFF00u
// The connection has closed, and none of its calls is under way.
#define SHIELD_CLOSED 0xFFFFFF01u

// Like a function, either call may change any floating-point or vector register.
#define SHIELD_GATE_CLOBBERS                                                                                           \
  "rcx", "r11", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",     \
      "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "st", "st(1)", "st(2)", "st(3)", "st(4)", "st(5)", "st(6)",         \
      "st(7)", "mm0", "mm1", "mm2", "mm3", "mm4", "mm5", "mm6", "mm7"

struct shield_buffer {
  // The caller's memory in its own block; a place in the inbox in the shield's. Null stays null, and has no bytes.
  uint64_t address;
  // The bytes that go to the shield.
  uint64_t length;
  // The most bytes that may come back, to the same address. The shield finds zeros from `length` to `room`.
  uint64_t room;
  // The bytes that come back. The shield finds `room` here, and may lower it. More than `room` fails the call.
  uint64_t written;
};

// What does not fit in a call's three words. Of a block, only the `written` fields go back to the caller.
struct shield_block {
  uint64_t words[8];
  struct shield_buffer buffers[4];
};

// Calls `function` over the connection that opening /dev/shields/NAME gave. `block` may be null. Returns 0 and stores
// the shield's word in `result`, or returns a negated error number:
//
//   EBADF       the descriptor is no connection
//   EINVAL      the function is one of the LibOS's requests, or a null buffer has a length or room
//   EFAULT      the block or a buffer is not the caller's to read, or to write
//   E2BIG       the buffers do not fit in SHIELD_MAX_BYTES, or in the shield's inbox
//   EOWNERDEAD  the shield has ended
//   EPROTO      the shield's answer breaks these rules
//   any other   the shield refused the call with that number, and no byte came back
static inline long shield_gate_call(int connection, uint32_t function, uint64_t first, uint64_t second, uint64_t third,
                                    struct shield_block *block, uint64_t *result) {
  long status = SHIELD_GATE_CALL;
  register uint64_t r10 __asm__("r10") = second;
  register uint64_t r8 __asm__("r8") = third;
  register struct shield_block *r9 __asm__("r9") = block;
  __asm__ volatile("syscall"
                   : "+a"(status), "+d"(first)
                   : "D"((long)connection), "S"((uint64_t)function), "r"(r10), "r"(r8), "r"(r9)
                   : SHIELD_GATE_CLOBBERS);
  *result = first;
  return status;
}

// A call, as the shield gets it.
struct shield_request {
  uint32_t function;
  // Whether the seat's block has been filled in. Otherwise it holds what an earlier call left.
  uint32_t has_block;
  uint64_t words[3];
  // Never zero, and never used again by this shield.
  uint64_t connection;
  int32_t process;
  uint32_t user;
};

// Answers the last call, and waits for the next. A thread's first call makes it a seat, and its `result` and `error`
// count for nothing. An `error` from 1 to 4095 refuses the last call. The inbox starts on a multiple of
// SHIELD_BUFFER_ALIGNMENT. Returns 0, or a negated error number if the thread cannot be a seat.
static inline long shield_gate_serve(uint64_t result, int error, struct shield_block *block, void *inbox,
                                     uint64_t inbox_size, struct shield_request *next) {
  int64_t function = SHIELD_GATE_SERVE;
  uint64_t second = (uint64_t)error, third = (uint64_t)block;
  register void *r10 __asm__("r10") = inbox;
  register uint64_t r8 __asm__("r8") = inbox_size;
  register uint64_t r9 __asm__("r9");
  __asm__ volatile("syscall"
                   : "+a"(function), "+D"(result), "+S"(second), "+d"(third), "+r"(r8), "=r"(r9)
                   : "r"(r10)
                   : SHIELD_GATE_CLOBBERS);
  if (function < 0)
    return function;
  next->function = (uint32_t)function;
  next->has_block = (uint32_t)(function >> 32);
  next->words[0] = result;
  next->words[1] = second;
  next->words[2] = third;
  next->connection = r8;
  next->process = (int32_t)r9;
  next->user = (uint32_t)(r9 >> 32);
  return 0;
}

#endif

// What the runtime has agreed with the translator (../src/abi.rs and ../src/tables.rs) and with the LibOS. The
// assembler reads this too.

#pragma once

// The runtime page.
#define WINDOW_BASE 0x10000
#define LABEL_VALUE 0x10008
#define GATE 0x10010
#define RETURN_LABEL_VALUE 0x10018

// The thread's block.
#define RETURN_SLOT 8
#define R10_HOME 16
#define R11_HOME 24
#define SCRATCH_WORD 32
#define FLAGS_WORD 40
#define CODE_BASE 48

// The runtime's area, at the top of the mappings.
#define AREA 0xEFEA0000
#define AREA_SIZE 0x50000
#define JUMP_CACHE 0xEFEA0000
#define JUMP_CACHE_BITS 13
#define RETURN_CACHE 0xEFEB0000
#define RETURN_CACHE_BITS 14
#define HASH_FACTOR 0x9E3779B1
// The addresses of jump_miss, return_miss and system_call.
#define SLOTS 0xEFED0000
// For each granule of the addresses that objects can have, the address of its object's descriptor.
#define DIRECTORY 0xEFED0010
#define GRANULE_BITS 16
#define GRANULES 0x6000

// The start of a descriptor. The index has, for each bucket of the text, the distances from the descriptor to the first
// entry and to the first return site that are not below it. Each of those is two distances from its own address: to
// the guest's instruction, and to the label.
#define TEXT_DISTANCE 0
#define TEXT_SIZE 4
#define INDEX_DISTANCE 8
#define BUCKET_BITS 8

#ifndef __ASSEMBLER__

#include <stdint.h>

enum { IS_GO = 1, WANTS_EXECUTABLE_STACK = 2 };

// It lies just before a translation's own program headers. From `self` on, addresses are those in the file.
struct descriptor {
  uint32_t text_distance, text_size, index_distance;
  uint32_t self;
  // The guest's segments. The translated code follows them.
  uint32_t start, end;
  uint32_t places_end, rows, row_count;
  uint32_t entry, headers, header_count, interpreter;
  uint32_t relro_start, relro_end;
  uint32_t flags;
};

enum { GUEST_STEP = 0x1F, NO_STEP = 0xFF, DIRTY_R10 = 0x40, DIRTY_R11 = 0x80 };

// Where the translations of some instructions start. Each step says which registers are newer than their homes.
struct row {
  uint32_t translated, guest;
  struct {
    uint8_t translated, guest;
  } steps[28];
};

#endif

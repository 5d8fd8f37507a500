// The keys that are in memory. A key is loaded at its first use, and then stays as it is while the shield lives.
#ifndef KEYS_RING_H
#define KEYS_RING_H

#include <stdatomic.h>
#include <stdio.h>

#include "../keys.h"
#include "files.h"
#include "policy.h"
#include "signer.h"
#include "types.h"

struct key {
  // First, so that the ring can compare a key with a name.
  char name[KEYS_MAX_NAME + 1];
  type_name type;
  enum origin origin;
  EVP_PKEY *pair;
  struct signer signer;
  struct policy policy;
  atomic_ullong signatures, refusals;
  // The time, in nanoseconds, at which the rate limit has been paid for every signature so far.
  atomic_llong paid_until;
};

int ring_find(const char *name, struct key **key, struct reply reply);

int ring_generate(const char *name, const char *type, bool ephemeral, struct reply reply);

// Prints a line for each key, and one for each file that cannot be loaded.
void ring_print(FILE *table);

#endif

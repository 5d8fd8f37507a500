// The limits that the owner sets in the shield's /etc/policy. A mistake in that file stops every call.
#ifndef KEYS_POLICY_H
#define KEYS_POLICY_H

#include <stdbool.h>
#include <stdint.h>

#include "reply.h"

#define POLICY_FILE "image/shields/keys/etc/policy"

struct policy {
  // A set of `enum handshake`.
  unsigned handshakes;
  // Zero is no limit.
  uint32_t signatures_per_second;
  // Those that a request or a certificate may name. Null is any.
  const char *hosts;
};

int policy_for(const char *key, struct policy *policy, struct reply reply);

bool policy_allows_host(const struct policy *policy, const char *host);

// Refuses a caller who is not the manager.
int policy_check_manager(struct reply reply);

#endif

// The types of key that the shield takes and makes.
#ifndef KEYS_TYPES_H
#define KEYS_TYPES_H

#include <openssl/types.h>
#include <stdbool.h>

#include "reply.h"

typedef char type_name[16];

// Returns false for a key that the shield does not take.
bool type_of(const EVP_PKEY *pair, type_name type);

int generate_pair(const char *type, EVP_PKEY **pair, struct reply reply);

#endif

// The files of the keys. Each is NAME.key, in one of three directories that only this shield can reach.
#ifndef KEYS_FILES_H
#define KEYS_FILES_H

#include <openssl/types.h>
#include <stdbool.h>

#include "reply.h"

// In the order of the search, so a key that was made inside never hides one of the owner's.
enum origin { IMPORTED, PROVISIONED, ON_VOLUME, EPHEMERAL };

bool is_key_name(const char *name);

// These take a name that has been checked.
int files_read(const char *name, EVP_PKEY **pair, enum origin *origin, struct reply reply);
// After a crash the key is on the volume whole, or not at all. It never replaces a file.
int files_write(const char *name, const EVP_PKEY *pair, struct reply reply);

// Calls `visit` with the name of the key in each file.
void files_for_each(void (*visit)(const char *name, void *context), void *context);

#endif

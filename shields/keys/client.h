// What the provider and occlum-key share, as callers of the keys shield.
#ifndef OCCLUM_KEYS_CLIENT_H
#define OCCLUM_KEYS_CLIENT_H

#include <errno.h>
#include <string.h>

#include "keys_stubs.h"

// A handle file is PEM with this label. Its bytes are the prefix and then the key's name.
#define HANDLE_LABEL "OCCLUM KEY"
#define HANDLE_PREFIX "occlum-key:"

// Explains the error number of a call that did not reach the shield.
static inline const char *why_unreachable(int error) {
  switch (error) {
  case ENOENT:
    return "there is no keys shield here; run `occlum key install` in the instance, and build it";
  case EACCES:
    return "this process may not use the keys shield; start it as root, or see shields.keys.callers in Occlum.json";
  case EOWNERDEAD:
    return "the keys shield has ended";
  default:
    return strerror(error);
  }
}

#endif

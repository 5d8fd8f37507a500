// What goes back to the caller. Each function fills the reply, and returns the call's status.
#ifndef KEYS_REPLY_H
#define KEYS_REPLY_H

#include <stddef.h>

struct reply {
  void *bytes;
  size_t room;
  size_t *written;
};

int reply_with(struct reply reply, const void *bytes, size_t size);

// Takes the result of one of OpenSSL's i2d functions, and frees `der`.
int reply_with_der(struct reply reply, unsigned char *der, int size);

// A reason that does not fit is cut short.
__attribute__((format(printf, 3, 4))) int refuse(struct reply reply, int status, const char *format, ...);

// For a failure of OpenSSL while it was `doing` something.
int library_failure(struct reply reply, const char *doing);

#endif

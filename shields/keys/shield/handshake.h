// Recognises the messages that TLS signs, so that a key signs nothing else.
#ifndef KEYS_HANDSHAKE_H
#define KEYS_HANDSHAKE_H

#include <stddef.h>

// Each is a bit, so that a policy can hold a set of them.
enum handshake {
  NO_HANDSHAKE = 0,
  SERVER_1_2 = 1,
  SERVER_1_3 = 2,
  CLIENT_1_2 = 4,
  CLIENT_1_3 = 8,
  ANY_HANDSHAKE = 15,
};

enum handshake handshake_of(const unsigned char *message, size_t length);

// How a policy spells it.
const char *handshake_name(enum handshake handshake);

#endif

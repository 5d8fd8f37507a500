// An OpenSSL 3 provider whose private keys are in the keys shield. A key here is a name and a public half.
#ifndef KEYS_PROVIDER_H
#define KEYS_PROVIDER_H

#include <openssl/core_dispatch.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdbool.h>

#include "../client.h"

#define PROVIDER_NAME "occlum"
#define PROPERTIES "provider=" PROVIDER_NAME
// No other provider has a signature of this name, so OpenSSL never tries to move a key to one.
#define SIGNATURE_NAME "OCCLUM-HANDSHAKE"

#define FUNCTION(id, function) {OSSL_FUNC_##id, (void (*)(void))(function)}

// The provider's context is a library context of its own, in which the default provider handles the public halves.

struct key {
  OSSL_LIB_CTX *library;
  // "RSA", "EC" or "ED25519".
  const char *algorithm;
  // Empty for a public key that OpenSSL has imported, to compare it with one of the shield's.
  char name[KEYS_MAX_NAME + 1];
  EVP_PKEY *public_half;
};

// What a call of the shield gives.
struct answer {
  int status;
  size_t size;
  unsigned char bytes[KEYS_SHORT_REPLY];
};

// Whether the call succeeded, given the result of its `_try` function. If not, OpenSSL's error says why.
bool occlum_keys_succeeded(int error, const struct answer *answer);

// Puts the reason in OpenSSL's queue of errors, and returns 0.
int occlum_keys_fail(const char *reason);

extern const OSSL_ALGORITHM occlum_keys_decoders[], occlum_keys_managers[], occlum_keys_signatures[];

OSSL_provider_init_fn occlum_keys_init;

#endif

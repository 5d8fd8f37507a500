// Signs with one key, in the schemes of TLS. All that can be is prepared once, so a signature looks nothing up.
#ifndef KEYS_SIGNER_H
#define KEYS_SIGNER_H

#include <openssl/types.h>

#include "../schemes.h"
#include "handshake.h"
#include "reply.h"

struct signer {
  // Null for a scheme that the key cannot use. Threads only copy them.
  EVP_MD_CTX *prepared[SCHEME_COUNT];
};

// The signer starts as zeros. It must be released even after a failure.
int signer_prepare(struct signer *signer, EVP_PKEY *pair, struct reply reply);

void signer_release(struct signer *signer);

int signer_sign(const struct signer *signer, int scheme, enum handshake handshake, const void *message, size_t length,
                struct reply reply);

#endif

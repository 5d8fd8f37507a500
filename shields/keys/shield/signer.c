#include "signer.h"

#include <openssl/evp.h>
#include <stdbool.h>

#include "../keys.h"

static bool prepare(EVP_MD_CTX *context, const struct scheme *scheme, EVP_PKEY *pair) {
  EVP_PKEY_CTX *options;
  if (EVP_DigestSignInit_ex(context, &options, scheme->digest, NULL, NULL, pair, NULL) <= 0)
    return false;
  // Otherwise OpenSSL copies the context once more, in case the message goes on.
  EVP_MD_CTX_set_flags(context, EVP_MD_CTX_FLAG_FINALISE);
  return scheme->padding != RSA_PKCS1_PSS_PADDING ||
         (EVP_PKEY_CTX_set_rsa_padding(options, RSA_PKCS1_PSS_PADDING) > 0 &&
          EVP_PKEY_CTX_set_rsa_pss_saltlen(options, RSA_PSS_SALTLEN_DIGEST) > 0);
}

int signer_prepare(struct signer *signer, EVP_PKEY *pair, struct reply reply) {
  for (int i = 0; i < SCHEME_COUNT; i++) {
    if (!EVP_PKEY_is_a(pair, schemes[i].algorithm))
      continue;
    signer->prepared[i] = EVP_MD_CTX_new();
    if (!signer->prepared[i] || !prepare(signer->prepared[i], &schemes[i], pair))
      return library_failure(reply, "use the key");
  }
  return KEYS_OK;
}

void signer_release(struct signer *signer) {
  for (int i = 0; i < SCHEME_COUNT; i++)
    EVP_MD_CTX_free(signer->prepared[i]);
}

int signer_sign(const struct signer *signer, int scheme, enum handshake handshake, const void *message, size_t length,
                struct reply reply) {
  int i = 0;
  while (i < SCHEME_COUNT && schemes[i].code != scheme)
    i++;
  if (i == SCHEME_COUNT || !signer->prepared[i])
    return refuse(reply, KEYS_BAD_ARGUMENT, "the key does not sign in the scheme %#06x", (unsigned)scheme);
  if (schemes[i].padding == RSA_PKCS1_PADDING && handshake & (SERVER_1_3 | CLIENT_1_3))
    return refuse(reply, KEYS_BAD_ARGUMENT, "TLS 1.3 signs with RSA-PSS, and not with PKCS #1 v1.5");

  // Not in the caller's room, so that nothing goes back of a signature that fails half-way.
  unsigned char signature[KEYS_SHORT_REPLY];
  size_t size = sizeof signature;
  EVP_MD_CTX *context = EVP_MD_CTX_new();
  bool done = context && EVP_MD_CTX_copy_ex(context, signer->prepared[i]) &&
              EVP_DigestSign(context, signature, &size, message, length) > 0;
  EVP_MD_CTX_free(context);
  return done ? reply_with(reply, signature, size) : library_failure(reply, "sign");
}

// The signature schemes of TLS in which the keys shield signs: those of RFC 8446, 4.2.3, without SHA-1.
#ifndef OCCLUM_KEYS_SCHEMES_H
#define OCCLUM_KEYS_SCHEMES_H

#include <openssl/rsa.h>

enum { SCHEME_COUNT = 10 };

static const struct scheme {
  int code;
  const char *algorithm;
  // Null for Ed25519, which has its own.
  const char *digest;
  // Zero except for RSA. The salt of PSS is as long as the digest.
  int padding;
} schemes[SCHEME_COUNT] = {
    {0x0403, "EC", "SHA256", 0},
    {0x0503, "EC", "SHA384", 0},
    {0x0603, "EC", "SHA512", 0},
    {0x0401, "RSA", "SHA256", RSA_PKCS1_PADDING},
    {0x0501, "RSA", "SHA384", RSA_PKCS1_PADDING},
    {0x0601, "RSA", "SHA512", RSA_PKCS1_PADDING},
    {0x0804, "RSA", "SHA256", RSA_PKCS1_PSS_PADDING},
    {0x0805, "RSA", "SHA384", RSA_PKCS1_PSS_PADDING},
    {0x0806, "RSA", "SHA512", RSA_PKCS1_PSS_PADDING},
    {0x0807, "ED25519", NULL, 0},
};

#endif

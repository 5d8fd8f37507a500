#include "types.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "../keys.h"

enum { LEAST_RSA_BITS = 2048, MOST_RSA_BITS = 8192 };

static const struct {
  const char *type, *algorithm, *curve;
  size_t bits;
} types[] = {
    {"p256", "EC", SN_X9_62_prime256v1, 0}, {"p384", "EC", SN_secp384r1, 0}, {"p521", "EC", SN_secp521r1, 0},
    {"ed25519", "ED25519", NULL, 0},        {"rsa2048", "RSA", NULL, 2048},  {"rsa3072", "RSA", NULL, 3072},
    {"rsa4096", "RSA", NULL, 4096},
};

bool type_of(const EVP_PKEY *pair, type_name type) {
  if (EVP_PKEY_is_a(pair, "RSA")) {
    int bits = EVP_PKEY_get_bits(pair);
    snprintf(type, sizeof(type_name), "rsa%d", bits);
    return bits >= LEAST_RSA_BITS && bits <= MOST_RSA_BITS;
  }
  char curve[32] = "";
  EVP_PKEY_get_group_name(pair, curve, sizeof curve, NULL);
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (EVP_PKEY_is_a(pair, types[i].algorithm) && (!types[i].curve || strcmp(curve, types[i].curve) == 0)) {
      strcpy(type, types[i].type);
      return true;
    }
  }
  return false;
}

int generate_pair(const char *type, EVP_PKEY **pair, struct reply reply) {
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (strcmp(type, types[i].type) != 0)
      continue;
    *pair = types[i].bits ? EVP_PKEY_Q_keygen(NULL, NULL, types[i].algorithm, types[i].bits)
                          : EVP_PKEY_Q_keygen(NULL, NULL, types[i].algorithm, types[i].curve);
    return *pair ? KEYS_OK : library_failure(reply, "make the key");
  }
  return refuse(reply, KEYS_BAD_ARGUMENT, "the type must be p256, p384, p521, ed25519, rsa2048, rsa3072 or rsa4096");
}

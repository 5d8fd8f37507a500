// A target for libFuzzer that makes one call of keys.h, with the shield linked as a plain library.
//
// An input is a `struct choices`, a name and a second string that each end with a NUL, and the message.
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "../shield/ring.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))

enum { PUBLIC, SIGN, GENERATE, REQUEST, ATTEST, LIST, FUNCTION_COUNT };
enum { MOST_NEW_KEYS = 32, SECRET_SIZE = 16 };

struct choices {
  uint8_t function, is_worker;
  uint16_t room;
  // The scheme, or the days.
  int32_t number;
};

static const char *const types[] = {"p256", "ed25519", "rsa2048"};
static unsigned char secrets[3][SECRET_SIZE];
static uint32_t user;

void shield_find_caller(struct shield_caller *caller) { caller->user = user; }

static void keep_secret(const EVP_PKEY *pair, unsigned char secret[SECRET_SIZE]) {
  unsigned char bytes[KEYS_SHORT_REPLY];
  size_t size = sizeof bytes;
  BIGNUM *number = NULL;
  const char *part = EVP_PKEY_is_a(pair, "RSA") ? OSSL_PKEY_PARAM_RSA_FACTOR1 : OSSL_PKEY_PARAM_PRIV_KEY;
  if (EVP_PKEY_is_a(pair, "ED25519"))
    REQUIRE(EVP_PKEY_get_raw_private_key(pair, bytes, &size));
  else
    REQUIRE(EVP_PKEY_get_bn_param(pair, part, &number) && BN_bn2bin(number, bytes) >= SECRET_SIZE);
  memcpy(secret, bytes, SECRET_SIZE);
  BN_free(number);
}

// Each key is named after its type.
int LLVMFuzzerInitialize(int *, char ***) {
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    struct reply reply = {NULL, 0, &(size_t){0}};
    struct key *key;
    REQUIRE(ring_generate(types[i], types[i], true, reply) == KEYS_OK && ring_find(types[i], &key, reply) == KEYS_OK);
    keep_secret(key->pair, secrets[i]);
  }
  return 0;
}

// Each argument gets an allocation of its own, so that a sanitizer sees any access beyond it.
static char *take_string(const uint8_t **bytes, size_t *size) {
  char *text = strndup((const char *)*bytes, *size);
  size_t taken = strlen(text) + (strlen(text) < *size);
  *bytes += taken;
  *size -= taken;
  return text;
}

static int call(struct choices choices, const char *name, const char *text, const void *message, size_t length,
                void *reply, size_t *written) {
  static int new_keys;
  switch (choices.function) {
  case PUBLIC:
    return keys_public(name, reply, choices.room, written);
  case SIGN:
    return keys_sign(name, choices.number, message, length, reply, choices.room, written);
  case GENERATE: {
    // Keys last, and those for RSA take long to make.
    bool is_cheap = new_keys < MOST_NEW_KEYS && strncmp(text, "rsa", 3) != 0;
    int status = keys_generate(name, is_cheap ? text : "", true, reply, choices.room, written);
    new_keys += status == KEYS_OK;
    return status;
  }
  case REQUEST:
    return keys_request(name, text, reply, choices.room, written);
  case ATTEST:
    return keys_attest(name, text, choices.number, reply, choices.room, written);
  default:
    return keys_list(reply, choices.room, written);
  }
}

// How many calls of each function have succeeded, for a test that replays inputs.
unsigned long successes[FUNCTION_COUNT];

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  struct choices choices;
  if (size < sizeof choices)
    return 0;
  memcpy(&choices, bytes, sizeof choices);
  bytes += sizeof choices;
  size -= sizeof choices;
  choices.function %= FUNCTION_COUNT;
  user = choices.is_worker & 1;
  char *name = take_string(&bytes, &size), *text = take_string(&bytes, &size);
  void *message = size ? memcpy(malloc(size), bytes, size) : NULL;
  void *reply = choices.room ? malloc(choices.room) : NULL;

  size_t written = SIZE_MAX;
  int status = call(choices, name, text, message, size, reply, &written);
  REQUIRE(status >= KEYS_OK && status <= KEYS_FAILED && written <= choices.room);
  REQUIRE(status == KEYS_OK || written > 0 || choices.room == 0);
  REQUIRE(user == 0 || choices.function <= SIGN || status == KEYS_FORBIDDEN);
  for (size_t i = 0; written > 0 && i < sizeof types / sizeof *types; i++)
    REQUIRE(!memmem(reply, written, secrets[i], SECRET_SIZE));
  successes[choices.function] += status == KEYS_OK;
  free(name);
  free(text);
  free(message);
  free(reply);
  return 0;
}

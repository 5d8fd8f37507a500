// The functions of keys.h. They decide who may do what; every argument comes from a caller that may be hostile.
#include <openssl/x509.h>
#include <stdlib.h>
#include <time.h>

#include "../keys.h"
#include "certify.h"
#include "ring.h"

#define SECOND 1000000000LL
#define REPLY ((struct reply){reply, room, written})

// OpenSSL would otherwise look for a configuration, which can load modules.
__attribute__((constructor)) static void start(void) { OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL); }

// Each signature costs its share of a second, and the key may be up to a second in debt.
static bool is_within_rate(struct key *key) {
  if (key->policy.signatures_per_second == 0)
    return true;
  struct timespec time;
  if (clock_gettime(CLOCK_MONOTONIC, &time) != 0)
    return false;
  long long now = time.tv_sec * SECOND + time.tv_nsec, paid = atomic_load(&key->paid_until), next;
  do {
    next = (paid > now ? paid : now) + SECOND / key->policy.signatures_per_second;
    if (next > now + SECOND)
      return false;
  } while (!atomic_compare_exchange_weak(&key->paid_until, &paid, next));
  return true;
}

static int sign(struct key *key, int scheme, const void *message, size_t length, struct reply reply) {
  enum handshake handshake = length <= KEYS_MAX_MESSAGE ? handshake_of(message, length) : NO_HANDSHAKE;
  if (handshake == NO_HANDSHAKE)
    return refuse(reply, KEYS_NOT_A_HANDSHAKE, "the key %s signs only handshakes of TLS 1.3, and of TLS 1.2 with ECDHE",
                  key->name);
  if (!(key->policy.handshakes & handshake))
    return refuse(reply, KEYS_FORBIDDEN, "the key %s may not sign for %s; see `handshakes` in " POLICY_FILE, key->name,
                  handshake_name(handshake));
  if (!is_within_rate(key))
    return refuse(reply, KEYS_TOO_FAST, "the key %s is over its limit; see `signatures_per_second` in " POLICY_FILE,
                  key->name);
  return signer_sign(&key->signer, scheme, handshake, message, length, reply);
}

static int count(struct key *key, int status) {
  atomic_fetch_add(status == KEYS_OK ? &key->signatures : &key->refusals, 1);
  return status;
}

static int find_for_manager(const char *name, struct key **key, struct reply reply) {
  int status = policy_check_manager(reply);
  return status == KEYS_OK ? ring_find(name, key, reply) : status;
}

int keys_public(const char *name, void *reply, size_t room, size_t *written) {
  struct key *key;
  int status = ring_find(name, &key, REPLY);
  if (status != KEYS_OK)
    return status;
  unsigned char *der = NULL;
  int size = i2d_PUBKEY(key->pair, &der);
  return reply_with_der(REPLY, der, size);
}

int keys_sign(const char *name, int scheme, const void *message, size_t length, void *reply, size_t room,
              size_t *written) {
  struct key *key;
  int status = ring_find(name, &key, REPLY);
  return status == KEYS_OK ? count(key, sign(key, scheme, message, length, REPLY)) : status;
}

int keys_generate(const char *name, const char *type, int ephemeral, void *reply, size_t room, size_t *written) {
  int status = policy_check_manager(REPLY);
  return status == KEYS_OK ? ring_generate(name, type, ephemeral, REPLY) : status;
}

int keys_request(const char *name, const char *hosts, void *reply, size_t room, size_t *written) {
  struct key *key;
  int status = find_for_manager(name, &key, REPLY);
  return status == KEYS_OK ? count(key, certify_request(key, hosts, REPLY)) : status;
}

int keys_attest(const char *name, const char *hosts, int days, void *reply, size_t room, size_t *written) {
  struct key *key;
  int status = find_for_manager(name, &key, REPLY);
  return status == KEYS_OK ? count(key, certify_attested(key, hosts, days, REPLY)) : status;
}

int keys_list(void *reply, size_t room, size_t *written) {
  int status = policy_check_manager(REPLY);
  if (status != KEYS_OK)
    return status;
  char *text = NULL;
  size_t size;
  FILE *table = open_memstream(&text, &size);
  if (table)
    ring_print(table);
  status = table && fclose(table) == 0 ? reply_with(REPLY, text, size)
                                       : refuse(REPLY, KEYS_FAILED, "the shield has run out of memory");
  free(text);
  return status;
}

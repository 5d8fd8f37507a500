#include "ring.h"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

// Held while a key is loaded or added, which can take long. It comes before the lock of the tree.
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t tree_lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

static int by_name(const void *a, const void *b) { return strcmp(a, b); }

static struct key *in_memory(const char *name) {
  pthread_mutex_lock(&tree_lock);
  struct key **node = tfind(name, &tree, by_name);
  struct key *key = node ? *node : NULL;
  pthread_mutex_unlock(&tree_lock);
  return key;
}

static int out_of_memory(struct reply reply) { return refuse(reply, KEYS_FAILED, "the shield has run out of memory"); }

static int insert(struct key *key, struct reply reply) {
  pthread_mutex_lock(&tree_lock);
  bool done = tsearch(key, &tree, by_name);
  pthread_mutex_unlock(&tree_lock);
  return done ? KEYS_OK : out_of_memory(reply);
}

static int prepare(struct key *key, struct reply reply) {
  if (!type_of(key->pair, key->type))
    return refuse(reply, KEYS_FAILED,
                  "the key %s is not RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519", key->name);
  int status = policy_for(key->name, &key->policy, reply);
  return status == KEYS_OK ? signer_prepare(&key->signer, key->pair, reply) : status;
}

// Takes over `pair`.
static int add(const char *name, EVP_PKEY *pair, enum origin origin, struct reply reply) {
  struct key *key = calloc(1, sizeof *key);
  if (!key) {
    EVP_PKEY_free(pair);
    return out_of_memory(reply);
  }
  strcpy(key->name, name);
  key->pair = pair;
  key->origin = origin;
  int status = prepare(key, reply);
  if (status == KEYS_OK)
    status = insert(key, reply);
  if (status != KEYS_OK) {
    signer_release(&key->signer);
    EVP_PKEY_free(pair);
    free(key);
  }
  ERR_clear_error();
  return status;
}

// The caller holds `changing`.
static int load(const char *name, struct reply reply) {
  if (!is_key_name(name))
    return refuse(reply, KEYS_BAD_ARGUMENT,
                  "a key's name has 1 to %d letters, digits, dots, hyphens and underscores, and starts with no dot or "
                  "hyphen",
                  KEYS_MAX_NAME);
  if (in_memory(name))
    return KEYS_OK;
  // Without a policy that can be read, no other reason helps.
  int status = policy_for(name, &(struct policy){0}, reply);
  EVP_PKEY *pair;
  enum origin origin;
  if (status == KEYS_OK)
    status = files_read(name, &pair, &origin, reply);
  return status == KEYS_OK ? add(name, pair, origin, reply) : status;
}

int ring_find(const char *name, struct key **key, struct reply reply) {
  if ((*key = in_memory(name)))
    return KEYS_OK;
  pthread_mutex_lock(&changing);
  int status = load(name, reply);
  pthread_mutex_unlock(&changing);
  *key = in_memory(name);
  return status;
}

static int generate(const char *name, const char *type, bool ephemeral, struct reply reply) {
  int status = load(name, reply);
  if (status == KEYS_OK)
    return refuse(reply, KEYS_EXISTS, "there is a key %s already, and a key is never replaced; choose another name",
                  name);
  EVP_PKEY *pair;
  if (status != KEYS_NO_KEY || (status = generate_pair(type, &pair, reply)) != KEYS_OK)
    return status;
  if (!ephemeral && (status = files_write(name, pair, reply)) != KEYS_OK) {
    EVP_PKEY_free(pair);
    return status;
  }
  return add(name, pair, ephemeral ? EPHEMERAL : ON_VOLUME, reply);
}

int ring_generate(const char *name, const char *type, bool ephemeral, struct reply reply) {
  pthread_mutex_lock(&changing);
  int status = generate(name, type, ephemeral, reply);
  pthread_mutex_unlock(&changing);
  return status == KEYS_OK ? reply_with(reply, NULL, 0) : status;
}

static void load_or_explain(const char *name, void *table) {
  char reason[KEYS_SHORT_REPLY];
  size_t length;
  if (load(name, (struct reply){reason, sizeof reason, &length}) != KEYS_OK)
    fprintf(table, "%-24s unusable: %.*s\n", name, (int)length, reason);
}

// twalk passes no context. This belongs to the holder of `changing`.
static FILE *walked_table;

static void print_node(const void *node, VISIT visit, int) {
  static const char *const origins[] = {
      [IMPORTED] = "imported", [PROVISIONED] = "provisioned", [ON_VOLUME] = "generated", [EPHEMERAL] = "ephemeral"};
  struct key *key = *(struct key *const *)node;
  if (visit == postorder || visit == leaf)
    fprintf(walked_table, "%-24s %-8s %-12s %10llu %8llu\n", key->name, key->type, origins[key->origin],
            atomic_load(&key->signatures), atomic_load(&key->refusals));
}

void ring_print(FILE *table) {
  fprintf(table, "%-24s %-8s %-12s %10s %8s\n", "NAME", "TYPE", "ORIGIN", "SIGNATURES", "REFUSALS");
  pthread_mutex_lock(&changing);
  files_for_each(load_or_explain, table);
  walked_table = table;
  twalk(tree, print_node);
  pthread_mutex_unlock(&changing);
}

// Key management: whatever OpenSSL asks about a key, the public half answers. Nothing private goes in or out.
#include "provider.h"

static struct key *new_key(OSSL_LIB_CTX *library, const char *algorithm) {
  struct key *key = OPENSSL_zalloc(sizeof *key);
  if (key)
    *key = (struct key){.library = library, .algorithm = algorithm};
  return key;
}

static void free_key(struct key *key) {
  if (key)
    EVP_PKEY_free(key->public_half);
  OPENSSL_free(key);
}

static void *duplicate(const struct key *original, int selection) {
  struct key *key = OPENSSL_memdup(original, sizeof *original);
  if (key && key->public_half)
    EVP_PKEY_up_ref(key->public_half);
  if (key && !(selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY))
    key->name[0] = '\0';
  return key;
}

static void *load(const void *reference, size_t size) {
  return size == sizeof(struct key) ? duplicate(reference, OSSL_KEYMGMT_SELECT_ALL) : NULL;
}

static int has(const struct key *key, int selection) {
  return key && key->public_half && (key->name[0] || !(selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY));
}

static int match(const struct key *a, const struct key *b, int selection) {
  if (!a->public_half || !b->public_half)
    return 0;
  if (selection & OSSL_KEYMGMT_SELECT_KEYPAIR)
    return EVP_PKEY_eq(a->public_half, b->public_half) == 1;
  return EVP_PKEY_parameters_eq(a->public_half, b->public_half) == 1;
}

// OpenSSL imports a certificate's key to match it with ours.
static int import(struct key *key, int selection, OSSL_PARAM params[]) {
  if (key->public_half)
    return 0;
  EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(key->library, key->algorithm, NULL);
  int done = context && EVP_PKEY_fromdata_init(context) > 0 &&
             EVP_PKEY_fromdata(context, &key->public_half, selection & EVP_PKEY_PUBLIC_KEY, params) > 0;
  EVP_PKEY_CTX_free(context);
  return done;
}

static int export(const struct key *key, int selection, OSSL_CALLBACK *receive, void *argument) {
  if (key->name[0] && selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY)
    return occlum_keys_fail("the private key stays in the keys shield, which only signs TLS handshakes with it");
  return key->public_half && EVP_PKEY_export(key->public_half, selection, receive, argument);
}

static int get_params(const struct key *key, OSSL_PARAM params[]) {
  return !key->public_half || EVP_PKEY_get_params(key->public_half, params);
}

// OpenSSL demands this list, as a description only.
static const OSSL_PARAM *public_params(void) {
  static const OSSL_PARAM params[] = {
      OSSL_PARAM_int(OSSL_PKEY_PARAM_BITS, NULL),
      OSSL_PARAM_int(OSSL_PKEY_PARAM_SECURITY_BITS, NULL),
      OSSL_PARAM_int(OSSL_PKEY_PARAM_MAX_SIZE, NULL),
      OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_N, NULL, 0),
      OSSL_PARAM_BN(OSSL_PKEY_PARAM_RSA_E, NULL, 0),
      OSSL_PARAM_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, NULL, 0),
      OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, NULL, 0),
      OSSL_PARAM_END,
  };
  return params;
}

static const OSSL_PARAM *gettable_params(void *) { return public_params(); }
static const OSSL_PARAM *movable_params(int) { return public_params(); }

// Before it signs, OpenSSL asks for this name, and then fetches our key management by provider. Its cache would give
// that result to every later fetch of the algorithm, key generation included, unless an ordinary fetch came first.
static const char *operation_name(const char *algorithm, int operation) {
  EVP_KEYMGMT_free(EVP_KEYMGMT_fetch(NULL, algorithm, NULL));
  return operation == OSSL_OP_SIGNATURE ? SIGNATURE_NAME : NULL;
}

// OpenSSL does not tell these two functions which algorithm they serve.
#define MANAGER(ALGORITHM)                                                                                             \
  static void *new_##ALGORITHM(void *library) { return new_key(library, #ALGORITHM); }                                 \
  static const char *operation_of_##ALGORITHM(int operation) { return operation_name(#ALGORITHM, operation); }         \
  static const OSSL_DISPATCH manager_of_##ALGORITHM[] = {                                                              \
      FUNCTION(KEYMGMT_NEW, new_##ALGORITHM),                                                                          \
      FUNCTION(KEYMGMT_FREE, free_key),                                                                                \
      FUNCTION(KEYMGMT_DUP, duplicate),                                                                                \
      FUNCTION(KEYMGMT_LOAD, load),                                                                                    \
      FUNCTION(KEYMGMT_HAS, has),                                                                                      \
      FUNCTION(KEYMGMT_MATCH, match),                                                                                  \
      FUNCTION(KEYMGMT_IMPORT, import),                                                                                \
      FUNCTION(KEYMGMT_IMPORT_TYPES, movable_params),                                                                  \
      FUNCTION(KEYMGMT_EXPORT, export),                                                                                \
      FUNCTION(KEYMGMT_EXPORT_TYPES, movable_params),                                                                  \
      FUNCTION(KEYMGMT_GET_PARAMS, get_params),                                                                        \
      FUNCTION(KEYMGMT_GETTABLE_PARAMS, gettable_params),                                                              \
      FUNCTION(KEYMGMT_QUERY_OPERATION_NAME, operation_of_##ALGORITHM),                                                \
      {0, NULL},                                                                                                       \
  }

MANAGER(RSA);
MANAGER(EC);
MANAGER(ED25519);

// Each has one name here, and gets its other names from the default provider's.
const OSSL_ALGORITHM occlum_keys_managers[] = {
    {"RSA", PROPERTIES, manager_of_RSA, NULL},
    {"EC", PROPERTIES, manager_of_EC, NULL},
    {"ED25519", PROPERTIES, manager_of_ED25519, NULL},
    {NULL, NULL, NULL, NULL},
};

// Signs through the shield. It takes a whole message at once, as libssl gives it, since the shield must see its form.
#include <openssl/params.h>

#include "../schemes.h"
#include "provider.h"

struct signing {
  // OpenSSL keeps the key alive for as long as this.
  const struct key *key;
  const struct scheme *scheme;
};

static void *new_context(void *, const char *) { return OPENSSL_zalloc(sizeof(struct signing)); }

static void free_context(void *signing) { OPENSSL_free(signing); }

static void *duplicate(void *signing) { return OPENSSL_memdup(signing, sizeof(struct signing)); }

// A digest of SHA-2 is spelled SHA256, SHA-256 or SHA2-256, in either case.
static bool is_digest(const char *name, const char *digest) {
  if (!name || !*name || !digest)
    return (!name || !*name) && !digest;
  if (OPENSSL_strncasecmp(name, "SHA", 3) != 0)
    return false;
  return strcmp(name + (strncmp(name + 3, "2-", 2) == 0 ? 5 : name[3] == '-' ? 4 : 3), digest + 3) == 0;
}

static int choose(struct signing *signing, const char *digest, int padding) {
  for (const struct scheme *scheme = schemes; scheme < schemes + SCHEME_COUNT; scheme++) {
    if (scheme->padding == padding && strcmp(scheme->algorithm, signing->key->algorithm) == 0 &&
        is_digest(digest, scheme->digest)) {
      signing->scheme = scheme;
      return 1;
    }
  }
  return occlum_keys_fail("the keys shield signs only in the schemes of TLS, with SHA-256, SHA-384 or SHA-512");
}

// OpenSSL gives these settings as numbers or as words.
static bool is_either(const OSSL_PARAM *param, int number, const char *word) {
  int given;
  if (param->data_type == OSSL_PARAM_UTF8_STRING)
    return strcmp(param->data, word) == 0;
  return OSSL_PARAM_get_int(param, &given) && given == number;
}

static int set_params(struct signing *signing, const OSSL_PARAM params[]) {
  const OSSL_PARAM *salt = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_PSS_SALTLEN);
  if (salt && !is_either(salt, RSA_PSS_SALTLEN_DIGEST, OSSL_PKEY_RSA_PSS_SALT_LEN_DIGEST))
    return occlum_keys_fail("the keys shield's salt for PSS is as long as the digest");
  const OSSL_PARAM *mode = OSSL_PARAM_locate_const(params, OSSL_SIGNATURE_PARAM_PAD_MODE);
  if (!mode)
    return 1;
  int padding = is_either(mode, RSA_PKCS1_PSS_PADDING, OSSL_PKEY_RSA_PAD_MODE_PSS)   ? RSA_PKCS1_PSS_PADDING
                : is_either(mode, RSA_PKCS1_PADDING, OSSL_PKEY_RSA_PAD_MODE_PKCSV15) ? RSA_PKCS1_PADDING
                                                                                     : RSA_NO_PADDING;
  return signing->scheme && choose(signing, signing->scheme->digest, padding);
}

static const OSSL_PARAM *settable_params(void *, void *) {
  static const OSSL_PARAM params[] = {
      OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PAD_MODE, NULL, 0),
      OSSL_PARAM_utf8_string(OSSL_SIGNATURE_PARAM_PSS_SALTLEN, NULL, 0),
      OSSL_PARAM_END,
  };
  return params;
}

// Without a key, it goes on with the last one.
static int start(struct signing *signing, const char *digest, const struct key *key, const OSSL_PARAM params[]) {
  if (key)
    signing->key = key;
  if (!signing->key || !signing->key->name[0])
    return occlum_keys_fail("the key is not one of the keys shield's");
  int padding = strcmp(signing->key->algorithm, "RSA") == 0 ? RSA_PKCS1_PADDING : 0;
  return choose(signing, digest, padding) && set_params(signing, params);
}

static int sign(struct signing *signing, unsigned char *signature, size_t *size, size_t room,
                const unsigned char *message, size_t length) {
  if (!signing->scheme)
    return 0;
  if (!signature) {
    *size = EVP_PKEY_get_size(signing->key->public_half);
    return 1;
  }
  if (length > KEYS_MAX_MESSAGE)
    return occlum_keys_fail("the message is longer than any handshake that the keys shield signs");
  struct answer answer;
  int error = keys_sign_try(&answer.status, signing->key->name, signing->scheme->code, message, length, answer.bytes,
                            sizeof answer.bytes, &answer.size);
  if (!occlum_keys_succeeded(error, &answer))
    return 0;
  if (answer.size > room)
    return occlum_keys_fail("there is too little room for the signature");
  memcpy(signature, answer.bytes, answer.size);
  *size = answer.size;
  return 1;
}

// OpenSSL uses these to sign files, requests and certificates. It would fail with no reason if they were missing.
static int refuse(void) {
  return occlum_keys_fail("the keys shield signs only TLS handshakes; for a request, use `occlum-key csr`");
}
static int update(void *, const unsigned char *, size_t) { return refuse(); }
static int finish(void *, unsigned char *, size_t *, size_t) { return refuse(); }
static int get_params(void *, OSSL_PARAM[]) { return refuse(); }

static const OSSL_PARAM *gettable_params(void *, void *) {
  static const OSSL_PARAM params[] = {OSSL_PARAM_END};
  return params;
}

static const OSSL_DISPATCH functions[] = {
    FUNCTION(SIGNATURE_NEWCTX, new_context),
    FUNCTION(SIGNATURE_FREECTX, free_context),
    FUNCTION(SIGNATURE_DUPCTX, duplicate),
    FUNCTION(SIGNATURE_DIGEST_SIGN_INIT, start),
    FUNCTION(SIGNATURE_DIGEST_SIGN, sign),
    FUNCTION(SIGNATURE_DIGEST_SIGN_UPDATE, update),
    FUNCTION(SIGNATURE_DIGEST_SIGN_FINAL, finish),
    FUNCTION(SIGNATURE_GET_CTX_PARAMS, get_params),
    FUNCTION(SIGNATURE_GETTABLE_CTX_PARAMS, gettable_params),
    FUNCTION(SIGNATURE_SET_CTX_PARAMS, set_params),
    FUNCTION(SIGNATURE_SETTABLE_CTX_PARAMS, settable_params),
    {0, NULL},
};

const OSSL_ALGORITHM occlum_keys_signatures[] = {
    {SIGNATURE_NAME, PROPERTIES, functions, NULL},
    {NULL, NULL, NULL, NULL},
};

// Reads a handle file wherever OpenSSL reads a private key. As for OpenSSL's own keys there are two steps, from PEM to
// bytes and from bytes to a key, since OSSL_STORE runs only the first as a decoder.
//
// A decoder returns 1 for input that is not its own, so that OpenSSL tries the next.
#include <openssl/core_object.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include "provider.h"

#define STRUCTURE "OcclumKey"

enum { PREFIX_LENGTH = sizeof HANDLE_PREFIX - 1 };

static void *new_context(void *library) { return library; }

static void free_context(void *) {}

static int unwrap_pem(void *library, OSSL_CORE_BIO *input, int, OSSL_CALLBACK *next, void *argument,
                      OSSL_PASSPHRASE_CALLBACK *, void *) {
  BIO *file = BIO_new_from_core_bio(library, input);
  char *label = NULL, *headers = NULL;
  unsigned char *bytes = NULL;
  long size = 0;
  int result = file != NULL;
  // The file may hold an ordinary private key, of which no copy may stay behind.
  if (file && PEM_read_bio_ex(file, &label, &headers, &bytes, &size, PEM_FLAG_SECURE | PEM_FLAG_EAY_COMPATIBLE) > 0 &&
      strcmp(label, HANDLE_LABEL) == 0) {
    int type = OSSL_OBJECT_PKEY;
    OSSL_PARAM object[] = {
        OSSL_PARAM_construct_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_STRUCTURE, STRUCTURE, 0),
        OSSL_PARAM_construct_octet_string(OSSL_OBJECT_PARAM_DATA, bytes, size),
        OSSL_PARAM_END,
    };
    result = next(object, argument);
  }
  OPENSSL_secure_free(label);
  OPENSSL_secure_free(headers);
  OPENSSL_secure_clear_free(bytes, size);
  BIO_free(file);
  return result;
}

static bool read_name(void *library, OSSL_CORE_BIO *input, char name[KEYS_MAX_NAME + 1]) {
  BIO *file = BIO_new_from_core_bio(library, input);
  char prefix[PREFIX_LENGTH];
  bool is_handle =
      file && BIO_read(file, prefix, sizeof prefix) == sizeof prefix && !memcmp(prefix, HANDLE_PREFIX, sizeof prefix);
  int length = is_handle ? BIO_read(file, name, KEYS_MAX_NAME + 1) : 0;
  BIO_free(file);
  if (length <= 0 || length > KEYS_MAX_NAME)
    return false;
  name[length] = '\0';
  return strlen(name) == (size_t)length;
}

static bool ask_shield(struct key *key) {
  struct answer answer;
  int error = keys_public_try(&answer.status, key->name, answer.bytes, sizeof answer.bytes, &answer.size);
  if (!occlum_keys_succeeded(error, &answer))
    return false;
  const unsigned char *der = answer.bytes;
  key->public_half = d2i_PUBKEY_ex(NULL, &der, (long)answer.size, key->library, NULL);
  for (const OSSL_ALGORITHM *manager = occlum_keys_managers; key->public_half && manager->algorithm_names; manager++) {
    key->algorithm = manager->algorithm_names;
    if (EVP_PKEY_is_a(key->public_half, key->algorithm))
      return true;
  }
  return occlum_keys_fail("the keys shield gave a public key that this provider does not know");
}

static int open_handle(void *library, OSSL_CORE_BIO *input, int, OSSL_CALLBACK *next, void *argument,
                       OSSL_PASSPHRASE_CALLBACK *, void *) {
  struct key key = {.library = library};
  if (!read_name(library, input, key.name))
    return 1;
  int result = 0, type = OSSL_OBJECT_PKEY;
  if (ask_shield(&key)) {
    OSSL_PARAM object[] = {
        OSSL_PARAM_construct_int(OSSL_OBJECT_PARAM_TYPE, &type),
        OSSL_PARAM_construct_utf8_string(OSSL_OBJECT_PARAM_DATA_TYPE, (char *)key.algorithm, 0),
        OSSL_PARAM_construct_octet_string(OSSL_OBJECT_PARAM_REFERENCE, &key, sizeof key),
        OSSL_PARAM_END,
    };
    result = next(object, argument);
  }
  EVP_PKEY_free(key.public_half);
  return result;
}

static int does_selection(void *, int selection) {
  return selection == 0 || selection & OSSL_KEYMGMT_SELECT_PRIVATE_KEY;
}

// OpenSSL calls this, without looking whether it exists, if the key is of another algorithm than the one asked for.
static int export_object(void *, const void *, size_t, OSSL_CALLBACK *, void *) { return 0; }

static const OSSL_DISPATCH from_pem[] = {
    FUNCTION(DECODER_NEWCTX, new_context),
    FUNCTION(DECODER_FREECTX, free_context),
    FUNCTION(DECODER_DECODE, unwrap_pem),
    {0, NULL},
};

static const OSSL_DISPATCH from_bytes[] = {
    FUNCTION(DECODER_NEWCTX, new_context),
    FUNCTION(DECODER_FREECTX, free_context),
    FUNCTION(DECODER_DOES_SELECTION, does_selection),
    FUNCTION(DECODER_DECODE, open_handle),
    FUNCTION(DECODER_EXPORT_OBJECT, export_object),
    {0, NULL},
};

const OSSL_ALGORITHM occlum_keys_decoders[] = {
    {"DER", PROPERTIES ",input=pem", from_pem, NULL},
    {"RSA", PROPERTIES ",input=der,structure=" STRUCTURE, from_bytes, NULL},
    {"EC", PROPERTIES ",input=der,structure=" STRUCTURE, from_bytes, NULL},
    {"ED25519", PROPERTIES ",input=der,structure=" STRUCTURE, from_bytes, NULL},
    {NULL, NULL, NULL, NULL},
};

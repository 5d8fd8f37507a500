// The certificate has two quotes. One is over a set of claims that name the key, as interoperable RA-TLS defines it.
// The other is over the key itself, for the clients that know only an older extension.
#include "certificate.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/bn.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TAGGED_EVIDENCE_OID "2.23.133.5.4.9"
// All that Gramine knew before 1.8. It has a tag and a length in it by mistake, hence the odd start.
#define GRAMINE_QUOTE_OID "0.6.9.42.840.113741.1337.6"
// All that the original Occlum's gRPC knows.
#define OCCLUM_QUOTE_OID "1.2.840.113741.1"

// CBOR, up to the key's digest: {"pubkey-hash": bytes([1, digest])}, where 1 stands for SHA-256.
#define CLAIMS_START "\xa1\x6bpubkey-hash\x58\x24\x82\x01\x58\x20"
// CBOR, up to the two bytes of the quote's length: 60000([quote, claims]).
#define EVIDENCE_START "\xd9\xea\x60\x82\x59"
#define BYTES_WITH_ONE_BYTE_LENGTH 0x58

enum {
  MIN_QUOTE_SIZE = 436,
  MAX_QUOTE_SIZE = 8192,
  CLAIMS_SIZE = sizeof CLAIMS_START - 1 + SHA256_DIGEST_LENGTH,
  MAX_DAYS = 36500,
};

struct quote {
  unsigned char bytes[MAX_QUOTE_SIZE];
  size_t size;
};

// The functions that return a phrase return null on success.
static const char *failure(int number, const char *reason) {
  errno = number;
  return reason;
}

static const char *library_failure(void) { return failure(ENOMEM, "OpenSSL cannot make the certificate"); }

// These are the kinds that `occlum quote verify` can check.
static bool is_supported(EVP_PKEY *key) {
  char curve[32];
  if (EVP_PKEY_is_a(key, "RSA"))
    return EVP_PKEY_get_bits(key) >= 2048 && EVP_PKEY_get_bits(key) <= 8192;
  if (EVP_PKEY_is_a(key, "EC") && EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL))
    return strcmp(curve, SN_X9_62_prime256v1) == 0 || strcmp(curve, SN_secp384r1) == 0;
  return EVP_PKEY_is_a(key, "ED25519");
}

static bool is_host_name(const char *name) {
  if (strlen(name) > 253)
    return false;
  for (const char *label = strncmp(name, "*.", 2) == 0 ? name + 2 : name;;) {
    size_t length = strspn(label, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    if (length == 0 || length > 63)
      return false;
    // A last label of digits is a mistyped address.
    if (label[length] != '.')
      return label[length] == '\0' && strspn(label, "0123456789") < length;
    label += length + 1;
  }
}

static const char *add_name(GENERAL_NAMES *list, const char *text) {
  // OpenSSL would take "1.2.3.4 and more" for an address.
  ASN1_OCTET_STRING *address = text[strspn(text, "0123456789abcdefABCDEF.:")] ? NULL : a2i_IPADDRESS(text);
  int type = address ? GEN_IPADD : GEN_DNS;
  ASN1_OCTET_STRING_free(address);
  if (type == GEN_DNS && !is_host_name(text))
    return failure(EINVAL, "a name is neither an IP address nor a host's name in ASCII, such as www.example.org");
  GENERAL_NAME *name = a2i_GENERAL_NAME(NULL, NULL, NULL, type, text, 0);
  if (name && sk_GENERAL_NAME_push(list, name) > 0)
    return NULL;
  GENERAL_NAME_free(name);
  return library_failure();
}

GENERAL_NAMES *checked_host_names(const char *const *names, size_t count, const char **reason) {
  GENERAL_NAMES *list = GENERAL_NAMES_new();
  *reason = list ? NULL : library_failure();
  for (size_t i = 0; i < count && !*reason; i++)
    *reason = add_name(list, names[i]);
  if (!*reason)
    return list;
  GENERAL_NAMES_free(list);
  return NULL;
}

static const char *add_names(X509 *certificate, const char *const *names, size_t count) {
  const char *reason;
  GENERAL_NAMES *list = checked_host_names(names, count, &reason);
  if (list && count > 0 && X509_add1_ext_i2d(certificate, NID_subject_alt_name, list, 0, X509V3_ADD_DEFAULT) != 1)
    reason = library_failure();
  GENERAL_NAMES_free(list);
  return reason;
}

// Frees the extension, which may be null.
static bool add_extension(X509 *certificate, X509_EXTENSION *extension) {
  bool done = extension && X509_add_ext(certificate, extension, -1);
  X509_EXTENSION_free(extension);
  return done;
}

static bool add_standard(X509 *certificate, int nid, const char *value) {
  X509V3_CTX context = {0};
  X509V3_set_ctx(&context, certificate, certificate, NULL, NULL, 0);
  return add_extension(certificate, X509V3_EXT_nconf_nid(NULL, &context, nid, value));
}

// It is not critical, or every ordinary client would refuse the certificate.
static bool add_opaque(X509 *certificate, const char *oid, const unsigned char *bytes, size_t size) {
  ASN1_OBJECT *object = OBJ_txt2obj(oid, 1);
  ASN1_OCTET_STRING *value = ASN1_OCTET_STRING_new();
  bool done = object && value && ASN1_OCTET_STRING_set(value, bytes, (int)size) &&
              add_extension(certificate, X509_EXTENSION_create_by_OBJ(NULL, object, 0, value));
  ASN1_OCTET_STRING_free(value);
  ASN1_OBJECT_free(object);
  return done;
}

static bool set_random_serial(X509 *certificate) {
  BIGNUM *serial = BN_new();
  bool done = serial && BN_rand(serial, 127, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
              BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
  BN_free(serial);
  return done;
}

// All these certificates have one subject, so a client that trusts several tells them apart by the key's identifier.
static bool describe(X509 *certificate, EVP_PKEY *key, int days) {
  X509_NAME *subject = X509_get_subject_name(certificate);
  return X509_set_version(certificate, X509_VERSION_3) && set_random_serial(certificate) &&
         X509_NAME_add_entry_by_txt(subject, "CN", MBSTRING_ASC, (const unsigned char *)"Occlum enclave", -1, -1, 0) &&
         X509_set_issuer_name(certificate, subject) && X509_set_pubkey(certificate, key) &&
         X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
         add_standard(certificate, NID_basic_constraints, "critical,CA:FALSE") &&
         add_standard(certificate, NID_subject_key_identifier, "hash") &&
         add_standard(certificate, NID_authority_key_identifier, "keyid:always");
}

static const char *device_failure(void) {
  if (errno == EIO)
    return "the host gives no quote; see the messages of `occlum run`";
  if (errno == ENOENT || errno == EACCES || errno == EPERM)
    return "/dev/attestation is out of reach; a shield needs \"files\" and \"attestation\" in its \"allow\" setting";
  return "/dev/attestation cannot be used";
}

static const char *write_report_data(const unsigned char digest[SHA256_DIGEST_LENGTH]) {
  unsigned char data[64] = {0};
  memcpy(data, digest, SHA256_DIGEST_LENGTH);
  int file = open("/dev/attestation/user_report_data", O_WRONLY | O_CLOEXEC);
  if (file < 0)
    return device_failure();
  const char *reason = write(file, data, sizeof data) == sizeof data ? NULL : device_failure();
  close(file);
  return reason;
}

static const char *read_quote(struct quote *quote) {
  FILE *file = fopen("/dev/attestation/quote", "rbe");
  if (!file)
    return device_failure();
  quote->size = fread(quote->bytes, 1, sizeof quote->bytes, file);
  fclose(file);
  return quote->size >= MIN_QUOTE_SIZE ? NULL : failure(EIO, "/dev/attestation/quote is too short to be a quote");
}

static const char *quote_over(const unsigned char digest[SHA256_DIGEST_LENGTH], struct quote *quote) {
  // The threads of a process share its report data.
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock);
  const char *reason = write_report_data(digest);
  if (!reason)
    reason = read_quote(quote);
  pthread_mutex_unlock(&lock);
  return reason;
}

static unsigned char *append(unsigned char *end, const void *bytes, size_t size) {
  return (unsigned char *)memcpy(end, bytes, size) + size;
}

static const char *add_tagged_evidence(X509 *certificate, const unsigned char key_digest[SHA256_DIGEST_LENGTH]) {
  unsigned char claims[CLAIMS_SIZE], digest[SHA256_DIGEST_LENGTH];
  append(append(claims, CLAIMS_START, sizeof CLAIMS_START - 1), key_digest, SHA256_DIGEST_LENGTH);
  if (!SHA256(claims, sizeof claims, digest))
    return library_failure();
  struct quote quote;
  const char *reason = quote_over(digest, &quote);
  if (reason)
    return reason;

  unsigned char evidence[sizeof EVIDENCE_START - 1 + 2 + MAX_QUOTE_SIZE + 2 + CLAIMS_SIZE];
  unsigned char *end = append(evidence, EVIDENCE_START, sizeof EVIDENCE_START - 1);
  end = append(end, (unsigned char[]){quote.size >> 8, quote.size & 0xff}, 2);
  end = append(end, quote.bytes, quote.size);
  end = append(end, (unsigned char[]){BYTES_WITH_ONE_BYTE_LENGTH, CLAIMS_SIZE}, 2);
  end = append(end, claims, sizeof claims);
  return add_opaque(certificate, TAGGED_EVIDENCE_OID, evidence, end - evidence) ? NULL : library_failure();
}

static const char *add_bare_quotes(X509 *certificate, const unsigned char key_digest[SHA256_DIGEST_LENGTH]) {
  struct quote quote;
  const char *reason = quote_over(key_digest, &quote);
  if (reason)
    return reason;
  bool done = add_opaque(certificate, GRAMINE_QUOTE_OID, quote.bytes, quote.size) &&
              add_opaque(certificate, OCCLUM_QUOTE_OID, quote.bytes, quote.size);
  return done ? NULL : library_failure();
}

static const char *add_quotes(X509 *certificate) {
  unsigned char *key = NULL, digest[SHA256_DIGEST_LENGTH];
  int size = i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key);
  bool hashed = size > 0 && SHA256(key, size, digest);
  OPENSSL_free(key);
  if (!hashed)
    return library_failure();
  const char *reason = add_tagged_evidence(certificate, digest);
  return reason ? reason : add_bare_quotes(certificate, digest);
}

static const char *fill(X509 *certificate, EVP_PKEY *key, const char *const *names, size_t count, int days) {
  if (!is_supported(key))
    return failure(EINVAL, "an attested key must be ECDSA on P-256 or P-384, Ed25519, or RSA of 2048 to 8192 bits");
  if (days < 1 || days > MAX_DAYS)
    return failure(EINVAL, "a certificate must last from 1 to 36500 days");
  if (!describe(certificate, key, days))
    return library_failure();
  const char *reason = add_names(certificate, names, count);
  if (!reason)
    reason = add_quotes(certificate);
  if (!reason && X509_sign(certificate, key, EVP_PKEY_is_a(key, "ED25519") ? NULL : EVP_sha256()) <= 0)
    reason = failure(EINVAL, "the key cannot sign; it must be a private one");
  return reason;
}

X509 *attested_certificate(EVP_PKEY *key, const char *const *names, size_t count, int days, const char **reason) {
  X509 *certificate = X509_new();
  *reason = certificate ? fill(certificate, key, names, count, days) : library_failure();
  if (!*reason)
    return certificate;
  int number = errno;
  X509_free(certificate);
  errno = number;
  return NULL;
}

#include "certify.h"

#include <errno.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "../../attested/certificate.h"

enum { MAX_HOSTS = 100 };

struct hosts {
  const char *names[MAX_HOSTS];
  size_t count;
  char text[KEYS_MAX_HOSTS];
};

static int split(const struct key *key, const char *text, struct hosts *hosts, struct reply reply) {
  if (strlen(text) >= sizeof hosts->text)
    return refuse(reply, KEYS_BAD_ARGUMENT, "the hosts' names are too long");
  hosts->count = 0;
  char *rest;
  for (char *host = strtok_r(strcpy(hosts->text, text), " ", &rest); host; host = strtok_r(NULL, " ", &rest)) {
    if (hosts->count == MAX_HOSTS)
      return refuse(reply, KEYS_BAD_ARGUMENT, "there may be at most %d hosts", MAX_HOSTS);
    if (!policy_allows_host(&key->policy, host))
      return refuse(reply, KEYS_FORBIDDEN, "the key %s is not for %.253s; see `hosts` in " POLICY_FILE, key->name,
                    host);
    hosts->names[hosts->count++] = host;
  }
  return KEYS_OK;
}

// The first host is also the subject, if it fits. With an empty subject, RFC 5280 makes the names critical.
static bool fill_request(X509_REQ *request, EVP_PKEY *pair, const char *first, GENERAL_NAMES *names) {
  bool has_subject = strlen(first) <= ub_common_name;
  STACK_OF(X509_EXTENSION) *extensions = NULL;
  bool done = (!has_subject || X509_NAME_add_entry_by_NID(X509_REQ_get_subject_name(request), NID_commonName,
                                                          MBSTRING_ASC, (const unsigned char *)first, -1, -1, 0)) &&
              X509V3_add1_i2d(&extensions, NID_subject_alt_name, names, !has_subject, X509V3_ADD_DEFAULT) > 0 &&
              X509_REQ_add_extensions(request, extensions) && X509_REQ_set_pubkey(request, pair) &&
              X509_REQ_sign(request, pair, EVP_PKEY_is_a(pair, "ED25519") ? NULL : EVP_sha256()) > 0;
  sk_X509_EXTENSION_pop_free(extensions, X509_EXTENSION_free);
  return done;
}

int certify_request(const struct key *key, const char *text, struct reply reply) {
  struct hosts hosts;
  int status = split(key, text, &hosts, reply);
  if (status != KEYS_OK)
    return status;
  if (hosts.count == 0)
    return refuse(reply, KEYS_BAD_ARGUMENT, "a request needs a host, such as www.example.org");
  const char *reason;
  GENERAL_NAMES *names = checked_host_names(hosts.names, hosts.count, &reason);
  if (!names)
    return refuse(reply, KEYS_BAD_ARGUMENT, "%s", reason);

  X509_REQ *request = X509_REQ_new();
  unsigned char *der = NULL;
  int size = request && fill_request(request, key->pair, hosts.names[0], names) ? i2d_X509_REQ(request, &der) : 0;
  X509_REQ_free(request);
  GENERAL_NAMES_free(names);
  return reply_with_der(reply, der, size);
}

int certify_attested(const struct key *key, const char *text, int days, struct reply reply) {
  // The quote says that only this enclave has the key. Whoever has the instance's key can read or plant any other.
  if (key->origin != EPHEMERAL)
    return refuse(reply, KEYS_FORBIDDEN,
                  "the key %s is in a file, which the instance's owner could read; only an ephemeral key is attested, "
                  "so choose a new name",
                  key->name);
  struct hosts hosts;
  int status = split(key, text, &hosts, reply);
  if (status != KEYS_OK)
    return status;
  const char *reason;
  X509 *certificate = attested_certificate(key->pair, hosts.names, hosts.count, days, &reason);
  if (!certificate && (errno == ENOENT || errno == EACCES || errno == EPERM))
    return refuse(reply, KEYS_FAILED,
                  "the shield cannot get a quote; run `occlum key install --attestation`, and build");
  if (!certificate)
    return refuse(reply, errno == EINVAL ? KEYS_BAD_ARGUMENT : KEYS_FAILED, "%s", reason);
  unsigned char *der = NULL;
  int size = i2d_X509(certificate, &der);
  X509_free(certificate);
  return reply_with_der(reply, der, size);
}

// Makes the certificate of attested TLS: one that is self-signed, and carries a quote over its own key.
#ifndef OCCLUM_ATTESTED_CERTIFICATE_H
#define OCCLUM_ATTESTED_CERTIFICATE_H

#include <openssl/x509v3.h>
#include <stddef.h>

// `key` is a private one: ECDSA on P-256 or P-384, Ed25519, or RSA of 2048 to 8192 bits. Each of the `count` names is a
// host's name in ASCII, which may start with "*.", or an IP address; there may be none. The certificate is valid from a
// day ago, for `days` from now.
// Threads may call this at once, if nothing else in the process writes /dev/attestation/user_report_data.
//
// The caller frees the result. On failure it is null, `errno` is set, and `*reason` is a constant phrase for the user.
X509 *attested_certificate(EVP_PKEY *key, const char *const *names, size_t count, int days, const char **reason);

// Such names, as the value of a subjectAltName. It fails in the same way.
GENERAL_NAMES *checked_host_names(const char *const *names, size_t count, const char **reason);

#endif

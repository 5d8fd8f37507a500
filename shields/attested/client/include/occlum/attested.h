// Checks the certificates of attested TLS, as `occlum quote verify` does. Link with -locclum-attested.
// <occlum/attested_openssl.h> hooks this into OpenSSL.
#ifndef OCCLUM_ATTESTED_H
#define OCCLUM_ATTESTED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Which enclave to expect, and which machines to trust. Threads may share one.
typedef struct occlum_attested_policy occlum_attested_policy;

// The cause of a failure, as one line for the user.
typedef struct {
  char message[512];
} occlum_attested_error;

typedef struct {
  uint8_t mrenclave[32];
  uint8_t mrsigner[32];
  uint16_t product_id;
  uint16_t version;
  bool debuggable;
  bool simulated;
} occlum_attested_identity;

// `options` are those of `occlum quote verify`, and a null ends them. They must name an enclave:
//
//   const char *options[] = {"--mrenclave", digest, "--collateral", "host.json", NULL};
//
// The files that they name are read at each check, so new collateral needs no new policy.
// On failure the result is null, and `error` is filled in unless it is null.
occlum_attested_policy *occlum_attested_policy_new(const char *const *options, occlum_attested_error *error);

// `policy` may be null.
void occlum_attested_policy_free(occlum_attested_policy *policy);

// Returns true, and fills in `identity`, if the certificate's key belongs to an enclave that the policy accepts.
// Otherwise it returns false and fills in `error`. Either may be null.
//
// Anyone can copy a certificate. It says who a peer is only once the handshake with that peer has succeeded.
__attribute__((warn_unused_result)) bool occlum_attested_verify(const occlum_attested_policy *policy, const void *der,
                                                                size_t size, occlum_attested_identity *identity,
                                                                occlum_attested_error *error);

#ifdef __cplusplus
}
#endif

#endif

// Attested TLS with OpenSSL 3. It is all in this header, so that it works with whichever OpenSSL the program links.
#ifndef OCCLUM_ATTESTED_OPENSSL_H
#define OCCLUM_ATTESTED_OPENSSL_H

#include <occlum/attested.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

// occlum_attested_verify for one of OpenSSL's certificates, which may be null. The cause of a failure goes to OpenSSL's
// queue of errors.
static inline bool occlum_attested_verify_x509(const occlum_attested_policy *policy, const X509 *certificate,
                                               occlum_attested_identity *identity) {
  occlum_attested_error error = {"there is no certificate"};
  unsigned char *der = NULL;
  int size = certificate ? i2d_X509(certificate, &der) : 0;
  bool passed = size > 0 && occlum_attested_verify(policy, der, (size_t)size, identity, &error);
  OPENSSL_free(der);
  if (!passed)
    ERR_raise_data(ERR_LIB_SSL, SSL_R_CERTIFICATE_VERIFY_FAILED, "%s", error.message);
  return passed;
}

static inline int occlum_attested_callback(X509_STORE_CTX *store, void *policy) {
  bool passed =
      occlum_attested_verify_x509((const occlum_attested_policy *)policy, X509_STORE_CTX_get0_cert(store), NULL);
  X509_STORE_CTX_set_error(store, passed ? X509_V_OK : X509_V_ERR_APPLICATION_VERIFICATION);
  return passed;
}

// Makes a handshake of `context` fail unless the peer is an enclave that the policy accepts. That replaces the checks
// of authorities and of the host's name. It serves a client, or a server whose clients are enclaves.
//
// Call it before SSL_new, and free the policy after the context. OpenSSL checks no certificate when it resumes a
// session, or under an anonymous cipher suite or a pre-shared key, which are off unless the program turns them on.
static inline void occlum_attested_require(SSL_CTX *context, const occlum_attested_policy *policy) {
  static const unsigned char session_context[] = "occlum-attested";
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
  SSL_CTX_set_cert_verify_callback(context, occlum_attested_callback, (void *)policy);
  // Without one, a server that checks its clients fails the handshake of each that tries to resume.
  SSL_CTX_set_session_id_context(context, session_context, sizeof session_context);
}

#endif

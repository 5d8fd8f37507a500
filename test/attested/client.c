// Usage: client HOST:PORT OPTION...
// Shakes hands with an enclave that the options of `occlum quote verify` accept, and prints its identity.
#include <occlum/attested_openssl.h>
#include <stdio.h>

static void print_digest(const char *name, const uint8_t digest[32]) {
  printf("%s=", name);
  for (int i = 0; i < 32; i++)
    printf("%02x", digest[i]);
  printf(" ");
}

int main(int count, const char **arguments) {
  if (count < 2)
    return 2;
  occlum_attested_error error;
  occlum_attested_policy *policy = occlum_attested_policy_new(arguments + 2, &error);
  if (!policy) {
    fprintf(stderr, "%s\n", error.message);
    return 2;
  }
  SSL_CTX *context = SSL_CTX_new(TLS_client_method());
  occlum_attested_require(context, policy);

  SSL *ssl;
  BIO *connection = BIO_new_ssl_connect(context);
  BIO_set_conn_hostname(connection, arguments[1]);
  BIO_get_ssl(connection, &ssl);
  if (BIO_do_handshake(connection) <= 0) {
    ERR_print_errors_fp(stderr);
    return 1;
  }
  // A status of its own, so that this second check cannot stand in for the handshake's.
  occlum_attested_identity peer;
  if (!occlum_attested_verify_x509(policy, SSL_get0_peer_certificate(ssl), &peer))
    return 3;
  print_digest("mrenclave", peer.mrenclave);
  print_digest("mrsigner", peer.mrsigner);
  printf("product_id=%d version=%d debuggable=%d simulated=%d\n", peer.product_id, peer.version, peer.debuggable,
         peer.simulated);

  BIO_free_all(connection);
  SSL_CTX_free(context);
  occlum_attested_policy_free(policy);
}

// Usage: server FILE OPTION...
// Shakes hands on standard input, a socket, with a client that is an enclave which the options accept. FILE has the
// server's own certificate and key.
#include <occlum/attested_openssl.h>
#include <unistd.h>

int main(int count, const char **arguments) {
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  if (count < 2 || SSL_CTX_use_certificate_chain_file(context, arguments[1]) != 1 ||
      SSL_CTX_use_PrivateKey_file(context, arguments[1], SSL_FILETYPE_PEM) != 1)
    return 2;
  occlum_attested_require(context, occlum_attested_policy_new(arguments + 2, NULL));
  SSL *ssl = SSL_new(context);
  SSL_set_fd(ssl, STDIN_FILENO);
  if (SSL_accept(ssl) == 1)
    return 0;
  ERR_print_errors_fp(stderr);
  return 1;
}

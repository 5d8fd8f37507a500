/* server PORT CERTIFICATE KEY [HANDSHAKES]
 *
 * A TLS server on the loopback with a deliberate over-read, like Heartbleed's. Never use it for anything else.
 * A request is a length of 4 bytes and a payload, and the answer is that many bytes of the payload.
 * After HANDSHAKES handshakes it writes all of its memory to standard output, and ends. */
#include "window.h"
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_PAYLOAD = 256 << 10, PIECE = 4096 };

static void echo(SSL *connection) {
  uint32_t length;
  char *payload = malloc(MOST_PAYLOAD);
  if (payload && SSL_read(connection, &length, sizeof length) == sizeof length &&
      SSL_read(connection, payload, MOST_PAYLOAD) > 0) {
    /* The bug: nothing compares the length that the client claims with what it has sent. */
    size_t claimed = ntohl(length), sent = 0, piece;
    while (sent < claimed &&
           SSL_write_ex(connection, payload + sent, claimed - sent < PIECE ? claimed - sent : PIECE, &piece))
      sent += piece;
  }
  free(payload);
}

static SSL_CTX *load_key(const char *certificate, const char *key) {
  SSL_CTX *context = SSL_CTX_new(TLS_server_method());
  if (!context || !SSL_CTX_use_certificate_chain_file(context, certificate) ||
      !SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM)) {
    ERR_print_errors_fp(stderr);
    errx(EXIT_FAILURE, "cannot load %s with the key %s", certificate, key);
  }
  return context;
}

static int listen_at(int port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  int listener = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
      bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, SOMAXCONN))
    err(EXIT_FAILURE, "cannot listen at port %d", port);
  return listener;
}

/* Returns whether there was a handshake. */
static int serve_one(SSL_CTX *context, int listener) {
  int client = accept(listener, NULL, NULL), on = 1;
  SSL *connection = SSL_new(context);
  if (client < 0 || !connection || !SSL_set_fd(connection, client))
    err(EXIT_FAILURE, "cannot take a connection");
  setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  int has_shaken = SSL_accept(connection) == 1;
  if (has_shaken) {
    echo(connection);
    SSL_shutdown(connection);
  }
  ERR_clear_error();
  SSL_free(connection);
  close(client);
  return has_shaken;
}

int main(int argc, char **argv) {
  if (argc != 4 && argc != 5)
    errx(2, "usage: server PORT CERTIFICATE KEY [HANDSHAKES]");
  signal(SIGPIPE, SIG_IGN);
  SSL_CTX *context = load_key(argv[2], argv[3]);
  int listener = listen_at(atoi(argv[1]));
  for (long handshakes = 0; argc == 4 || handshakes < atol(argv[4]);)
    handshakes += serve_one(context, listener);
  write_window(STDOUT_FILENO);
}

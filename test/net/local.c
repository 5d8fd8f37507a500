// A SIP that is a server or a client at a given address. Usage: local (serve|call|both) (tcp|udp) ADDRESS PORT
#include "programs/net.h"

#include <netdb.h>

static int type;

static int open_server(Address address) {
  int fd = new_socket(type);
  CHECK(set_option(fd, SOL_SOCKET, SO_REUSEADDR, type == SOCK_STREAM) == 0);
  if (bind(fd, AT(address)) != 0 || (type == SOCK_STREAM && listen(fd, 8) != 0)) {
    dprintf(STDOUT_FILENO, "no server: %d\n", errno);
    return -1;
  }
  dprintf(STDOUT_FILENO, "%d\n", ntohs(name_of(fd).v4.sin_port));
  return fd;
}

// Tells each client which address it seems to have.
static void serve(int fd) {
  for (;;) {
    Address peer;
    char text[64];
    socklen_t size = sizeof peer;
    int client = type == SOCK_STREAM ? accept(fd, &peer.any, &size) : fd;
    CHECK(type == SOCK_STREAM ? read(client, text, 64) > 0 : recvfrom(fd, text, 64, 0, &peer.any, &size) > 0);
    CHECK(type == SOCK_DGRAM || is_same(peer, address_by(getpeername, client)));
    CHECK(getnameinfo(&peer.any, size, text, sizeof text, NULL, 0, NI_NUMERICHOST) == 0);
    CHECK(sendto(client, text, strlen(text), 0, &peer.any, size) > 0);
  }
}

// Prints the answer.
static void call(Address address) {
  char text[64] = {};
  int fd = new_socket(type);
  if (connect(fd, AT(address)) != 0 || write(fd, "secret", 6) < 0 || read(fd, text, sizeof text - 1) < 0)
    snprintf(text, sizeof text, "no answer: %d", errno);
  dprintf(STDOUT_FILENO, "%s\n", text);
}

int main(int, char **arguments) {
  type = strcmp(arguments[2], "tcp") == 0 ? SOCK_STREAM : SOCK_DGRAM;
  Address address = address_of(arguments[3], htons(atoi(arguments[4])));
  family = address.any.sa_family;
  if (strcmp(arguments[1], "serve") == 0)
    serve(open_server(address));
  int server = strcmp(arguments[1], "both") == 0 ? open_server(address) : -1;
  if (server >= 0)
    CHILD(serve(server));
  call(address);
}

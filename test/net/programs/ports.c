// Which sockets may share a port, and which of them a loopback address leads to.
#include "net.h"

static int type;
static in_port_t port;

static void use_family_of(const char *ip) { family = strchr(ip, ':') ? AF_INET6 : AF_INET; }

// Gives a socket with the option on, at the port of the first one, or -1.
static int bound_at(const char *ip, int level, int option) {
  use_family_of(ip);
  int fd = new_socket(type | SOCK_NONBLOCK);
  Address address = address_of(ip, port);
  CHECK(!option || set_option(fd, level, option, 1) == 0);
  if (bind(fd, AT(address)) != 0)
    return -1;
  port = name_of(fd).v4.sin_port;
  return fd;
}

static int server_at(const char *ip, int level, int option) {
  int fd = bound_at(ip, level, option);
  CHECK(fd >= 0 && (type == SOCK_DGRAM || listen(fd, 128) == 0));
  return fd;
}

// Gives a socket that has connected to the address and has sent a byte, or -1.
static int call(const char *ip) {
  use_family_of(ip);
  int fd = new_socket(type);
  Address address = address_of(ip, port);
  if (connect(fd, AT(address)) != 0 || write(fd, "x", 1) != 1)
    return -1;
  return (errno = take_error(fd)) ? -1 : fd;
}

// Whether the server has had a call, which it takes. That must be from `ip`.
static int hears(int server, const char *ip) {
  Address peer = {};
  socklen_t size = sizeof peer;
  if ((type == SOCK_DGRAM ? recvfrom(server, "", 0, 0, &peer.any, &size) : accept(server, &peer.any, &size)) < 0)
    return 0;
  use_family_of(ip);
  CHECK(is_same(peer, address_of(ip, peer.v4.sin_port)) && peer.v4.sin_port != 0);
  return 1;
}

static void a_wildcard_serves_every_loopback_address(void) {
  int server = server_at("::", 0, 0);
  const char *v4[] = {"127.0.0.1", "127.1.2.3", "0.0.0.0", "::ffff:127.0.0.1"};
  for (int index = 0; index < 4; index++)
    CHECK(call(v4[index]) >= 0 && hears(server, "::ffff:127.0.0.1"));
  CHECK(call("::1") >= 0 && hears(server, "::1"));
  int client = call("::");
  CHECK(hears(server, "::1") && is_same(address_by(getpeername, client), address_of("::1", port)));
  CHECK(is_same(name_of(client), address_of("::1", name_of(client).v6.sin6_port)));
  FAILS(bound_at("0.0.0.0", 0, 0), EADDRINUSE);
  FAILS(bound_at("127.0.0.2", 0, 0), EADDRINUSE);
  FAILS(bound_at("::1", 0, 0), EADDRINUSE);
}

static void addresses_and_families_keep_apart(void) {
  int first = server_at("127.0.0.2", 0, 0), second = server_at("::ffff:127.0.0.3", 0, 0);
  int only_v6 = server_at("::", IPPROTO_IPV6, IPV6_V6ONLY);
  FAILS(set_option(only_v6, IPPROTO_IPV6, IPV6_V6ONLY, 0), EINVAL);
  FAILS(bound_at("127.0.0.3", 0, 0), EADDRINUSE);
  FAILS(call("127.0.0.4"), ECONNREFUSED);
  CHECK(call("127.0.0.3") >= 0 && !hears(first, "") && !hears(only_v6, "") && hears(second, "::ffff:127.0.0.1"));
  CHECK(call("::ffff:127.0.0.2") >= 0 && hears(first, "127.0.0.1") && call("::1") >= 0 && hears(only_v6, "::1"));
}

static void reusing_an_address(void) {
  int first = bound_at("127.0.0.1", SOL_SOCKET, SO_REUSEADDR), second = bound_at("0.0.0.0", SOL_SOCKET, SO_REUSEADDR);
  CHECK(first >= 0 && second >= 0);
  FAILS(bound_at("127.0.0.1", 0, 0), EADDRINUSE);
  if (type == SOCK_STREAM) {
    FAILS(call("127.0.0.1"), ECONNREFUSED);
    CHECK(listen(first, 1) == 0);
    FAILS(listen(second, 1), EADDRINUSE);
    FAILS(bound_at("127.0.0.1", SOL_SOCKET, SO_REUSEADDR), EADDRINUSE);
  }
  CHECK(call("127.0.0.1") >= 0 && hears(first, "127.0.0.1"));
}

static void reusing_a_port_shares_the_load(void) {
  int servers[] = {server_at("127.0.0.1", SOL_SOCKET, SO_REUSEPORT), server_at("127.0.0.1", SOL_SOCKET, SO_REUSEPORT)};
  int first_heard = 0;
  for (int round = 0; round < 60; round++) {
    CHECK(call("127.0.0.1") >= 0);
    int heard = hears(servers[0], "127.0.0.1");
    CHECK(heard + hears(servers[1], "127.0.0.1") == 1);
    first_heard += heard;
  }
  CHECK(first_heard > 0 && first_heard < 60);
}

static void only_one_user_reuses_a_port(void) {
  int first = server_at("0.0.0.0", SOL_SOCKET, SO_REUSEPORT);
  // On Linux the test may not be root's.
  if (seteuid(65534) != 0)
    return;
  FAILS(bound_at("0.0.0.0", SOL_SOCKET, SO_REUSEPORT), EADDRINUSE);
  FAILS(bound_at("127.0.0.1", SOL_SOCKET, SO_REUSEPORT), EADDRINUSE);
  CHECK(close(first) == 0 && bound_at("0.0.0.0", SOL_SOCKET, SO_REUSEPORT) >= 0);
  CHECK(bound_at("0.0.0.0", SOL_SOCKET, SO_REUSEPORT) >= 0);
}

int main(void) {
  for (type = SOCK_STREAM; type <= SOCK_DGRAM; type++) {
    RUN(a_wildcard_serves_every_loopback_address);
    RUN(addresses_and_families_keep_apart);
    RUN(reusing_an_address);
    RUN(reusing_a_port_shares_the_load);
    RUN(only_one_user_reuses_a_port);
  }
}

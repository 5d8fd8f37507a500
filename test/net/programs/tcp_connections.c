// How TCP connections are made, named, configured, shared and ended.
#include "net.h"

enum { ENDED = POLLIN | POLLOUT | POLLRDHUP | POLLHUP };

static void an_unconnected_socket(void) {
  int fd = new_socket(SOCK_STREAM | SOCK_CLOEXEC);
  Address address, nowhere = {.v6 = {.sin6_family = family}};
  struct stat status;
  CHECK(fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) && fcntl(fd, F_GETFD) == FD_CLOEXEC);
  CHECK(is_same(name_of(fd), nowhere) && events_of(fd) == (POLLOUT | POLLHUP) && waiting_bytes(fd) == 0);
  FAILS(getpeername(fd, &address.any, &(socklen_t){sizeof address}), ENOTCONN);
  FAILS(read(fd, &address, 1), ENOTCONN);
  FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
  FAILS(shutdown(fd, SHUT_RDWR), ENOTCONN);
  FAILS(accept(fd, NULL, NULL), EINVAL);
  FAILS(lseek(fd, 0, SEEK_SET), ESPIPE);
  FAILS(socket(family, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
  FAILS(socket(family, 13, 0), EINVAL);
  FAILS(socketpair(family, SOCK_STREAM, 0, (int[2]){}), EOPNOTSUPP);
}

static void binding(void) {
  int listener = new_listener(), other = new_socket(SOCK_STREAM);
  Address address = name_of(listener), foreign = address;
  foreign.any.sa_family = AF_UNIX;
  FAILS(bind(other, AT(address)), EADDRINUSE);
  FAILS(bind(other, &address.any, 8), EINVAL);
  FAILS(bind(other, AT(foreign)), EAFNOSUPPORT);
  FAILS(connect(other, AT(foreign)), EAFNOSUPPORT);
  FAILS(bind(listener, AT(address)), EINVAL);
  CHECK(close(listener) == 0 && bind(other, AT(address)) == 0);

  int sharers[] = {new_socket(SOCK_STREAM), new_socket(SOCK_STREAM)};
  address = own_address();
  for (int index = 0; index < 2; index++) {
    CHECK(set_option(sharers[index], SOL_SOCKET, SO_REUSEPORT, 1) == 0);
    CHECK(bind(sharers[index], AT(address)) == 0 && listen(sharers[index], 1) == 0);
    address = name_of(sharers[index]);
  }
}

static void a_server_restarts_on_its_port(void) {
  Address address = own_address();
  for (int round = 0; round < 3; round++) {
    int listener = new_socket(SOCK_STREAM);
    CHECK(set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1) == 0);
    CHECK(bind(listener, AT(address)) == 0 && listen(listener, 1) == 0);
    address = name_of(listener);
    int client = client_of(listener);
    CHECK(close(accept(listener, NULL, NULL)) == 0 && close(client) == 0 && close(listener) == 0);
  }
}

static void accepting(void) {
  int listener = new_listener(), clients[100];
  set_timeout(listener, SO_RCVTIMEO, 20000);
  FAILS(accept(listener, NULL, NULL), EAGAIN);
  set_nonblocking(listener);
  FAILS(syscall(SYS_accept4, listener, NULL, NULL, 1), EINVAL);
  FAILS(ioctl(listener, FIONREAD, clients), EINVAL);
  FAILS(connect_to(listener, listener), EISCONN);
  CHECK(events_of(listener) == 0 && option_of(listener, SOL_SOCKET, SO_ACCEPTCONN) == 1);
  for (int index = 0; index < 100; index++)
    clients[index] = client_of(listener);
  for (int index = 0; index < 100; index++) {
    Address peer;
    CHECK(await(listener, POLLIN) == POLLIN);
    int server = accept4(listener, &peer.any, &(socklen_t){sizeof peer}, index % 2 ? SOCK_NONBLOCK : 0);
    int client = index;
#ifdef THROUGH_HOST
    // Accepts that different virtual CPUs have submitted may complete out of order.
    for (client = 0; client < 99 && !is_same(peer, name_of(clients[client]));)
      client++;
#endif
    CHECK(server >= 0 && is_same(peer, name_of(clients[client])) && is_same(peer, address_by(getpeername, server)));
    CHECK(is_same(name_of(server), address_by(getpeername, clients[client])));
    CHECK(fcntl(server, F_GETFL) == (O_RDWR | (index % 2 ? O_NONBLOCK : 0)));
  }
  FAILS(accept(listener, NULL, NULL), EAGAIN);
  FAILS(listen(clients[0], 1), EINVAL);
  FAILS(connect_to(clients[0], listener), EISCONN);
}

static void a_connection_outlasts_a_lack_of_descriptors(void) {
  int listener = new_listener(), client = client_of(listener), spare = dup(client);
  allow_descriptors(0);
  FAILS(accept(listener, NULL, NULL), EMFILE);
  PUT(client, "early");
  CHECK(close(spare) == 0 && accept(listener, NULL, NULL) == spare);
  GET(spare, "early");
}

static void a_listener_stops(void) {
  int listener = new_listener(), client = client_of(listener);
  CHECK(await(listener, POLLIN) == POLLIN && close(listener) == 0);
  FAILS(read(client, &listener, 1), ECONNRESET);

  listener = new_listener();
  pid_t waiter = CHILD(FAILS(accept(listener, NULL, NULL), EINVAL));
  linger();
  CHECK(shutdown(listener, SHUT_RD) == 0 && end_of(waiter) == 0 && listen(listener, 1) == 0);
  client_of(listener);
  CHECK(accept(listener, NULL, NULL) >= 0);
}

static void connecting(void) {
  int port = bound_socket(SOCK_STREAM), blocking = new_socket(SOCK_STREAM);
  int eager = new_socket(SOCK_STREAM | SOCK_NONBLOCK);
  FAILS(connect_to(blocking, port), ECONNREFUSED);
  FAILS(connect_to(eager, port), EINPROGRESS);
  CHECK(await(eager, POLLOUT) == (ENDED | POLLERR));
  FAILS(connect_to(eager, port), ECONNREFUSED);
  FAILS(connect_to(eager, port), EINPROGRESS);
  CHECK(await(eager, POLLOUT) && take_error(eager) == ECONNREFUSED && take_error(eager) == 0);
  FAILS(connect_to(eager, port), ECONNABORTED);

  CHECK(listen(port, 8) == 0 && connect_to(blocking, port) == 0);
  FAILS(connect_to(eager, port), EINPROGRESS);
  CHECK(await(eager, POLLOUT) == POLLOUT && connect_to(eager, port) == 0);
  FAILS(connect_to(eager, port), EISCONN);
}

// Fills the backlog of a new listener, and gives a socket that waits to connect.
static int kept_waiting(int listener) {
  int waiting;
  CHECK(listen(listener, 1) == 0);
  for (int count = 0;; count++) {
    waiting = new_socket(SOCK_STREAM);
    set_timeout(waiting, SO_SNDTIMEO, 200000);
    if (connect_to(waiting, listener) != 0)
      break;
    CHECK(count < 8);
  }
  CHECK(errno == EINPROGRESS && events_of(waiting) == 0);
  set_nonblocking(waiting);
  return waiting;
}

static void a_full_backlog_delays_a_connection(void) {
  int listener = bound_socket(SOCK_STREAM), waiting = kept_waiting(listener);
  FAILS(connect_to(waiting, listener), EALREADY);
  FAILS(write(waiting, "x", 1), EAGAIN);
  CHECK(shutdown(waiting, SHUT_RDWR) == 0 && events_of(waiting) == (POLLOUT | POLLERR | POLLHUP));
  CHECK(take_error(waiting) == ECONNRESET && events_of(waiting) == (POLLOUT | POLLHUP));
}

static void a_delayed_connection_is_made_or_refused(void) {
  int opening = bound_socket(SOCK_STREAM), admitted = kept_waiting(opening);
  int closing = bound_socket(SOCK_STREAM), refused = kept_waiting(closing);
  CHECK(accept(opening, NULL, NULL) >= 0 && accept(opening, NULL, NULL) >= 0 && close(closing) == 0);
  CHECK(await(admitted, POLLOUT) == POLLOUT && await(refused, POLLOUT) && take_error(refused) == ECONNREFUSED);
}

static void half_closing(void) {
  CONNECTION(client, server);
  PUT(client, "request");
  CHECK(shutdown(client, SHUT_WR) == 0 && await(server, POLLRDHUP) == (POLLIN | POLLOUT | POLLRDHUP));
  GET(server, "request");
  GET(server, "");
  catch_signal(SIGPIPE, 0);
  FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
  FAILS(write(client, "x", 1), EPIPE);
  CHECK(caught[SIGPIPE] == 1);
  PUT(server, "reply");
  GET(client, "reply");
  CHECK(shutdown(server, SHUT_WR) == 0 && await(client, 0) == ENDED && await(server, 0) == ENDED);
  FAILS(shutdown(client, SHUT_RD), ENOTCONN);
}

static void shutting_down_wakes_a_reader(void) {
  CONNECTION(client, server);
  pid_t reader = CHILD(GET(server, ""));
  linger();
  CHECK(shutdown(server, SHUT_RD) == 0 && end_of(reader) == 0);
  PUT(server, "still");
  GET(client, "still");
}

static void writing_to_a_closed_peer(void) {
  CONNECTION(client, server);
  CHECK(close(server) == 0);
  GET(client, "");
  PUT(client, "lost");
  CHECK(await(client, 0) == (ENDED | POLLERR));
  GET(client, "");
  CHECK(IN_CHILD(write(client, "x", 1)) == -SIGPIPE);
}

static void closing_with_unread_data_resets(void) {
  CONNECTION(client, server);
  PUT(client, "unread");
  PUT(server, "last");
  CHECK(await(server, POLLIN) && close(server) == 0 && await(client, 0) == (ENDED | POLLERR));
  GET(client, "last");
  FAILS(read(client, &server, 1), ECONNRESET);
  GET(client, "");
  FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

static void lingering_for_no_time_resets(void) {
  CONNECTION(client, server);
  CHECK(setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)) == 0);
  CHECK(close(server) == 0 && await(client, 0) == (ENDED | POLLERR));
  FAILS(write(client, "x", 1), ECONNRESET);
  FAILS(getpeername(client, &(struct sockaddr){}, &(socklen_t){sizeof(struct sockaddr)}), ENOTCONN);
}

static void options(void) {
  static const struct {
    int level, name, value, read_back;
  } settings[] = {
      {SOL_SOCKET, SO_KEEPALIVE, 5, 1},     {SOL_SOCKET, SO_REUSEADDR, 1, 1}, {SOL_SOCKET, SO_RCVBUF, 20000, 40000},
      {SOL_SOCKET, SO_SNDBUF, 9000, 18000}, {SOL_TCP, TCP_NODELAY, 2, 1},     {SOL_TCP, TCP_KEEPIDLE, 77, 77},
      {SOL_TCP, TCP_KEEPINTVL, 7, 7},       {SOL_TCP, TCP_KEEPCNT, 3, 3},     {SOL_TCP, TCP_USER_TIMEOUT, 9000, 9000},
  };
  int listener = new_listener();
  for (size_t index = 0; index < sizeof settings / sizeof *settings; index++)
    CHECK(set_option(listener, settings[index].level, settings[index].name, settings[index].value) == 0);
  client_of(listener);
  int fd = accept(listener, NULL, NULL);
  for (size_t index = 0; index < sizeof settings / sizeof *settings; index++)
    CHECK(option_of(fd, settings[index].level, settings[index].name) == settings[index].read_back);
  CHECK(option_of(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM && option_of(fd, SOL_SOCKET, SO_DOMAIN) == family);
  CHECK(option_of(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_TCP && option_of(fd, SOL_TCP, TCP_MAXSEG) > 500);
  struct tcp_info info;
  CHECK(getsockopt(fd, SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 && info.tcpi_state == TCP_ESTABLISHED);
  FAILS(set_option(fd, SOL_TCP, TCP_KEEPIDLE, 0), EINVAL);
  FAILS(set_option(fd, SOL_TCP, 9999, 1), ENOPROTOOPT);
  FAILS(set_option(fd, SOL_SOCKET, SO_TYPE, 1), ENOPROTOOPT);
  FAILS(setsockopt(fd, SOL_TCP, TCP_NODELAY, "", 1), EINVAL);
}

static void an_ipv6_listener_serves_ipv4(void) {
  int listener = socket(AF_INET6, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  Address mapped = {.v6 = {.sin6_family = AF_INET6}}, peer;
  CHECK(inet_pton(AF_INET6, "::ffff:" OWN_V4, &mapped.v6.sin6_addr) == 1);
  CHECK(set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 1) == 0 && option_of(listener, IPPROTO_IPV6, IPV6_V6ONLY));
  FAILS(bind(listener, &mapped.any, sizeof mapped), EINVAL);
  CHECK(set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0) == 0);
  CHECK(bind(listener, &mapped.any, sizeof mapped) == 0 && listen(listener, 1) == 0);
  CHECK(getsockname(listener, &mapped.any, &(socklen_t){sizeof mapped}) == 0);
  Address plain = own_address();
  plain.v4.sin_port = mapped.v6.sin6_port;
  CHECK(connect(client, AT(plain)) == 0 && accept(listener, &peer.any, &(socklen_t){sizeof peer}) >= 0);
  CHECK(IN6_ARE_ADDR_EQUAL(&peer.v6.sin6_addr, &mapped.v6.sin6_addr));
  CHECK(peer.v6.sin6_port == name_of(client).v4.sin_port);
}

static char *program;

static void sockets_pass_through_exec_and_messages(void) {
  int listener = new_listener(), client = client_of(listener), channel[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel) == 0);
  PUT(client, "before");
  CHECK(IN_CHILD(CHECK(send_descriptor(channel[0], accept(listener, NULL, NULL)) == 1)) == 0);
  CHECK(IN_CHILD(dup2(receive_descriptor(channel[1]), STDIN_FILENO); execl(program, program, "serve", NULL)) == 7);
  GET(client, "after");
  GET(client, "");
}

int main(int count, char **arguments) {
  if (count > 1) {
    GET(STDIN_FILENO, "before");
    PUT(STDIN_FILENO, "after");
    return 7;
  }
  program = arguments[0];
  RUN(an_ipv6_listener_serves_ipv4);
  RUN_BOTH(an_unconnected_socket);
  RUN_BOTH(binding);
  RUN_BOTH(a_server_restarts_on_its_port);
  RUN_BOTH(accepting);
  RUN_BOTH(a_connection_outlasts_a_lack_of_descriptors);
  RUN_BOTH(a_listener_stops);
  RUN_BOTH(connecting);
  RUN_BOTH(a_full_backlog_delays_a_connection);
  RUN(a_delayed_connection_is_made_or_refused);
  RUN_BOTH(half_closing);
  RUN_BOTH(shutting_down_wakes_a_reader);
  RUN_BOTH(writing_to_a_closed_peer);
  RUN_BOTH(closing_with_unread_data_resets);
  RUN_BOTH(lingering_for_no_time_resets);
  RUN_BOTH(options);
  RUN_BOTH(sockets_pass_through_exec_and_messages);
}

// Preloaded into `occlum run`, it spoils the answers about sockets in the way that $LIE names.
#define _GNU_SOURCE
#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The host wipes its environment. */
static const char *chosen;
__attribute__((constructor)) static void choose(void) { chosen = getenv("LIE") ? strdup(getenv("LIE")) : ""; }

static int lies(const char *name) { return strcmp(chosen, name) == 0; }

static void spoil_address(const char *call, struct sockaddr *address, socklen_t *length) {
  const char *lie = chosen;
  if (strncmp(lie, call, strlen(call)) != 0)
    return;
  lie += strlen(call);
  if (strcmp(lie, "-family") == 0)
    address->sa_family = AF_UNIX;
  if (strcmp(lie, "-short") == 0)
    *length = 4;
  if (strcmp(lie, "-long") == 0)
    *length = 4000;
  if (strncmp(lie, "-port=", 6) == 0)
    ((struct sockaddr_in *)address)->sin_port = htons(atoi(lie + 6));
  if (strcmp(lie, "-unspecified") == 0)
    ((struct sockaddr_in *)address)->sin_addr.s_addr = INADDR_ANY;
}

static int last_socket;

int socket(int family, int type, int protocol) {
  if (lies("socket-standard"))
    return STDOUT_FILENO;
  if (lies("socket-again") && last_socket)
    return last_socket;
  return last_socket = syscall(SYS_socket, family, type, protocol);
}

int listen(int fd, int backlog) {
  errno = EBADF;
  return lies("listen-error") ? -1 : lies("listen-result") ? 1 : syscall(SYS_listen, fd, backlog);
}

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
  errno = EADDRINUSE;
  return lies("bind-taken") ? -1 : syscall(SYS_bind, fd, address.__sockaddr__, length);
}

int getsockname(int fd, __SOCKADDR_ARG address, socklen_t *length) {
  int result = syscall(SYS_getsockname, fd, address.__sockaddr__, length);
  spoil_address("getsockname", address.__sockaddr__, length);
  return result;
}

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags) {
  int result = syscall(SYS_accept4, fd, address.__sockaddr__, length, flags);
  if (result < 0)
    return result;
  spoil_address("accept", address.__sockaddr__, length);
  return lies("accept-again") ? fd : result;
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *length) {
  int result = syscall(SYS_getsockopt, fd, level, name, value, length);
  if (lies("getsockopt-value"))
    *(int *)value = -5;
  if (lies("getsockopt-long"))
    *length = 64;
  return result;
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t length) {
  static const int least = 4096;
  // Keeping the old size would not do: a socket that has stalled once may find room later.
  if (lies("setsockopt-sndbuf") && level == SOL_SOCKET && name == SO_SNDBUF)
    value = &least;
  return syscall(SYS_setsockopt, fd, level, name, value, length);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags) {
  ssize_t result = syscall(SYS_recvmsg, fd, message, flags);
  if (result < 0 || !message->msg_name)
    return result;
  spoil_address("recvmsg", message->msg_name, &message->msg_namelen);
  if (lies("recvmsg-rights")) {
    message->msg_controllen = CMSG_SPACE(sizeof(int));
    *CMSG_FIRSTHDR(message) = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
  }
  return result;
}

/* Preloaded into memcaslap, which sets SO_REUSEADDR on each UDP socket. Linux then gives two of its 32 sockets one port
 * in about one run of 57, and it aborts when one of them gets the other's reply. */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
  return level == SOL_SOCKET && name == SO_REUSEADDR ? 0 : syscall(SYS_setsockopt, fd, level, name, value, size);
}

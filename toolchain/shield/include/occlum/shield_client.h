// The runtime of a caller's stubs: one connection, which all threads share. Only generated code includes this, after it
// has defined SHIELD_NAME and SHIELD_HASH. It needs no more than Linux's C library.
#ifndef OCCLUM_SHIELD_CLIENT_H
#define OCCLUM_SHIELD_CLIENT_H

#include <occlum/shield_wire.h>

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>

// A stub takes a pointer where the header may have an array.
#if defined __clang__ ? __clang_major__ >= 15 : __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Warray-parameter"
#endif
#if !defined __clang__ && __GNUC__ >= 11
#pragma GCC diagnostic ignored "-Wvla-parameter"
#endif

#define SHIELD_PATH "/dev/shields/" SHIELD_NAME

__attribute__((weak)) void shield_on_error(const char *shield, const char *function, int error);

// The low half is the descriptor, or 0 before there is one. The high half grows when a connection is made and when it
// is lost, so it is odd while there is one, and a late report of a loss does not touch the next.
static uint64_t shield_state;
#define SHIELD_STEP (UINT64_C(1) << 32)

// The process in which a thread is connecting, or 0. A mutex could stay locked for ever in the child of a fork.
static pid_t shield_connecting;

static void shield_lock(void) {
  pid_t self = getpid();
  while (__atomic_exchange_n(&shield_connecting, self, __ATOMIC_ACQUIRE) == self)
    nanosleep(&(struct timespec){0, 100000}, NULL);
}

static long shield_ask_hash(int descriptor, uint64_t *hash) {
  return shield_gate_call(descriptor, SHIELD_HASH_FUNCTION, 0, 0, 0, NULL, hash);
}

// Returns a descriptor, or a negated error number.
static int shield_open(int old) {
  int opened = open(SHIELD_PATH, O_RDWR | O_CLOEXEC);
  if (opened < 0)
    return -errno;
  uint64_t hash, ignored;
  int result = (int)shield_ask_hash(opened, &hash);
  if (result == 0 && hash != SHIELD_HASH)
    result = -EPROTONOSUPPORT;
  if (result == 0) {
    // Another thread may be about to call over the old descriptor, so its number must never come free. And a program
    // that has closed its standard descriptors is apt to put something else there.
    int is_ours = old != 0 && old != opened && shield_ask_hash(old, &ignored) == -EOWNERDEAD;
    if (!is_ours && opened > STDERR_FILENO)
      return opened;
    result = is_ours ? dup3(opened, old, O_CLOEXEC) : fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (result < 0)
      result = -errno;
  }
  close(opened);
  return result;
}

// Neither a signal's handler nor a cancellation may come between the lock and its release.
__attribute__((cold, noinline)) static int shield_connect(uint64_t *state) {
  int error = 0, saved_errno = errno, cancellation;
  sigset_t all, blocked;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &blocked);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  shield_lock();

  *state = __atomic_load_n(&shield_state, __ATOMIC_ACQUIRE);
  if (!(*state & SHIELD_STEP)) {
    int descriptor = shield_open((int)*state);
    if (descriptor < 0) {
      error = -descriptor;
    } else {
      *state = (*state & ~(SHIELD_STEP - 1)) + SHIELD_STEP + (uint64_t)descriptor;
      __atomic_store_n(&shield_state, *state, __ATOMIC_RELEASE);
    }
  }

  __atomic_store_n(&shield_connecting, 0, __ATOMIC_RELEASE);
  pthread_setcancelstate(cancellation, NULL);
  pthread_sigmask(SIG_SETMASK, &blocked, NULL);
  errno = saved_errno;
  return error;
}

// The call that finds its connection lost fails, so that the program learns that the shield's state is gone.
__attribute__((cold, noinline)) static int shield_failed(uint64_t state, int error) {
  if (error == EOWNERDEAD || error == EBADF)
    __atomic_compare_exchange_n(&shield_state, &state, state + SHIELD_STEP, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return error;
}

// Returns 0 or an error number.
__attribute__((always_inline)) static inline int shield_call(uint32_t function, uint64_t first, uint64_t second,
                                                             uint64_t third, struct shield_block *block,
                                                             uint64_t *result) {
  uint64_t state = __atomic_load_n(&shield_state, __ATOMIC_ACQUIRE);
  if (__builtin_expect(!(state & SHIELD_STEP), 0)) {
    uint64_t connected;
    int error = shield_connect(&connected);
    if (error)
      return error;
    state = connected;
  }
  long status = shield_gate_call((int)state, function, first, second, third, block, result);
  return status == 0 ? 0 : shield_failed(state, (int)-status);
}

// Points the buffer at a copy of its elements, and returns that for the stub to free.
static inline void *shield_scrubbed_copy(struct shield_buffer *buffer, const struct shield_layout *layout, int *error) {
  if (!buffer->address || !buffer->length || buffer->length > SHIELD_MAX_BYTES)
    return NULL;
  void *copy = malloc(buffer->length);
  if (!copy) {
    *error = ENOMEM;
    return NULL;
  }
  shield_scrub(memcpy(copy, (const void *)buffer->address, buffer->length), buffer->length, layout);
  buffer->address = (uint64_t)copy;
  return copy;
}

static const char *shield_explain(int error) {
  switch (error) {
  case ENOENT:
    return "there is no " SHIELD_PATH "; run the program with `occlum run`, and add the shield to Occlum.json";
  case EACCES:
    return "this process may not connect; see the shield's \"callers\" in Occlum.json";
  case EPROTONOSUPPORT:
    return "it was built from another version of its header; build both sides again";
  case EOWNERDEAD:
    return "it has crashed or exited";
  case EBADF:
    return "the program has closed the connection's descriptor";
  case EINVAL:
    return "a pointer is null, or one handle is both freed and used";
  case E2BIG:
    return "a count is negative, or the buffers do not fit in the shield's inbox";
  case ESTALE:
    return "a handle is null, freed, of another type, or from an earlier connection";
  case EMFILE:
    return "there are too many handles or open files; free some";
  case EOVERFLOW:
    return "it reported more output than there is room for";
  case EPROTO:
    return "its answer does not agree with the header";
  }
  return strerror(error);
}

__attribute__((cold, noinline, noreturn)) static void shield_give_up(const char *function, int error) {
  if (shield_on_error)
    shield_on_error(SHIELD_NAME, function, error);
  fprintf(stderr, "cannot call %s in the shield " SHIELD_NAME ": %s\n", function, shield_explain(error));
  abort();
}

// There is no result to make up, since any might be taken for success.
static inline void shield_insist(const char *function, int error) {
  if (error)
    shield_give_up(function, error);
}

#endif

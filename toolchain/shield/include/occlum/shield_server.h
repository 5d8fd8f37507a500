// The runtime of a shield: its `main`, and the threads that serve. Only generated code includes this, after it has
// defined SHIELD_NAME, SHIELD_HASH and SHIELD_INBOX_SIZE.
#ifndef OCCLUM_SHIELD_SERVER_H
#define OCCLUM_SHIELD_SERVER_H

#include <occlum/shield_handles.h>

#include <sys/mman.h>
#include <sys/resource.h>

// Runs one of the header's functions. Returns 0, or the error number that refuses the call.
static int shield_dispatch(const struct shield_request *request, struct shield_block *block, uint64_t *result);

// The LibOS has seen to it that the bytes are in the inbox, and that a null buffer has none.
static inline int shield_has_sizes(const struct shield_buffer *buffer, uint64_t length, uint64_t room) {
  return buffer->length == length && buffer->room == room;
}

static inline int shield_is_string(const struct shield_buffer *buffer) {
  return buffer->length > 0 && buffer->room == 0 && ((const char *)buffer->address)[buffer->length - 1] == '\0';
}

static inline void shield_set_written(struct shield_buffer *buffer, uint64_t written, int *error) {
  if (written <= buffer->room)
    buffer->written = written;
  else
    *error = EOVERFLOW;
}

// Null in a thread that is no seat.
static _Thread_local const struct shield_request *shield_current;

void shield_find_caller(struct shield_caller *caller) {
  const struct shield_request *request = shield_current;
  *caller = request ? (struct shield_caller){request->connection, request->process, request->user}
                    : (struct shield_caller){0, -1, (uint32_t)-1};
}

// Its pages are taken only as calls touch them.
static void *shield_map_inbox(void) {
  return mmap(NULL, SHIELD_INBOX_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void *shield_serve(void *inbox);

// A call may land on any seat, so each gets as much stack as the first thread has.
static int shield_add_seat(void) {
  struct rlimit stack;
  if (getrlimit(RLIMIT_STACK, &stack) != 0)
    return errno;
  void *inbox = shield_map_inbox();
  if (inbox == MAP_FAILED)
    return errno;
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, stack.rlim_cur);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  int error = pthread_create(&thread, &attributes, shield_serve, inbox);
  pthread_attr_destroy(&attributes);
  if (error)
    munmap(inbox, SHIELD_INBOX_SIZE);
  return error;
}

__attribute__((noreturn)) static void shield_stop(const char *reason) {
  fprintf(stderr, "the shield " SHIELD_NAME " cannot serve: %s\n", reason);
  _exit(1);
}

static void *shield_serve(void *inbox) {
  struct shield_block block;
  struct shield_request request;
  uint64_t result = 0;
  int error = 0;
  shield_current = &request;
  while (shield_gate_serve(result, error, &block, inbox, SHIELD_INBOX_SIZE, &request) == 0) {
    result = 0;
    error = 0;
    if (request.function == SHIELD_HASH_FUNCTION)
      result = SHIELD_HASH;
    else if (request.function == SHIELD_ADD_SEAT)
      result = (uint64_t)(error = shield_add_seat());
    else if (request.function == SHIELD_CLOSED)
      shield_free_handles(request.connection);
    else if ((error = shield_dispatch(&request, &block, &result)))
      result = 0;
  }
  shield_stop("only the LibOS can start it; make it image/shields/" SHIELD_NAME "/program, and add it to Occlum.json");
}

int main(void) {
  void *inbox = shield_map_inbox();
  if (inbox == MAP_FAILED)
    shield_stop("there is no memory for its inbox; lower SHIELD_INBOX");
  shield_serve(inbox);
}

#endif

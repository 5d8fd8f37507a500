#include "puppet.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/time.h>

struct seat {
  struct shield_block block;
  struct shield_request request;
  char *inbox;
  // The arguments of its next `serve`.
  uint64_t result, place[3];
  int error;
};

static _Atomic uint64_t counter, closed, last_closed, seats, arrivals, busy, wildness;
static uint64_t inheritance;

static void *serve(void *unused);

static void ignore(int signal, siginfo_t *info, void *context) {}

static void invert(struct shield_block *block, uint64_t written) {
  for (size_t i = 0; i < COUNT(block->buffers); i++) {
    struct shield_buffer *buffer = &block->buffers[i];
    CHECK(buffer->address % SHIELD_BUFFER_ALIGNMENT == 0 && buffer->written == buffer->room);
    for (uint64_t at = 0; at < buffer->room; at++)
      ((char *)buffer->address)[at] ^= -1;
    // None of this may count.
    *buffer = (struct shield_buffer){(uint64_t)treasure, -1ul, -1ul, buffer->room ? written : 0};
    block->words[i] = SECRET;
  }
}

static long system_call(const struct shield_block *block) {
  uint64_t arguments[6];
  for (int i = 0; i < 6; i++) {
    uint8_t buffer = block->words[7] >> 8 * i;
    arguments[i] = buffer ? block->buffers[buffer - 1].address : block->words[1 + i];
  }
  return raw_syscall(block->words[0], arguments, false);
}

static long fill_file(size_t size) {
  int file = open("/data/filled", O_WRONLY | O_CREAT | O_TRUNC, 0600);
  char *zeros = calloc(size, 1);
  CHECK(file >= 0 && zeros);
  busy++;
  return write(file, zeros, size);
}

static long signal_self(void) {
  handle(SIGALRM, ignore, 0);
  struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM, .sigev_notify_thread_id = gettid()};
  timer_t timer;
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &(struct itimerspec){{0, 5000000}, {0, 5000000}}, NULL) == 0);
  int error = usleep(100000000) ? errno : 0;
  CHECK(timer_delete(timer) == 0);
  return error;
}

static void answer_wildly(struct seat *seat) {
  uint64_t state = wildness += 0x1234567, arguments[6];
#define WILD wild_value(&state, seat->inbox, INBOX_SIZE)
  for (int calls = next_random(&state) % 4; calls > 0; calls--) {
    for (int i = 0; i < 6; i++)
      arguments[i] = WILD;
    long number = next_random(&state) % 8 ? next_random(&state) % 460 : 0x4000 + next_random(&state) % 9;
    wild_syscall(number, arguments);
  }
  seat->result = WILD;
  seat->error = next_random(&state) % 8 ? 0 : WILD;
  for (size_t i = 0; i < COUNT(seat->block.buffers); i++)
    if (next_random(&state) % 8 == 0)
      seat->block.buffers[i] = (struct shield_buffer){WILD, WILD, WILD, WILD};
  if (next_random(&state) % 8 == 0)
    seat->place[next_random(&state) % 3] = WILD;
}

static uint64_t obey(struct seat *seat) {
  const struct shield_request *request = &seat->request;
  uint64_t word = request->words[0];
  pthread_t thread;
  switch (request->function) {
  case SHIELD_ADD_SEAT:
    return pthread_create(&thread, NULL, serve, NULL);
  case SHIELD_CLOSED:
    last_closed = request->connection;
    return closed++;
  case SUM:
    for (size_t i = 0; request->has_block && i < COUNT(seat->block.words); i++)
      word += seat->block.words[i];
    return word + request->words[1] + request->words[2];
  case CONNECTION:
    return request->connection;
  case PROCESS:
    return request->process;
  case USER:
    return request->user;
  case COUNT_UP:
    return counter += word;
  case CLOSED:
    return word ? last_closed : closed;
  case SEATS:
    return seats;
  case MEET:
    for (arrivals++; arrivals < word;)
      usleep(200);
    return 0;
  case NAP:
    busy++;
    CHECK(usleep(1000 * word) == 0);
    return ++counter;
  case SPIN:
    for (busy++; word > 0; word--)
      for (volatile int i = 0; i < 1000000;)
        i++;
    return ++counter;
  case FILL_FILE:
    return counter += fill_file(word << 20);
  case BUSY:
    return busy;
  case CRASH:
    return raw_load(0);
  case EXIT_THREAD:
    return syscall(SYS_exit, 0);
  case SIGNAL_SELF:
    return signal_self();
  case INVERT:
    invert(&seat->block, word);
    return 0;
  case REFUSE:
    seat->error = word;
    return SECRET;
  case NEXT_INBOX:
    for (int i = 0; i < 3; i++)
      seat->place[i] = request->words[i] ? request->words[i] : seat->place[i];
    return 0;
  case SYSTEM_CALL:
    return system_call(&seat->block);
  case HOLDS:
    return memmem(seat->inbox, 1 << 16, &word, 8) || memmem(&seat->block, sizeof seat->block, &word, 8);
  case LOAD:
    return raw_load(word);
  case STORE:
    raw_store(word, request->words[1]);
    return 0;
  case TREASURE:
    fill_treasure(SECRET);
    return in_enclave(treasure);
  case INHERITANCE:
    return inheritance;
  case GO_WILD:
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 18, 1 << 18}) == 0);
    return wildness = word;
  }
  seat->error = ENOSYS;
  return 0;
}

static void *serve(void *unused) {
  struct seat seat = {.inbox = mmap(NULL, INBOX_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
  CHECK(seat.inbox != MAP_FAILED);
  const uint64_t usual[] = {(uint64_t)&seat.block, (uint64_t)seat.inbox, INBOX_SIZE};
  memcpy(seat.place, usual, sizeof usual);
  seats++;
  while (shield_gate_serve(seat.result, seat.error, (void *)seat.place[0], (void *)seat.place[1], seat.place[2],
                           &seat.request) == 0) {
    seat.error = 0;
    memcpy(seat.place, usual, sizeof usual);
    if (wildness && seat.request.function != SHIELD_ADD_SEAT)
      answer_wildly(&seat);
    else
      seat.result = obey(&seat);
  }
  return NULL;
}

int main(int count, char **arguments, char **variables) {
  if (strcmp(arguments[0], "stillborn") == 0)
    return 3;
  inheritance = count - 1;
  while (*variables++)
    inheritance++;
  for (int fd = 3; fd < 64; fd++)
    inheritance += fcntl(fd, F_GETFD) >= 0;
  sigset_t blocked;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &blocked) == 0);
  inheritance += !sigisemptyset(&blocked);
  fill_treasure(DECOY);
  serve(NULL);
  return 4;
}

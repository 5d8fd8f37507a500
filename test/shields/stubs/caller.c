// What a caller's stubs do beyond what a plain library would.
#include "cases.h"

#include "kinds.h"

#include <pthread.h>

enum { THREADS = 6, STEPS = 200 };

static void in_threads(void *(*run)(void *), void *argument) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_create(&threads[i], NULL, run, argument) == 0);
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_join(threads[i], NULL) == 0);
}

static int lowest_free_descriptor(void) {
  int descriptor = dup(2);
  close(descriptor);
  return descriptor;
}

static void bad_arguments(void) {
  uint32_t value = 1;
  size_t result = 7;
  CHECK(sum_try(&result, NULL, 1) == EINVAL);
  CHECK(sum_try(&result, &value, -1) == E2BIG);
  CHECK(sum_try(&result, (uint32_t *)8, 1) == EFAULT);
  CHECK(reverse_try(calloc(5, 1 << 20), (4 << 20) + 1) == E2BIG);
  CHECK(repeat_try(NULL, NULL, 0, &result) == EINVAL);
  CHECK(digest_try(0, NULL) == EINVAL);
  struct pair pair = {0};
  int number;
  // In 64 bits, this many pairs come to the size of one.
  CHECK(total_try(&number, &pair, (1ul << 61) + 1) == E2BIG && negate_try(&pair, (1ul << 61) + 1) == E2BIG);
  CHECK(total_try(&number, NULL, 1) == EINVAL && negate_try(NULL, 1) == EINVAL);
  CHECK(result == 7);
  CHECK(sum_try(&result, &value, 1) == 0 && result == 1);
}

static void only_reported_output_comes_back(void) {
  char bytes[] = "......";
  int8_t written = 9;
  CHECK(fill_try(bytes, 4, &written, 5) == EOVERFLOW && fill_try(bytes, 4, &written, -1) == EOVERFLOW);
  CHECK(written == 9 && strcmp(bytes, "......") == 0);
  fill(bytes, 4, &written, 2);
  CHECK(written == 2 && strcmp(bytes, "xx....") == 0);
  int count;
  CHECK(count_up_try(&count, (uint16_t[2]){0}, 2, 3) == EOVERFLOW);

  char all[sizeof(record)];
  join("a long text that the inbox keeps", "!", "", all);
  join("", "", "", all);
  CHECK(memcmp(all, (char[sizeof all]){0}, sizeof all) == 0);
}

static void bad_handles(void) {
  int result;
  CHECK(counter_step_try(&result, (counter *)1) == ESTALE);
  counter *freed = counter_new(1);
  counter_free(freed);
  counter *alive = counter_new(2);
  struct box *box = box_new();
  counter *bad[] = {NULL, freed, (counter *)box, (counter *)((uintptr_t)alive + 2), (counter *)UINTPTR_MAX};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
    CHECK(counter_step_try(&result, bad[i]) == ESTALE);
    CHECK(counter_finish_try(&result, alive, bad[i]) == ESTALE);
    CHECK(counter_free_try(bad[i]) == (bad[i] ? ESTALE : 0));
  }
  CHECK(box_free_try(&result, NULL) == ESTALE);
  CHECK(counter_finish_try(&result, alive, alive) == EINVAL);
  CHECK(counter_step(alive) == 3 && live_objects() == 2);
}

static void too_many_handles(void) {
  counter *last = NULL, *extra;
  for (int i = 0; i < 65536; i++)
    last = counter_new(i);
  int result;
  CHECK(counter_new_try(&extra, 0) == EMFILE && counter_copy_try(&result, last, &extra) == EMFILE);
  CHECK(live_objects() == 65536 && counter_step(last) == 65536);
  counter_free(last);
  CHECK(counter_step(counter_new(7)) == 8);
}

static void *step(void *shared) {
  for (int i = 0; i < STEPS; i++)
    counter_step(shared);
  return NULL;
}

static void calls_take_turns_on_an_object(void) {
  counter *shared = counter_new(0);
  in_threads(step, shared);
  CHECK(counter_step(shared) == THREADS * STEPS + 1);
}

static counter *_Atomic contested;

// A freed counter holds a negative number.
static void *use_and_free(void *unused) {
  for (int i = 0, result; i < STEPS; i++) {
    int error = counter_step_try(&result, contested);
    CHECK(error == ESTALE || (error == 0 && result > 0));
    counter *old = contested;
    error = counter_free_try(old);
    CHECK(error == 0 || error == ESTALE);
    if (error == 0)
      contested = counter_new(0);
  }
  return unused;
}

static void freeing_races_with_use(void) {
  contested = counter_new(0);
  in_threads(use_and_free, NULL);
  CHECK(live_objects() == 1);
}

static void *note_connection(void *first) {
  uint64_t seen = 0, own = who_calls().connection;
  CHECK(__atomic_compare_exchange_n((uint64_t *)first, &seen, own, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) ||
        seen == own);
  return NULL;
}

static void threads_share_one_connection(void) {
  int before = lowest_free_descriptor();
  in_threads(note_connection, &(uint64_t){0});
  CHECK(lowest_free_descriptor() == before + 1);
}

static void a_child_shares_the_connection(void) {
  counter *shared = counter_new(0);
  uint64_t connection = who_calls().connection;
  CHECK(IN_CHILD({
          CHECK(setuid(33) == 0);
          struct shield_caller caller = who_calls();
          CHECK(caller.connection == connection && caller.process == getpid() && caller.user == 33);
          counter_step(shared);
        }) == 0);
  CHECK(counter_step(shared) == 2);
  struct shield_caller nobody = who_started();
  CHECK(nobody.connection == 0 && nobody.process == -1 && nobody.user == (uint32_t)-1);
}

static void handles_belong_to_their_connection(void) {
  int up[2], down[2], result;
  counter *foreign;
  CHECK(pipe(up) == 0 && pipe(down) == 0);
  pid_t child = CHILD({
    box_new();
    counter_free(counter_new(0));
    foreign = counter_new(0);
    CHECK(write(up[1], &foreign, sizeof foreign) == sizeof foreign && read(down[0], &result, 1) == 1);
  });
  CHECK(read(up[0], &foreign, sizeof foreign) == sizeof foreign);
  box_new();
  counter *own = counter_new(10);
  CHECK(counter_step_try(&result, foreign) == ESTALE && live_objects() == 4);
  CHECK(write(down[1], "", 1) == 1 && end_of(child) == 0);
  while (live_objects() > 2)
    sched_yield();
  CHECK(counter_step(own) == 11 && live_objects() == 2);
}

static void the_call_after_a_crash_connects_again(void) {
  counter *old = counter_new(1);
  int free_descriptor = lowest_free_descriptor(), result;
  for (int i = 0; i < 3; i++) {
    CHECK(crash_try() == EOWNERDEAD);
    CHECK(live_objects() == 0 && counter_step(counter_new(5)) == 6);
    CHECK(counter_step_try(&result, old) == ESTALE);
  }
  CHECK(lowest_free_descriptor() == free_descriptor);
}

static void *call_and_crash(void *unused) {
  for (int i = 0; i < 40; i++) {
    int error = i % 20 == 10 ? crash_try() : nothing_try();
    CHECK(error == 0 || error == EOWNERDEAD);
  }
  return unused;
}

static void threads_outlive_crashes(void) {
  in_threads(call_and_crash, NULL);
  CHECK(sum((uint32_t[]){4}, 1) == 4);
}

static void a_closed_descriptor_is_left_alone(void) {
  int descriptor = lowest_free_descriptor(), ends[2];
  nothing();
  CHECK(close(descriptor) == 0 && pipe(ends) == 0 && ends[0] == descriptor);
  CHECK(nothing_try() == EBADF && nothing_try() == 0);
  char byte;
  CHECK(write(ends[1], "p", 1) == 1 && read(descriptor, &byte, 1) == 1 && byte == 'p');
}

static void standard_descriptors_are_not_taken(void) {
  close(0);
  nothing();
  CHECK(lowest_free_descriptor() == 0);
}

static void fails_loudly(void) { crash(); }

static void is_refused(void) {
  CHECK(setuid(33) == 0);
  nothing();
}

RUN_ONE_OF(CASE(bad_arguments), CASE(only_reported_output_comes_back), CASE(bad_handles), CASE(too_many_handles),
           CASE(calls_take_turns_on_an_object), CASE(freeing_races_with_use), CASE(threads_share_one_connection),
           CASE(a_child_shares_the_connection), CASE(handles_belong_to_their_connection),
           CASE(the_call_after_a_crash_connects_again), CASE(threads_outlive_crashes),
           CASE(a_closed_descriptor_is_left_alone), CASE(standard_descriptors_are_not_taken), CASE(fails_loudly),
           CASE(is_refused))

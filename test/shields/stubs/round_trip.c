// What is the same whether kinds.c is a shield or a plain library.
#include "check.h"

#include "kinds.h"

#include <pthread.h>

static void numbers(void) {
  nothing();
  CHECK(invert(false) == true && invert(true) == false);
  CHECK(scale(0.5f, -3e300) == -1.5e300 && halve(-5) == -2.5f);
  uint64_t expected = 0, all[] = {-128, 65535, -3, UINT64_MAX - 4, 1, -5, INT64_MIN, 'h', -9, UINT32_MAX, 1ul << 63};
  for (int i = 0; i < 11; i++)
    expected = expected * 31 + all[i];
  CHECK((uint64_t)mix(-128, 65535, -3, UINT64_MAX - 4, true, GREEN, INT64_MIN, 'h', -9, UINT32_MAX, 1ul << 63) ==
        expected);
  CHECK(twice(4) == 8);
}

static void buffers(void) {
  CHECK(sum((uint32_t[]){1, UINT32_MAX, 3, 100}, 3) == UINT32_MAX + 4ul);
  CHECK(sum(NULL, 0) == 0);

  char text[sizeof(record)] = "..........";
  size_t written = 99;
  repeat("abc", text, 8, &written);
  CHECK(written == 6 && strcmp(text, "abcabc....") == 0);
  repeat("", NULL, 0, &written);
  CHECK(written == 0);
  join("left", "+", "right", text);
  CHECK(strcmp(text, "left+right") == 0);

  uint16_t values[] = {9, 9, 9, 9};
  CHECK(count_up(values, 4, -1) == -1 && values[0] == 9);
  CHECK(count_up(values, 4, 3) == 3 && memcmp(values, (uint16_t[]){1, 2, 3, 9}, sizeof values) == 0);

  uint8_t bytes[DIGEST_SIZE + 1] = {0};
  digest(200, bytes);
  CHECK(bytes[0] == 200 && bytes[DIGEST_SIZE - 1] == 215 && bytes[DIGEST_SIZE] == 0);

  size_t size = 4 << 20;
  uint8_t *large = malloc(size);
  for (size_t i = 0; i < size; i++)
    large[i] = i % 251;
  reverse(large, size);
  for (size_t i = 0; i < size; i++)
    CHECK(large[size - 1 - i] == i % 251);
}

static void structs(void) {
  record got = mirror((record){false, {{'a', 1}, {'b', -2}}, 1.5, GREEN, {{7, 8, 9}}});
  CHECK(got.flag == true && got.weight == -1.5 && got.colour == GREEN && got.grid[0][2] == 9);
  CHECK(got.pairs[0].tag == 'b' && got.pairs[0].value == -2 && got.pairs[1].tag == 'a' && got.pairs[1].value == 1);
  static const struct pair constant[] = {{2, 10}, {3, 100}};
  CHECK(total(constant, 2) == 320 && total(NULL, 0) == 0);
  struct pair pairs[] = {{'a', 1}, {'b', -2}, {'c', 3}};
  negate(pairs, 2);
  CHECK(pairs[0].value == -1 && pairs[1].value == 2 && pairs[1].tag == 'b' && pairs[2].value == 3);
}

static void handles(void) {
  counter *first = counter_new(5), *second = NULL;
  CHECK(first && counter_new(-1) == NULL);
  CHECK(counter_copy(first, &second) == 5 && second && second != first && live_objects() == 2);
  CHECK(counter_step(second) == 6 && counter_add(first, second) == 11 && counter_add(first, first) == 22);
  CHECK(counter_finish(first, second) == 28);
  counter_free(second);
  CHECK(box_free(box_new()) == 0);
}

static void *join_meeting(void *shared) {
  meet(shared, 2);
  return NULL;
}

static void calls_overlap(void) {
  counter *shared = counter_new(0);
  pthread_t thread;
  // In a plain library, `meet` runs on this thread's stack.
  pthread_attr_t attributes;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 3 << 20) == 0);
  CHECK(pthread_create(&thread, &attributes, join_meeting, shared) == 0);
  join_meeting(shared);
  CHECK(pthread_join(thread, NULL) == 0);
  counter_free(shared);
}

int main(void) {
  errno = EDOM;
  numbers();
  CHECK(errno == EDOM);
  buffers();
  structs();
  handles();
  calls_overlap();
  struct shield_caller caller = who_calls();
  CHECK(caller.connection != 0 && caller.process == getpid() && caller.user == geteuid());
}

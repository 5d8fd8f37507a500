// cflags: -lfirst -rdynamic
/* Every thread gets fresh variables of a library that is loaded later: those that ran before, and those after. */
#include "../../../support/check.h"

#include <dlfcn.h>
#include <pthread.h>

__thread int in_program = 1;
extern __thread int in_first;
int *first_sees_program(void), *first_sees_own(void);

static void *late;
static pthread_barrier_t barrier;

static void *check_thread(void *unused) {
  CHECK(in_program == 1 && in_first == 2 && first_sees_program() == &in_program && first_sees_own() == &in_first);
  int *(*late_check)(int *, int *) = dlsym(late, "late_check");
  int *in_late = late_check(&in_program, &in_first);
  CHECK(in_late && in_late == dlsym(late, "in_late"));
  in_program = in_first = -1;
  return NULL;
}

static void *early_thread(void *unused) {
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return check_thread(NULL);
}

static void load(void) {
  /* A load that fails gives its room back, and leaves it clean. */
  CHECK(!dlopen("libbroken.so", RTLD_NOW));
  CHECK((late = dlopen("liblate.so", RTLD_NOW)));
}

static void check_new_thread(const pthread_attr_t *attributes) {
  pthread_t thread;
  CHECK(pthread_create(&thread, attributes, check_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

int main(void) {
  pthread_t early[3];
  CHECK(pthread_barrier_init(&barrier, NULL, 4) == 0);
  for (int i = 0; i < 3; i++)
    CHECK(pthread_create(&early[i], NULL, early_thread, NULL) == 0);
  pthread_barrier_wait(&barrier);

  CHECK(IN_CHILD(load(), check_thread(NULL), check_new_thread(NULL)) == 0);
  load();
  CHECK(IN_CHILD(check_thread(NULL), check_new_thread(NULL)) == 0);
  pthread_barrier_wait(&barrier);
  for (int i = 0; i < 3; i++)
    CHECK(pthread_join(early[i], NULL) == 0);

  /* The second may get the memory of the first. */
  check_new_thread(NULL);
  check_new_thread(NULL);
  static char stack[1 << 16];
  pthread_attr_t own_stack;
  CHECK(pthread_attr_init(&own_stack) == 0 && pthread_attr_setstack(&own_stack, stack, sizeof stack) == 0);
  check_new_thread(&own_stack);
  check_thread(NULL);

#ifdef __occlum__
  CHECK(!dlopen("libhuge.so", RTLD_NOW) && strstr(dlerror(), "thread-local variables do not fit"));
#endif
}

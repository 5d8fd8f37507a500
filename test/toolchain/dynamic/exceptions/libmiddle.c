// cflags: -fexceptions
static void count(int **cleanups) { ++**cleanups; }

int through_c(int (*function)(int), int argument, int *cleanups) {
  __attribute__((cleanup(count))) int *counted = cleanups;
  return function(argument);
}

extern __thread int in_program, in_first;
static const char text[] = "text";

__thread int in_late = 3;
static __thread const char *volatile relocated = text;
static __thread _Alignas(4096) char aligned = 4;
static __thread volatile char zeroed[200 * 1024];

/* Checks this thread's first values, and then spoils them. */
int *late_check(int *program, int *first) {
  char *volatile address = &aligned;
  int fresh = in_late == 3 && relocated == text && *address == 4 && (unsigned long)address % 4096 == 0;
  for (unsigned long i = 0; i < sizeof zeroed; i += 1021)
    fresh &= zeroed[i]++ == 0;
  in_late = *address = -1;
  relocated = 0;
  return fresh && program == &in_program && first == &in_first ? &in_late : 0;
}

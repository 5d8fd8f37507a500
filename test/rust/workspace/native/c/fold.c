#include <stddef.h>

_Thread_local long folds;

long fold(const long *values, size_t count, long (*step)(long, long)) {
  long result = 0;
  for (size_t i = 0; i < count; i++)
    result = step(result, values[i]);
  folds++;
  return result;
}

long count_folds(void) { return folds; }

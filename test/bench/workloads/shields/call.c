/* call COUNT   calls a function that only returns its argument */
#include "../timing.h"
#include "nothing.h"

enum { WARM_UP = 20 };

static void call(long index) { CHECK(echo(index) == index); }

int main(int argc, char **argv) {
  CHECK(argc == 2);
  repeat(call, WARM_UP);
  printf("%ld\n", repeat(call, atol(argv[1])));
}

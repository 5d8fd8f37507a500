/* open COUNT WARM_UP   starts a shield of process scope, has it answer one call, and ends it
 *
 * Stubs keep their connection, so this makes the gate call itself. Function 0 gives the hash of the shield's header. */
#include "../timing.h"
#include <fcntl.h>
#include <occlum/shield_gate.h>

static void open_and_close(long) {
  uint64_t hash;
  int connection = open("/dev/shields/nothing", O_RDWR);
  CHECK(connection >= 0 && shield_gate_call(connection, 0, 0, 0, 0, NULL, &hash) == 0);
  CHECK(close(connection) == 0);
}

int main(int argc, char **argv) {
  CHECK(argc == 3);
  repeat(open_and_close, atol(argv[2]));
  printf("%ld\n", repeat(open_and_close, atol(argv[1])));
}

// Runs through 2 MiB of code, in as many children as its argument says, which are all alive at once.
#include "../support/check.h"

static void run_through(void) { __asm__ volatile(".rept 512\n jmp 1f\n .balign 4096\n 1:\n .endr"); }

int main(int count, char **arguments) {
  int ends[2], children = atoi(arguments[1]);
  char byte;
  CHECK(pipe(ends) == 0);
  if (count > 2)
    return run_through(), 0;
  for (int child = 0; child < children; child++)
    CHILD(close(ends[1]); run_through(); CHECK(read(ends[0], &byte, 1) == 0);
          CHECK(execl(arguments[0], arguments[0], "0", "again", NULL) == 0));
  close(ends[1]);
  for (int status; children-- > 0;)
    CHECK(wait(&status) > 0 && status == 0);
}

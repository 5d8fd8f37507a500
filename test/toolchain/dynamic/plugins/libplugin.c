// cflags: -la
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>

void record(char event);
int exported_by_program(void);

static int count = 10;
int plugin_count(void) { return ++count; }
int plugin_call_program(void) { return exported_by_program(); }
void plugin_jump(jmp_buf where) { longjmp(where, 4); }
void plugin_handler(int signal) { count = signal; }

static void at_exit(void) { record('x'); }
__attribute__((constructor)) static void start(void) {
  record('p');
  atexit(at_exit);
}
__attribute__((destructor)) static void stop(void) { record('P'); }

/* The program is linked with this one. It keeps the order of constructors and destructors. */
#include <string.h>
#include <unistd.h>

static char events[16];
void record(char event) { events[strlen(events)] = event; }
const char *recorded(void) { return events; }

__attribute__((constructor)) static void start(void) { record('a'); }
__attribute__((destructor)) static void stop(void) { _exit(strcmp(events, "ampxPM") == 0 ? 0 : 2); }

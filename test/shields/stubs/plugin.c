// A shared object that calls a shield.
#include "kinds.h"

uint64_t plugin_connection(void) { return who_calls().connection; }

void plugin_crash(void) { crash(); }

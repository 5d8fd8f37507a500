// A second shield, of which each process has its own.
#pragma once
#include <occlum/shield.h>

#ifdef __cplusplus
extern "C" {
#endif

SHIELD(tally);

struct tally;
HANDLE(struct tally) tally_new(void);
size_t tally_add(HANDLE(struct tally) self, STRING const char *word);
void tally_free(FREES(struct tally) self);

#ifdef __cplusplus
}
#endif

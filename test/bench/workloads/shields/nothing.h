/* The smallest interface that a shield can have. */
#include <occlum/shield.h>

SHIELD(nothing);

long echo(long word);

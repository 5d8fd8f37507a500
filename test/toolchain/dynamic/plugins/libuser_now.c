// cflags: -Wl,-z,now
#include "libuser.c"

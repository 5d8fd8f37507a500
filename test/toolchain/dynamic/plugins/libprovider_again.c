#include "libprovider.c"

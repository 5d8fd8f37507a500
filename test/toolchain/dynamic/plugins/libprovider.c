static int calls;
int provided(void) { return ++calls; }

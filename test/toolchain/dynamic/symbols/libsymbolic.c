// cflags: -Wl,-Bsymbolic
int replaced(void) { return 3; }
int symbolic_call_replaced(void) { return replaced(); }

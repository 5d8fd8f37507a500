__thread char filler[200 * 1024] = {1};
int missing(void);
int broken(void) { return filler[0] + missing(); }

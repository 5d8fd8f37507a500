/* It is not linked with the library that has this function. */
int provided(void);
int use(void) { return provided(); }

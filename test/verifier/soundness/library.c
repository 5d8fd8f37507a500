// Links in varied code from the C library, for the soundness fuzzer to cut up. It is never run.

#include <math.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void *const functions[] = {printf, sscanf, qsort, strtod, realloc, regcomp, regexec, strftime, pow, fmal};

int main(int argc, char **argv) { return printf("%p %s\n", functions[argc], argv[0]); }

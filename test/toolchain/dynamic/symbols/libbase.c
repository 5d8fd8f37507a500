// cflags: -Wl,-soname,libbase.so,-z,defs,--version-script=SOURCES/base.map
#include <stdio.h>
#include <stdlib.h>

int base_counter = 7;
const char base_table[] = "table";
int unlisted(void) { return 1; }

/* The program has its own, which wins, even for calls from this file. */
int replaced(void) { return 1; }
int base_call_replaced(void) { return replaced(); }

int base_bump(void) { return ++base_counter; }
void *base_address_of_bump(void) { return base_bump; }
void *base_address_of_puts(void) { return puts; }
FILE *base_stdout(void) { return stdout; }
const char *base_getenv(const char *name) { return getenv(name); }

__attribute__((visibility("protected"))) int base_protected(void) { return 5; }
void *base_address_of_protected(void) { return base_protected; }

int base_weakly_used(void) { return 9; }
int base_named_in_assembly(void) { return 11; }

/* Every argument register, the stack, and the count of vector registers in %al cross the PLT. */
int base_format(char *text, double number) { return sprintf(text, "%d %d %d %d %d %.1f", 1, 2, 3, 4, 5, number); }

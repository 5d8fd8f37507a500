// cflags: -lbase -lsymbolic -lwrap -fno-builtin -fstack-protector-all
/* A program that is compiled without -fPIC agrees with its libraries on every function and variable. */
#include "../../../support/check.h"

#include <dlfcn.h>
#include <link.h>

extern int base_counter;
extern const char base_table[];
int base_bump(void), base_call_replaced(void), base_protected(void), symbolic_call_replaced(void);
void *base_address_of_bump(void), *base_address_of_puts(void), *base_address_of_protected(void);
FILE *base_stdout(void);
const char *base_getenv(const char *name);
int base_format(char *text, double number);
__attribute__((weak)) int base_weakly_used(void), nowhere(void), unlisted(void);
extern __attribute__((weak)) int no_variable;

int replaced(void) { return 2; }
int (*volatile in_data)(void) = base_bump;

static void variables(void) {
  CHECK(base_counter == 7 && base_bump() == 8 && base_counter == 8 && strcmp(base_table, "table") == 0);
  CHECK(dlsym(RTLD_DEFAULT, "base_counter") == &base_counter && base_stdout() == stdout);

  static char *own[] = {"NAME=value", NULL};
  environ = own;
  CHECK(strcmp(base_getenv("NAME"), "value") == 0);
  CHECK(getopt(3, (char *[]){"program", "-a", "b", NULL}, "a:") == 'a' && optind == 3 && strcmp(optarg, "b") == 0);
}

static void functions(void) {
  CHECK(base_address_of_bump() == base_bump && in_data == base_bump && dlsym(RTLD_DEFAULT, "base_bump") == base_bump);
  CHECK(base_address_of_puts() == puts && base_address_of_protected() == base_protected);
  CHECK(base_call_replaced() == 2 && symbolic_call_replaced() == 3 && labs(-5) == 1005);
  CHECK(base_weakly_used && base_weakly_used() == 9 && !nowhere && !&no_variable && !unlisted);

  int (*through_plt)(void);
  __asm__("leaq base_named_in_assembly(%%rip), %0" : "=r"(through_plt));
  CHECK(through_plt() == 11 && dlsym(RTLD_DEFAULT, "base_named_in_assembly") == through_plt);

  char text[32];
  CHECK(base_format(text, 6.5) == 13 && strcmp(text, "1 2 3 4 5 6.5") == 0);
}

static int holds_bump(struct dl_phdr_info *object, size_t size, void *unused) {
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
    if (segment->p_type == PT_LOAD && (uintptr_t)base_bump - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
      return strstr(object->dlpi_name, "libbase.so") ? 1 : -1;
  return 0;
}

static __attribute__((noinline)) void addresses(void) {
  Dl_info info;
  CHECK(dladdr((char *)base_bump + 1, &info) && strstr(info.dli_fname, "/libbase.so"));
  CHECK(info.dli_saddr == base_bump && strcmp(info.dli_sname, "base_bump") == 0);
  CHECK(memcmp(info.dli_fbase, ELFMAG, SELFMAG) == 0);
  CHECK(dladdr(__builtin_return_address(0), &info) && strstr(info.dli_fname, "main"));
  CHECK(dladdr(puts, &info) && access(info.dli_fname, R_OK) == 0);
  CHECK(dl_iterate_phdr(holds_bump, NULL) == 1);
}

int main(void) {
  variables();
  functions();
  addresses();
}

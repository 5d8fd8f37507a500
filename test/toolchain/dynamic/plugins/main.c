// cflags: -la -rdynamic
/* dlopen's scopes and modes, and the order of constructors and destructors. liba.so gives the exit status. */
#include "../../../support/check.h"

#include <dlfcn.h>
#include <setjmp.h>

void record(char event);
const char *recorded(void);

int exported_by_program(void) { return 42; }
__attribute__((constructor)) static void start(void) { record('m'); }
__attribute__((destructor)) static void stop(void) { record('M'); }

static int call(void *library, const char *name) {
  int (*function)(void) = dlsym(library, name);
  CHECK(function);
  return function();
}

static void plugin(void) {
  CHECK(strcmp(recorded(), "am") == 0 && !dlopen("libplugin.so", RTLD_NOW | RTLD_NOLOAD));
  void *library = dlopen("libplugin.so", RTLD_NOW);
  CHECK(library && strcmp(recorded(), "amp") == 0 && call(library, "plugin_call_program") == 42);
  CHECK(call(library, "plugin_count") == 11 && dlopen("libplugin.so", RTLD_NOW) == library);
  CHECK(IN_CHILD(CHECK(call(library, "plugin_count") == 12)) == 0 && call(library, "plugin_count") == 12);

  jmp_buf back;
  if (setjmp(back) == 0) {
    ((void (*)(jmp_buf))dlsym(library, "plugin_jump"))(back);
    CHECK(0);
  }
  signal(SIGUSR1, dlsym(library, "plugin_handler"));
  CHECK(raise(SIGUSR1) == 0 && call(library, "plugin_count") == SIGUSR1 + 1);
}

static void scopes(void) {
  void *provider = dlopen("libprovider.so", RTLD_NOW | RTLD_LOCAL);
  CHECK(provider && !dlsym(RTLD_DEFAULT, "provided"));
  CHECK(!dlopen("libuser.so", RTLD_NOW) && strstr(dlerror(), "provided: symbol not found"));
  CHECK(!dlopen("libuser_now.so", RTLD_LAZY) && strstr(dlerror(), "provided: symbol not found"));
  void *user = dlopen("libuser.so", RTLD_LAZY);
  CHECK(user && IN_CHILD(call(user, "use")) == -SIGSEGV);
  CHECK(dlopen("libprovider.so", RTLD_NOW | RTLD_GLOBAL) == provider && call(user, "use") == 1);

  /* A second file with the same bytes is a second library. */
  void *again = dlopen("libprovider_again.so", RTLD_NOW);
  CHECK(again && call(again, "provided") == 1 && call(provider, "provided") == 2);
}

/* By any of its names, the C library is the one that is running, and keeps its state. */
static void c_library(void) {
  Dl_info info;
  char path[4096];
  CHECK(setenv("KEPT", "yes", 1) == 0 && dladdr(puts, &info));
  snprintf(path, sizeof path, "/.%s", info.dli_fname);
  void *library = dlopen("libc.so", RTLD_NOW);
  CHECK(library && dlsym(library, "puts") == puts && dlopen("libm.so.6", RTLD_NOW) == library);
  CHECK(dlopen(path, RTLD_NOW) == library && strcmp(getenv("KEPT"), "yes") == 0);
}

int main(void) {
  plugin();
  scopes();
  c_library();
  return 3;
}

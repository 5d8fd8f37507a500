// Marks up the header of a library that is to run as a shield. docs/guide/shields.md explains how.
//
//   SHIELD(signer);
//   int sign(int key, IN(length) const void *message, size_t length,
//            OUT(room, written) void *signature, size_t room, size_t *written);
//
// Only the generator of stubs sees the marks. To every compiler the header is that of a plain library.
#ifndef OCCLUM_SHIELD_H
#define OCCLUM_SHIELD_H

#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#ifdef __occlum_shield_generator__
// Clang's JSON has an annotation's arguments, but not its name.
#define SHIELD_MARK(kind, ...) __attribute__((annotate("shield", "shield " kind, #__VA_ARGS__)))
#else
#define SHIELD_MARK(kind, ...)
#endif

// Names the shield. Every function that the same file declares becomes one of the shield's.
#define SHIELD(name) extern SHIELD_MARK("name", name) const char shield_declaration
// Lowers the room for the buffers of one call from 16 MiB. Each of the shield's threads holds that much.
#define SHIELD_INBOX(bytes) extern SHIELD_MARK("inbox", bytes) const char shield_declaration

// A count is of elements, or of bytes for void. It is a constant, or the name of an integer parameter. A pointer may
// be null only if its count is zero.

// The elements go to the shield.
#define IN(count) SHIELD_MARK("in", count)
// OUT(count): the shield finds zeros, and all the elements come back.
// OUT(room, written): only the first *written come back, where `written` is a parameter that points to an integer.
// OUT(room, return): the function's result says how many come back, and none do if it is negative.
#define OUT(...) SHIELD_MARK("out", __VA_ARGS__)
// The elements go to the shield, and come back.
#define INOUT(count) SHIELD_MARK("inout", count)
// A `const char *` that is not null goes to the shield, up to its NUL.
#define STRING SHIELD_MARK("string", )

// A pointer to an object that stays in the shield, and whose struct the header does not define. The caller gets a
// number in its place. A result, or a parameter `HANDLE(type) *`, makes a handle. Calls take turns on an object,
// unless all of them take it as `HANDLE(const type)`.
#define HANDLE(type) SHIELD_MARK("handle", ) type *
// A handle that ends with the call. Each type needs a function with this as its only parameter, which the shield also
// calls for every handle that is left when a connection closes. If that function returns void, a null handle does
// nothing. Any other null handle fails the call.
#define FREES(type) SHIELD_MARK("frees", ) type *

#ifdef __cplusplus
extern "C" {
#endif

// In the caller: a function that cannot reach its shield calls this, with an error number. Define it to exit, jump or
// throw. If it is not defined, or returns, the program prints the reason and aborts. To go on instead, call the
// function's twin, `int NAME_try(RESULT *result, PARAMETERS)`, which returns 0 or the error number.
void shield_on_error(const char *shield, const char *function, int error);

struct shield_caller {
  // Never used again by this shield. It is zero outside a call, where the process and the user are -1.
  uint64_t connection;
  int32_t process;
  uint32_t user;
};

// Only a shield's runtime defines this.
__attribute__((weak)) void shield_find_caller(struct shield_caller *caller);

// In the shield: who makes the call that this thread is serving, as the LibOS knows them. In a plain library, that is
// the process itself.
static inline struct shield_caller shield_caller(void) {
  struct shield_caller caller = {1, 0, 0};
  if (shield_find_caller) {
    shield_find_caller(&caller);
  } else {
    caller.process = getpid();
    caller.user = geteuid();
  }
  return caller;
}

#ifdef __cplusplus
}
#endif

#endif

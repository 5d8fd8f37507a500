/* Calls through libffi, with each kind of result. Its assembly picks the code for a result by a computed jump. */
#include "../support/check.h"

#include <complex.h>
#include <ffi.h>

/* Defines a function that returns its argument, and a check that calls it before main. */
#define ECHO(abi, attribute, name, type, description, ...)                                                             \
  static attribute type name(int skip, type value) { return skip ? (type){0} : value; }                                \
  [[gnu::constructor]] static void check_##name(void) {                                                                \
    int skip = 0;                                                                                                      \
    type value = __VA_ARGS__;                                                                                          \
    union {                                                                                                            \
      type value;                                                                                                      \
      ffi_arg widened;                                                                                                 \
    } result = {};                                                                                                     \
    ffi_cif cif;                                                                                                       \
    ffi_type *types[] = {&ffi_type_sint, description};                                                                 \
    CHECK(ffi_prep_cif(&cif, abi, 2, types[1], types) == FFI_OK);                                                      \
    ffi_call(&cif, FFI_FN(name), &result, (void *[]){&skip, &value});                                                  \
    CHECK(SAME(result.value, value));                                                                                  \
    checked++;                                                                                                         \
  }
#define SYSV(...) ECHO(FFI_UNIX64, , __VA_ARGS__)
#define WINDOWS(...) ECHO(FFI_GNUW64, __attribute__((ms_abi)), __VA_ARGS__)

static int checked;

#define SAME(a, b) ((a) == (b))
SYSV(u8, uint8_t, &ffi_type_uint8, 0xF1)
SYSV(u16, uint16_t, &ffi_type_uint16, 0xF102)
SYSV(u32, uint32_t, &ffi_type_uint32, 0xF1020304)
SYSV(s8, int8_t, &ffi_type_sint8, -3)
SYSV(s16, int16_t, &ffi_type_sint16, -300)
SYSV(s32, int32_t, &ffi_type_sint32, -70000)
SYSV(s64, int64_t, &ffi_type_sint64, -(1L << 50))
SYSV(single, float, &ffi_type_float, 1.5F)
SYSV(twice, double, &ffi_type_double, 1e300)
SYSV(x87, long double, &ffi_type_longdouble, 1e1000L)
SYSV(two_x87, long double complex, &ffi_type_complex_longdouble, 1e1000L + 2 * I)
WINDOWS(windows_s8, int8_t, &ffi_type_sint8, -3)
WINDOWS(windows_u32, uint32_t, &ffi_type_uint32, 0xF1020304)
WINDOWS(windows_s64, int64_t, &ffi_type_sint64, -(1L << 50))
WINDOWS(windows_double, double, &ffi_type_double, 1e300)
#undef SAME

#define SAME(a, b) ((a).first == (b).first && (a).second == (b).second)
#define PAIR(name, first_type, first_description, second_type, second_description)                                     \
  typedef struct {                                                                                                     \
    first_type first;                                                                                                  \
    second_type second;                                                                                                \
  } name##_pair;                                                                                                       \
  static ffi_type name##_type = {.type = FFI_TYPE_STRUCT,                                                              \
                                 .elements = (ffi_type *[]){&first_description, &second_description, NULL}};           \
  SYSV(name, name##_pair, &name##_type, {3, 4})
PAIR(integers, long, ffi_type_slong, long, ffi_type_slong)
PAIR(reals, double, ffi_type_double, double, ffi_type_double)
PAIR(integer_first, long, ffi_type_slong, double, ffi_type_double)
PAIR(real_first, double, ffi_type_double, long, ffi_type_slong)
PAIR(in_memory, long double, ffi_type_longdouble, long, ffi_type_slong)

int main(void) {
  CHECK(checked == 20);

  /* A variadic call, with arguments on the stack. */
  char text[64], *buffer = text;
  const char *format = "%d %d %d %d %d %.1f";
  int numbers[] = {1, 2, 3, 4, 5};
  double real = 6.5;
  ffi_type *types[] = {&ffi_type_pointer, &ffi_type_pointer, [2 ... 6] = &ffi_type_sint, &ffi_type_double};
  void *values[] = {&buffer, &format, numbers, numbers + 1, numbers + 2, numbers + 3, numbers + 4, &real};
  ffi_cif cif;
  ffi_arg length;
  CHECK(ffi_prep_cif_var(&cif, FFI_DEFAULT_ABI, 2, 8, &ffi_type_sint, types) == FFI_OK);
  ffi_call(&cif, FFI_FN(sprintf), &length, values);
  CHECK(length == 13 && strcmp(text, "1 2 3 4 5 6.5") == 0);

  /* A closure needs new code. */
  void *code;
  CHECK(ffi_closure_alloc(sizeof(ffi_closure), &code) == NULL);
}

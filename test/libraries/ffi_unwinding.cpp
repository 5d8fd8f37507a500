// An exception passes through ffi_call, whose unwinding table is written out by hand.
#include <ffi.h>

static int thrower() { throw 42; }

int main() {
  ffi_cif cif;
  ffi_arg result;
  if (ffi_prep_cif(&cif, FFI_DEFAULT_ABI, 0, &ffi_type_sint, nullptr) != FFI_OK)
    return 1;
  try {
    ffi_call(&cif, FFI_FN(thrower), &result, nullptr);
  } catch (int thrown) {
    return thrown != 42;
  }
  return 1;
}

// --shield and --use-shield: runs the generator of stubs, and adds what it writes to clang's command line.
#pragma once

#include "Flags.h"

namespace occlum {

/// Exits with the reason if the flags about shields do not go together.
void checkShieldFlags(const UserFlags &User);

/// For --emit-stubs. `Compiler` is the path of this program, under its name for C.
void emitStubs(const std::string &Compiler, const UserFlags &User);

/// Flags that declare the `_try` functions, and for a link the compiled stubs. They go before the user's inputs, so
/// that any archive can supply a shield's functions.
Arguments shieldArguments(const std::string &Compiler, const UserFlags &User);

} // namespace occlum

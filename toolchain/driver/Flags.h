// What occlum-gcc makes of each gcc-style flag: it passes it to clang, replaces it, drops it or refuses it.
#pragma once

#include "Command.h"

#include <optional>

namespace occlum {

struct UserFlags {
  Arguments ForClang;
  /// Those of `ForClang` that say how to read a shield's header and how to compile its stubs.
  Arguments ForStubs;
  /// The headers of --shield and of --use-shield.
  Arguments Shields, UsedShields;
  std::optional<std::string> StubDirectory;
  std::string Guards = "window";
  /// The code may go into a shared object.
  bool PositionIndependent = false;
  bool Shared = false;
  bool Static = false;
  bool HasInputs = false;
  bool StopsBeforeLink = false;
  bool SelectsCpu = false;
  bool WarningsAreErrors = false;
  bool WantsHelp = false;
};

/// Exits with the reason if a flag cannot be honoured. The native reference compiler follows the same rules, so that
/// both compile a program for the same instruction set.
UserFlags translateFlags(const Arguments &Args);

/// Flags that take from any -march the extensions that the verifier does not accept.
Arguments instructionSetLimits();

} // namespace occlum

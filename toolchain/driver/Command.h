// Command lines, as the compiler driver and the linker wrapper read and pass them on.
#pragma once

#include "llvm/ADT/Twine.h"

#include <string>
#include <vector>

namespace occlum {

using Arguments = std::vector<std::string>;

/// Prints one line in the name of occlum-gcc, and exits with status 1.
[[noreturn]] void fail(const llvm::Twine &Message);

/// The root of the toolchain's tree, in which every program lies one directory down.
std::string toolchainRoot();

/// The arguments after the program's name, with response files expanded.
Arguments readArguments(int Argc, char **Argv);

std::string llvmProgram(llvm::StringRef Name);

/// Returns the path of a file that lives in memory and that children inherit, so that nobody has to delete it.
std::string memoryFile(llvm::StringRef Contents);

/// Replaces this process with a program.
[[noreturn]] void execute(const std::string &Path, const Arguments &Args);

struct Finished {
  int Status;
  std::string Output, Errors;
};

/// Runs a program to its end.
Finished run(const std::string &Path, const Arguments &Args);

} // namespace occlum

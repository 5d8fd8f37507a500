// The parts of libexec/ld: the request and lld's command line, the checks of the inputs, and the output's repairs.
#pragma once

#include "Command.h"

namespace occlum {

/// The numbers that stand for them in the ELF note. The native reference has none.
enum class GuardKind : uint32_t { None = 0, Window = 1, Mpx = 2 };

enum class Product { Relocatable, SharedObject, StaticProgram, DynamicProgram };

/// The command line that the compiler or a build system gave.
struct Request {
  explicit Request(const Arguments &Given);

  /// lld's command line. It makes lld list the inputs that it takes and the sections that it drops.
  Arguments forLld(Product Wanted) const;

  /// The path of a file in the sysroot's usr/lib.
  std::string library(llvm::StringRef Name) const;

  /// In one spelling each: `-lNAME` and `-zKEYWORD` are single arguments.
  Arguments Args;
  GuardKind Guards = GuardKind::Window;
  /// A program counts as static until its inputs say otherwise.
  Product Asked = Product::StaticProgram;
  bool AlwaysStatic = false;
  bool BindsNow = false;
  std::string Output = "a.out";
};

/// The stub for Linux, which is the one input whose code needs no guards.
std::string hostEntry();

struct Input {
  /// As lld names it: `file` or `archive(member)`.
  llvm::StringRef Name;
  llvm::StringRef File, Member;
};

/// Returns nothing if \p Line, of lld's standard output, does not name an input.
std::optional<Input> parseInput(llvm::StringRef Line);

bool isSharedObject(const Input &Candidate);

/// One message for each input that lacks this version's guards of this kind.
std::vector<std::string> findUnfitInputs(llvm::ArrayRef<Input> Inputs, GuardKind Wanted);

/// Whether the linked file names a shared object that it needs.
bool needsSharedObjects(const std::string &Path);

/// Gives guards to the code that lld has written into a file with window guards.
void guardLinkersCode(const Request &Link);

} // namespace occlum

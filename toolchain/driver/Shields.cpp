#include "Shields.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace occlum {
namespace {

std::string outputOf(const std::string &Program, const Arguments &Args) {
  Finished Child = run(Program, Args);
  errs() << Child.Errors;
  if (Child.Status != 0)
    exit(Child.Status);
  return Child.Output;
}

Arguments stubFlags(const UserFlags &User) {
  Arguments Flags = User.ForStubs;
  if (User.Guards != "native")
    Flags.push_back("--guards=" + User.Guards);
  if (User.PositionIndependent)
    Flags.push_back("-fPIC");
  return Flags;
}

std::string generate(Arguments Job, const std::string &Compiler, const UserFlags &User) {
  Job.push_back(Compiler);
  append_range(Job, stubFlags(User));
  return outputOf(toolchainRoot() + "/libexec/shield-generator", Job);
}

/// Returns the path of an object file. The user's language, standard and warnings are not for generated code.
std::string compile(StringRef Source, const std::string &Compiler, const UserFlags &User) {
  Arguments Args = stubFlags(User);
  append_values(Args, "-O2", "-w", "-c", "-o", "-", "-xc", memoryFile(Source));
  return memoryFile(outputOf(Compiler, Args));
}

} // namespace

void checkShieldFlags(const UserFlags &User) {
  if (User.Shields.size() > 1)
    fail("a program can be only one shield; declare all of its functions in one header");
  if (!User.Shields.empty() && !User.UsedShields.empty())
    fail("a shield cannot call a shield; give --shield or --use-shield, but not both");
  if (!User.Shields.empty() && User.Shared)
    fail("a shield is a static program; build it without -shared");
  if (User.StubDirectory && (User.UsedShields.empty() || User.HasInputs))
    fail("--emit-stubs only writes C; use it as in 'occlum-gcc --use-shield=HEADER --emit-stubs=DIRECTORY'");
}

void emitStubs(const std::string &Compiler, const UserFlags &User) {
  for (const std::string &Header : User.UsedShields)
    generate({"emit", *User.StubDirectory, Header}, Compiler, User);
}

Arguments shieldArguments(const std::string &Compiler, const UserFlags &User) {
  Arguments Result;
  bool Links = User.HasInputs && !User.StopsBeforeLink;
  if (!User.Shields.empty() && Links)
    Result.push_back(compile(generate({"shield", User.Shields.front()}, Compiler, User), Compiler, User));
  for (const std::string &Header : User.UsedShields) {
    if (StringRef(Header).contains(';'))
      fail("clang cannot take a shield's header whose path has ';': " + Header);
    std::string Generated = generate({"caller", Header}, Compiler, User);
    auto [HeaderWithTwins, Stubs] = StringRef(Generated).rsplit('\0');
    // Wherever the program includes the header, clang reads this text instead.
    append_values(Result, "--start-no-unused-arguments", "-Xclang", "-remap-file", "-Xclang",
                  Header + ";" + memoryFile(HeaderWithTwins), "--end-no-unused-arguments");
    if (Links)
      Result.push_back(compile(Stubs, Compiler, User));
  }
  return Result;
}

} // namespace occlum

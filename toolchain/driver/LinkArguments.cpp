// Turns the linker's command line into lld's, with the layout of docs/internals/abi.md.

#include "Link.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;

namespace occlum {
namespace {

/// A library of the sysroot that exists in both forms. Which one a link takes depends only on what it produces.
struct Runtime {
  StringRef Option, Archive, SharedObject;
};

const Runtime Runtimes[] = {
    {"-lc", "libc.a", "libc.so"},
    {"-lc++", "libc++.a", "libc++.so.1"},
    {"-lstdc++", "libc++.a", "libc++.so.1"},
    {"-lgcc_s", "libgcc_eh.a", "libgcc_s.so.1"},
    {"-lgcc_eh", "libgcc_eh.a", "libgcc_s.so.1"},
};

bool isOneOf(StringRef Arg, std::initializer_list<StringRef> Options) { return is_contained(Options, Arg); }

void addRuntime(Arguments &Result, const Request &Link, const Runtime &Library, Product Wanted) {
  std::string Shared = Link.library(Library.SharedObject);
  // While the sysroot is being built, the unwinder is only an empty archive.
  if (Wanted == Product::StaticProgram || Wanted == Product::Relocatable || !sys::fs::exists(Shared))
    return Result.push_back(Link.library(Library.Archive));
  append_values(Result, "--push-state", "-Bdynamic", Library.Option == "-lc" ? "--no-as-needed" : "--as-needed", Shared,
                "--pop-state");
}

Arguments usersArguments(const Request &Link, Product Wanted) {
  Arguments Result;
  for (const std::string &Arg : Link.Args) {
    const Runtime *Library = find_if(Runtimes, [&](const Runtime &Candidate) { return Candidate.Option == Arg; });
    // Exported symbols would keep a static program's unused code alive.
    bool IsUseless =
        (Wanted == Product::StaticProgram && isOneOf(Arg, {"-E", "--export-dynamic", "-export-dynamic"})) ||
        (Link.AlwaysStatic && isOneOf(Arg, {"-Bdynamic", "-dy", "-call_shared"}));
    if (Library != std::end(Runtimes))
      addRuntime(Result, Link, *Library, Wanted);
    else if (!IsUseless)
      Result.push_back(Arg);
  }
  return Result;
}

/// Returns the path of an object file.
std::string assemble(const Request &Link, const std::string &Source) {
  Finished Assembler =
      run(toolchainRoot() + "/libexec/as", {Link.Guards == GuardKind::Mpx ? "--guards=mpx" : "--guards=window", "-o",
                                            "-", memoryFile(Source + ".section .note.GNU-stack, \"\", @progbits\n")});
  if (Assembler.Status != 0)
    fail("the toolchain's assembler failed: " + Assembler.Errors);
  return memoryFile(Assembler.Output);
}

/// It stands in for PT_INTERP, with which Linux would not start the program at its stub.
const char InterpreterNote[] = R"(.section .note.occlum.interpreter, "aR", @note
.balign 4
.long 7, 2f - 1f, 2
.asciz "Occlum"
.balign 4
1: .asciz "/lib/ld-musl-x86_64.so.1"
2: .balign 4
)";

/// Tells the stub for Linux where this toolchain's runner is.
std::string runnerPath() {
  std::string Source = ".section .rodata\n.globl __occlum_runner\n.hidden __occlum_runner\n__occlum_runner: .byte ";
  for (unsigned char Byte : toolchainRoot() + "/lib/runner")
    Source += utostr(Byte) + ", ";
  return Source + "0\n";
}

/// The stub leads to _start, so a program that may start elsewhere goes without.
bool startsAsUsual(const Arguments &Args) {
  return any_of(Args, [](StringRef Arg) { return Arg.ends_with("crt1.o"); }) && none_of(Args, [](StringRef Arg) {
           return Arg == "-e" || Arg.starts_with("--entry") || Arg.starts_with("-T") || Arg.starts_with("--script");
         });
}

void addGuardedLayout(Arguments &Result, const Request &Link, Product Wanted) {
  append_values(Result, "--no-dynamic-linker", "-zseparate-code", "-zmax-page-size=4096", "-znorelro", "-ztext",
                "-znoexecstack");
  if (Link.Guards == GuardKind::Mpx)
    append_values(Result, "--no-relax", "-T", toolchainRoot() + "/lib/mpx.ld");
  else // Of lld's PLTs, only the lazy one with retpolines has room for a label in each entry.
    append_values(Result, "--apply-dynamic-relocs", "-zretpolineplt", "-zlazy");

  if (Wanted == Product::SharedObject) {
    // This is true of every object, and makes lld write the word of flags in which -z now is put back.
    append_values(Result, "--image-base=0", "-znodelete");
    return;
  }
  append_values(Result, "-pie", "--image-base=0x20000");
  std::string Source = Wanted == Product::DynamicProgram ? InterpreterNote : "";
  if (startsAsUsual(Link.Args)) {
    append_values(Result, hostEntry(), "--entry=__occlum_host_entry");
    Source += runnerPath();
  }
  if (!Source.empty())
    Result.push_back(assemble(Link, Source));
}

void addNativeLayout(Arguments &Result, const Request &Link, Product Wanted) {
  if (Wanted == Product::StaticProgram)
    Result.push_back("--no-dynamic-linker");
  else if (Wanted == Product::DynamicProgram) // With musl, a program's search path serves its libraries too.
    append_values(Result, "-pie", "--dynamic-linker", Link.library("libc.so"), "-rpath", Link.library(""));
}

} // namespace

std::string hostEntry() { return toolchainRoot() + "/lib/host-entry.o"; }

Request::Request(const Arguments &Given) {
  bool IsAfterOutput = false;
  for (size_t I = 0; I < Given.size(); ++I) {
    std::string Arg = Given[I];
    if (isOneOf(Arg, {"-l", "-z"}) && I + 1 < Given.size())
      Arg += Given[++I];

    if (Arg == "-o" && I + 1 < Given.size()) {
      Output = Given[++I];
      IsAfterOutput = true;
    } else if (Arg != "-pie") {
      Args.push_back(Arg);
    }

    if (Arg.starts_with("--sysroot="))
      Guards = Arg.ends_with("/native") ? GuardKind::None : Arg.ends_with("/mpx") ? GuardKind::Mpx : GuardKind::Window;
    else if (Arg == "-static") // Clang puts its own before -o. A later one only means -Bstatic.
      AlwaysStatic |= !IsAfterOutput;
    else if (isOneOf(Arg, {"-shared", "--shared", "-Bshareable"}))
      Asked = Product::SharedObject;
    else if (isOneOf(Arg, {"-r", "--relocatable"}))
      Asked = Product::Relocatable;
    else if (isOneOf(Arg, {"-znow", "-zlazy"}))
      BindsNow = Arg == "-znow";
  }
  AlwaysStatic |= Guards == GuardKind::Mpx;
  if (Guards == GuardKind::Mpx && Asked == Product::SharedObject)
    fail("the linker option '-shared' is not supported with MPX guards; build a static library, or use window guards");
}

std::string Request::library(StringRef Name) const {
  StringRef Sysroot = Guards == GuardKind::None ? "native" : Guards == GuardKind::Mpx ? "mpx" : "window";
  return (toolchainRoot() + "/sysroot/" + Sysroot + "/usr/lib" + (Name.empty() ? "" : "/") + Name).str();
}

Arguments Request::forLld(Product Wanted) const {
  // GNU ld lets a version script name symbols that do not exist, and libraries rely on that.
  Arguments Result{"--trace", "--print-gc-sections", "--undefined-version", "-o", Output};
  if (AlwaysStatic)
    Result.push_back("-Bstatic");
  append_range(Result, usersArguments(*this, Wanted));
  if (Wanted == Product::Relocatable)
    return Result;

  // This version of musl does not know packed relocations.
  append_values(Result, "--pack-dyn-relocs=none", "-znopack-relative-relocs");
  if (Wanted == Product::StaticProgram)
    Result.push_back("-znodynamic-undefined-weak");
  if (Guards == GuardKind::None)
    addNativeLayout(Result, *this, Wanted);
  else
    addGuardedLayout(Result, *this, Wanted);
  return Result;
}

} // namespace occlum

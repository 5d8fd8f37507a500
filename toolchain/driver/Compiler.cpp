// occlum-gcc, occlum-g++ and their native twins: one program, which goes by the name that it is called under.
//
// It only rewrites the command line and becomes clang, which knows gcc's modes and file types. Clang then loads the
// pass, and runs our assembler and linker wrapper from libexec/ in place of its own.

#include "Flags.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace occlum;

static const char Help[] = R"(usage: occlum-gcc [--guards=window|mpx] [gcc options] file...

Compiles C, C++ and assembly into static programs with guards, which run inside an Occlum enclave.

  occlum-gcc -O2 hello.c -o hello
  make CC=occlum-gcc CXX=occlum-g++
  ./configure CC=occlum-gcc --host=x86_64-linux-musl --disable-shared
  cmake -DCMAKE_C_COMPILER=occlum-gcc -DCMAKE_SYSTEM_NAME=Linux ..

Other options are clang's: see 'clang-22 --help'.
)";

static Arguments commonFlags(const UserFlags &User) {
  Arguments Flags{"--target=x86_64-linux-musl", "-fPIE",       "--rtlib=libgcc",
                  "--unwindlib=libgcc",         "-mno-gather", "-mno-scatter"};
  // Older programs and configure probes rely on these being warnings, as they are in Debian 12's gcc.
  if (!User.WarningsAreErrors)
    append_values(Flags, "-Wno-error=implicit-function-declaration", "-Wno-error=implicit-int",
                  "-Wno-error=int-conversion", "-Wno-error=incompatible-pointer-types");
  return Flags;
}

/// Left to itself, clang would prefer C++ headers that are installed beside it.
static Arguments libraryFlags(const std::string &Sysroot) {
  return {"--sysroot=" + Sysroot, "-stdlib=libc++", "-stdlib++-isystem", Sysroot + "/usr/include/c++/v1"};
}

static Arguments nativeFlags() { return {"-static", "--ld-path=" LLVM_BINDIR "/ld.lld"}; }

/// Everything that depends on the guard kind is chosen here and in the assembler's options.
static Arguments guardedFlags(const std::string &Root, const UserFlags &User) {
  if (User.Guards != "window" && User.Guards != "mpx")
    fail("unknown guard kind '" + User.Guards + "'; use --guards=window, the default, or --guards=mpx");
  Arguments Flags{"-D__occlum__", "-fplugin=" + Root + "/lib/occlum-pass.so", "-B" + Root + "/libexec",
                  "--ld-path=" + Root + "/libexec/ld", "-fno-integrated-as", "-fbinutils-version=none",
                  "-Wa,--guards=" + User.Guards, "-mno-tls-direct-seg-refs", "-mstack-protector-guard=global",
                  // Asking for remarks, though none match, makes clang track lines for our errors even without -g.
                  "-Rpass=^$"};
  if (User.Guards == "mpx")
    append_values(Flags, "-D__occlum_mpx__", "-Wl,--guards=mpx", "-Xclang", "-mllvm", "-Xclang",
                  "-occlum-absolute-pointers");
  if (!User.Relocatable)
    Flags.push_back("-static-pie");
  return Flags;
}

/// Clang would otherwise warn of each flag that the mode at hand has no use for.
static void appendQuietly(Arguments &Command, const Arguments &Flags) {
  Command.push_back("--start-no-unused-arguments");
  append_range(Command, Flags);
  Command.push_back("--end-no-unused-arguments");
}

int main(int Argc, char **Argv) {
  StringRef Name = sys::path::filename(Argv[0]);
  UserFlags User = translateFlags(readArguments(Argc, Argv));
  if (User.WantsHelp) {
    outs() << Help;
    return 0;
  }

  std::string Root = toolchainRoot();
  bool IsNative = Name.starts_with("occlum-native-");
  Arguments Command{Name.ends_with("++") ? "--driver-mode=g++" : "--driver-mode=gcc"};
  appendQuietly(Command, commonFlags(User));
  appendQuietly(Command, IsNative ? nativeFlags() : guardedFlags(Root, User));
  appendQuietly(Command, libraryFlags(Root + "/sysroot/" + (IsNative ? "native" : User.Guards)));
  append_range(Command, User.ForClang);
  if (User.SelectsCpu)
    appendQuietly(Command, instructionSetLimits());
  executeLLVM("clang", Command);
}

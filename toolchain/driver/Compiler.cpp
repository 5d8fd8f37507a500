// occlum-gcc, occlum-g++ and their native twins: one program, which goes by the name that it is called under.
//
// It only rewrites the command line and becomes clang, which knows gcc's modes and file types. Clang then loads the
// pass, and runs our assembler and linker wrapper from libexec/ in place of its own.

#include "Flags.h"
#include "Shields.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace occlum;

static const char Help[] = R"(usage: occlum-gcc [--guards=window|mpx] [gcc options] file...

Compiles C, C++ and assembly into programs and shared objects with guards, which run inside an Occlum enclave.

  occlum-gcc -O2 hello.c -o hello
  occlum-gcc -O2 -fPIC -shared plugin.c -o plugin.so
  make CC=occlum-gcc CXX=occlum-g++
  ./configure CC=occlum-gcc
  cmake -DCMAKE_C_COMPILER=occlum-gcc ..

A shield is a library that runs in a window of its own, and is called through stubs that are made from its header.

  --shield=HEADER       link the program of the shield
  --use-shield=HEADER   compile or link a caller
  --emit-stubs=DIR      with --use-shield, only write the caller's stubs, as C for any compiler

Other options are clang's: see 'clang-22 --help'.
)";

static Arguments commonFlags(const std::string &Root, const UserFlags &User) {
  Arguments Flags{
      "--target=x86_64-linux-musl",       "--rtlib=libgcc", "--unwindlib=libgcc", "-mno-gather", "-mno-scatter",
      "--ld-path=" + Root + "/libexec/ld"};
  append_values(Flags, "-idirafter", Root + "/lib/shield/include");
  if (User.PositionIndependent)
    append_values(Flags, "-fPIC", "-fpass-plugin=" + Root + "/lib/interposition.so");
  else
    Flags.push_back("-fPIE");
  if (User.Static)
    Flags.push_back("-static");
  // Older programs and configure probes rely on these being warnings, as they are in Debian 12's gcc.
  if (!User.WarningsAreErrors)
    append_values(Flags, "-Wno-error=implicit-function-declaration", "-Wno-error=implicit-int",
                  "-Wno-error=int-conversion", "-Wno-error=incompatible-pointer-types");
  return Flags;
}

/// Left to itself, clang would prefer C++ headers that are installed beside it. The sysroot also tells the linker the
/// kind of guards, since clang takes any -Wl option for an input, and would link even for -v.
static Arguments libraryFlags(const std::string &Sysroot) {
  return {"--sysroot=" + Sysroot, "-stdlib=libc++", "-stdlib++-isystem", Sysroot + "/usr/include/c++/v1"};
}

static void checkGuards(const UserFlags &User) {
  if (User.Guards != "window" && User.Guards != "mpx")
    fail("unknown guard kind '" + User.Guards + "'; use --guards=window, the default, or --guards=mpx");
  if (User.Guards == "mpx" && User.Shared)
    fail("'-shared' is not supported with MPX guards; build a static library (--disable-shared, "
         "-DBUILD_SHARED_LIBS=OFF), or use window guards");
}

/// Everything that depends on the guard kind is chosen here, in the assembler's options and in the linker.
static Arguments guardedFlags(const std::string &Root, const UserFlags &User) {
  Arguments Flags{"-D__occlum__", "-fplugin=" + Root + "/lib/occlum-pass.so", "-B" + Root + "/libexec",
                  "-fno-integrated-as", "-fbinutils-version=none", "-Wa,--guards=" + User.Guards,
                  "-mno-tls-direct-seg-refs", "-mstack-protector-guard=global",
                  // Asking for remarks, though none match, makes clang track lines for our errors even without -g.
                  "-Rpass=^$"};
  auto TellPass = [&](const char *Option) { append_values(Flags, "-Xclang", "-mllvm", "-Xclang", Option); };
  if (User.Guards == "mpx") {
    Flags.push_back("-D__occlum_mpx__");
    TellPass("-occlum-absolute-pointers");
    TellPass("-occlum-linked-into=static-program");
  } else if (User.PositionIndependent) {
    TellPass("-occlum-linked-into=any-object");
  }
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
  if (IsNative)
    User.Guards = "native";
  else
    checkGuards(User);
  User.PositionIndependent &= User.Guards != "mpx";

  checkShieldFlags(User);
  std::string CCompiler = Root + (IsNative ? "/bin/occlum-native-gcc" : "/bin/occlum-gcc");
  if (User.StubDirectory) {
    emitStubs(CCompiler, User);
    return 0;
  }

  Arguments Command{Name.ends_with("++") ? "--driver-mode=g++" : "--driver-mode=gcc"};
  appendQuietly(Command, commonFlags(Root, User));
  if (!IsNative)
    appendQuietly(Command, guardedFlags(Root, User));
  appendQuietly(Command, libraryFlags(Root + "/sysroot/" + User.Guards));
  append_range(Command, shieldArguments(CCompiler, User));
  append_range(Command, User.ForClang);
  if (User.SelectsCpu)
    appendQuietly(Command, instructionSetLimits());
  execute(llvmProgram("clang"), Command);
}

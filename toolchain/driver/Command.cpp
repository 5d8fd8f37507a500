#include "Command.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/raw_ostream.h"

#include <cstring>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;

namespace occlum {

void fail(const Twine &Message) {
  errs() << "occlum-gcc: error: " << Message << '\n';
  exit(1);
}

std::string toolchainRoot() {
  SmallString<256> Self;
  if (std::error_code Error = sys::fs::real_path("/proc/self/exe", Self))
    fail("cannot find the toolchain through /proc/self/exe: " + Error.message());
  return sys::path::parent_path(sys::path::parent_path(Self)).str();
}

Arguments readArguments(int Argc, char **Argv) {
  BumpPtrAllocator Allocator;
  SmallVector<const char *> Args(Argv + 1, Argv + Argc);
  if (Error Failure = cl::ExpansionContext(Allocator, cl::TokenizeGNUCommandLine).expandResponseFiles(Args))
    fail(toString(std::move(Failure)));
  return Arguments(Args.begin(), Args.end());
}

std::string llvmProgram(StringRef Name) { return (LLVM_BINDIR "/" + Name).str(); }

static int createMemoryFile() {
  int File = memfd_create("occlum-gcc", 0);
  if (File < 0)
    fail(Twine("cannot create a temporary file: ") + strerror(errno));
  return File;
}

std::string memoryFile(StringRef Contents) {
  int File = createMemoryFile();
  raw_fd_ostream(File, /*shouldClose=*/false) << Contents;
  return "/proc/self/fd/" + std::to_string(File);
}

static std::string responseFile(const Arguments &Args) {
  std::string Text;
  raw_string_ostream Out(Text);
  for (const std::string &Arg : Args) {
    sys::printArg(Out, Arg, /*Quote=*/true);
    Out << '\n';
  }
  return "@" + memoryFile(Text);
}

void execute(const std::string &Path, const Arguments &Args) {
  std::vector<const char *> Argv{Path.c_str()};
  for (const std::string &Arg : Args)
    Argv.push_back(Arg.c_str());
  Argv.push_back(nullptr);
  execv(Path.c_str(), const_cast<char **>(Argv.data()));
  if (errno == E2BIG)
    execl(Path.c_str(), Path.c_str(), responseFile(Args).c_str(), nullptr);
  fail("cannot run " + Path + ": " + strerror(errno) + "; install clang-22 and lld-22");
}

static std::string readAndClose(int File) {
  SmallString<0> Contents;
  lseek(File, 0, SEEK_SET);
  if (Error Failure = sys::fs::readNativeFileToEOF(File, Contents))
    fail("cannot read a temporary file: " + toString(std::move(Failure)));
  close(File);
  return Contents.str().str();
}

Finished run(const std::string &Path, const Arguments &Args) {
  int Output = createMemoryFile(), Errors = createMemoryFile();
  pid_t Child = fork();
  if (Child < 0)
    fail("cannot start " + Path + ": " + strerror(errno));
  if (Child == 0) {
    dup2(Output, STDOUT_FILENO);
    dup2(Errors, STDERR_FILENO);
    execute(Path, Args);
  }
  int Status = 0;
  waitpid(Child, &Status, 0);
  return {WIFEXITED(Status) ? WEXITSTATUS(Status) : 1, readAndClose(Output), readAndClose(Errors)};
}

} // namespace occlum

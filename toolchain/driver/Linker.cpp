// libexec/ld: runs lld with the layout of docs/internals/abi.md, and refuses code that lacks the right kind of guards.
//
// The verifier would reject such a program anyway, but only here is the object's name still known. Which archive
// members take part is lld's decision, so the check reads lld's trace after the link.

#include "Command.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/FileSystem.h"

#include <cstring>
#include <sys/wait.h>
#include <unistd.h>

using namespace llvm;
using namespace llvm::object;
using namespace occlum;

namespace {

/// The numbers that stand for them in the ELF note.
enum class GuardKind : uint32_t { Window = 1, Mpx = 2 };

std::string hostEntry() { return toolchainRoot() + "/lib/host-entry.o"; }

Arguments linkerArguments(const Arguments &Args, GuardKind Kind) {
  Arguments Result{"--trace"};
  for (const std::string &Arg : Args) {
    if (is_contained({"-shared", "--shared", "-Bshareable"}, Arg))
      fail("the linker option '" + Arg + "' is not supported: programs are linked statically; build a static library");
    // A static program has no use for dynamic symbols or libraries.
    if (!is_contained({"-E", "--export-dynamic", "-export-dynamic", "-Bdynamic", "-dy", "-call_shared"}, Arg))
      Result.push_back(Arg);
  }
  if (is_contained(Args, "-r") || is_contained(Args, "--relocatable")) {
    erase(Result, "-pie");
    return Result;
  }
  // Relaxation would turn the load of a pointer from the GOT into an absolute address.
  append_values(Result, "-pie", "--no-dynamic-linker", "--no-relax", "--image-base=0x20000", "--pack-dyn-relocs=none",
                "-zseparate-code", "-zmax-page-size=4096", "-znorelro", "-ztext", "-znoexecstack");
  // It leads to _start, so a program that may start elsewhere goes without.
  if (any_of(Args, [](StringRef Arg) { return Arg.ends_with("crt1.o"); }) && none_of(Args, [](StringRef Arg) {
        return Arg == "-e" || Arg.starts_with("--entry") || Arg.starts_with("-T") || Arg.starts_with("--script");
      }))
    append_values(Result, hostEntry(), "--entry=__occlum_host_entry");
  if (Kind == GuardKind::Mpx)
    append_values(Result, "-T", toolchainRoot() + "/lib/mpx.ld");
  return Result;
}

/// Returns lld's exit status, and its standard output in \p Output.
int runLinker(const Arguments &Args, SmallVectorImpl<char> &Output) {
  int Pipe[2];
  pid_t Child = pipe(Pipe) == 0 ? fork() : -1;
  if (Child < 0)
    fail(Twine("cannot start the linker: ") + strerror(errno));
  if (Child == 0) {
    dup2(Pipe[1], STDOUT_FILENO);
    executeLLVM("ld.lld", Args);
  }
  close(Pipe[1]);
  if (Error Failure = sys::fs::readNativeFileToEOF(Pipe[0], Output))
    fail("cannot read the linker's output: " + toString(std::move(Failure)));
  int Status = 0;
  waitpid(Child, &Status, 0);
  return WIFEXITED(Status) ? WEXITSTATUS(Status) : 1;
}

/// Objects that hold only data are fine whoever made them, and so are linker scripts.
bool holdsUnguardedCode(MemoryBufferRef File, GuardKind Wanted) {
  file_magic Kind = identify_magic(File.getBuffer());
  if (Kind != file_magic::elf_relocatable)
    return Kind == file_magic::bitcode || Kind == file_magic::elf_shared_object;
  std::optional<ELF64LEObjectFile> Object = expectedToOptional(ELF64LEObjectFile::create(File));
  if (!Object)
    return true;
  bool HasCode = false;
  for (const SectionRef &Section : Object->sections()) {
    if (expectedToOptional(Section.getName()) == ".note.occlum") {
      // The kind is the note's last word.
      StringRef Note = expectedToOptional(Section.getContents()).value_or("");
      return Note.size() < 4 || GuardKind{support::endian::read32le(Note.end() - 4)} != Wanted;
    }
    HasCode |= Section.isText() && Section.getSize() > 0;
  }
  return HasCode;
}

class InputChecker {
public:
  explicit InputChecker(GuardKind Kind) : Kind(Kind) {}

  /// Returns false if \p Line is not one of the trace's, which are `file` or `archive(member)`.
  bool check(StringRef Line) {
    if (Line == hostEntry())
      return true;
    if (sys::fs::is_regular_file(Line)) {
      if (auto File = MemoryBuffer::getFile(Line); File && holdsUnguardedCode(**File, Kind))
        Unguarded.push_back(Line);
      return true;
    }
    // Either name may itself hold parentheses.
    for (size_t Open = Line.find('('); Open != StringRef::npos && Line.ends_with(")"); Open = Line.find('(', Open + 1))
      if (sys::fs::is_regular_file(Line.take_front(Open))) {
        if (unguardedMembers(Line.take_front(Open)).contains(Line.slice(Open + 1, Line.size() - 1)))
          Unguarded.push_back(Line);
        return true;
      }
    return false;
  }

  std::vector<StringRef> Unguarded;

private:
  const StringSet<> &unguardedMembers(StringRef Path) {
    auto [Entry, IsNew] = Archives.try_emplace(Path);
    if (!IsNew)
      return Entry->second;
    ExitOnError Check(("occlum-gcc: error: " + Path + ": ").str());
    auto File = Check(errorOrToExpected(MemoryBuffer::getFile(Path)));
    auto Library = Check(Archive::create(*File));
    Error Failure = Error::success();
    for (const Archive::Child &Member : Library->children(Failure))
      if (holdsUnguardedCode(Check(Member.getMemoryBufferRef()), Kind))
        Entry->second.insert(Check(Member.getName()));
    Check(std::move(Failure));
    return Entry->second;
  }

  GuardKind Kind;
  StringMap<StringSet<>> Archives;
};

std::string outputPath(const Arguments &Args) {
  std::string Path = "a.out";
  for (size_t I = 0; I + 1 < Args.size(); ++I)
    if (Args[I] == "-o")
      Path = Args[I + 1];
  return Path;
}

} // namespace

int main(int Argc, char **Argv) {
  Arguments Args = readArguments(Argc, Argv);
  GuardKind Kind = is_contained(Args, "--guards=mpx") ? GuardKind::Mpx : GuardKind::Window;
  erase(Args, "--guards=mpx");
  SmallString<0> Output;
  int Status = runLinker(linkerArguments(Args, Kind), Output);

  bool UserTraces = is_contained(Args, "-t") || is_contained(Args, "--trace");
  InputChecker Checker(Kind);
  for (StringRef Rest = Output; !Rest.empty();) {
    StringRef Line;
    std::tie(Line, Rest) = Rest.split('\n');
    if (!Checker.check(Line) || UserTraces)
      outs() << Line << '\n';
  }
  if (Checker.Unguarded.empty())
    return Status;

  if (std::string Path = outputPath(Args); Status == 0 && sys::fs::is_regular_file(Path))
    unlink(Path.c_str());
  StringRef Advice = Kind == GuardKind::Mpx ? "MPX guards; rebuild it with occlum-gcc --guards=mpx"
                                            : "window guards; rebuild it with occlum-gcc";
  for (StringRef Name : Checker.Unguarded)
    errs() << "occlum-gcc: error: " << Name << " was not built with " << Advice << '\n';
  return 1;
}

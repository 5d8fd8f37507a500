// libexec/ld: runs lld, decides whether a program is static or dynamic, and refuses code that lacks the right guards.
//
// Only lld knows which files a command line stands for and which of their code is used. So a program is first linked
// as a static one, and linked again if that shows that it needs the dynamic linker.

#include "Link.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;
using namespace occlum;

namespace {

/// One run of lld.
class Attempt {
public:
  Attempt(const Request &Link, Product Wanted) : Link(Link), Lld(run(llvmProgram("ld.lld"), Link.forLld(Wanted))) {
    bool UserTraces = is_contained(Link.Args, "-t") || is_contained(Link.Args, "--trace");
    bool UserListsDropped = is_contained(Link.Args, "--print-gc-sections");
    for (StringRef Rest = Lld.Output; !Rest.empty();) {
      StringRef Line;
      std::tie(Line, Rest) = Rest.split('\n');
      bool IsShown = true;
      if (StringRef Section = Line; Section.consume_front("removing unused section ")) {
        DroppedSections.push_back(Section);
        IsShown = UserListsDropped;
      } else if (std::optional<Input> Taken = parseInput(Line)) {
        Inputs.push_back(*Taken);
        IsShown = UserTraces;
      }
      if (IsShown)
        Shown.push_back(Line);
    }
  }

  bool needsDynamicLinker() const {
    if (keepsStub("dlopen.lo", "stub_dlopen") || keepsStub("__dlsym.lo", "stub_dlsym"))
      return true;
    // With --as-needed, a shared object may have been left out.
    return any_of(Inputs, isSharedObject) && (!hasOutput() || needsSharedObjects(Link.Output));
  }

  /// Returns the exit status.
  int finish() const {
    for (StringRef Line : Shown)
      outs() << Line << '\n';
    errs() << Lld.Errors;
    if (Link.Guards == GuardKind::None)
      return Lld.Status;

    std::vector<std::string> Unfit = findUnfitInputs(Inputs, Link.Guards);
    for (const std::string &Message : Unfit)
      errs() << "occlum-gcc: error: " << Message << '\n';
    if (!Unfit.empty()) {
      if (hasOutput())
        (void)sys::fs::remove(Link.Output);
      return 1;
    }
    if (hasOutput() && Link.Guards == GuardKind::Window && Link.Asked != Product::Relocatable)
      guardLinkersCode(Link);
    return Lld.Status;
  }

private:
  /// lld also succeeds when it only prints its version, writes to /dev/null, or writes another format.
  bool hasOutput() const {
    file_magic Kind;
    return Lld.Status == 0 && !Inputs.empty() && sys::fs::is_regular_file(Link.Output) &&
           !identify_magic(Link.Output, Kind) &&
           is_contained({file_magic::elf_relocatable, file_magic::elf_executable, file_magic::elf_shared_object}, Kind);
  }

  /// In libc.a, dlopen and dlsym are stubs that always fail.
  bool keepsStub(StringRef Member, StringRef Function) const {
    return any_of(Inputs, [&](const Input &Taken) {
      return Taken.Member == Member && Taken.File.ends_with("/libc.a") &&
             !is_contained(DroppedSections, (Taken.Name + ":(.text." + Function + ")").str());
    });
  }

  const Request &Link;
  const Finished Lld;
  std::vector<Input> Inputs;
  std::vector<StringRef> DroppedSections, Shown;
};

} // namespace

int main(int Argc, char **Argv) {
  const Request Link(readArguments(Argc, Argv));
  const Attempt First(Link, Link.Asked);
  if (Link.Asked == Product::StaticProgram && !Link.AlwaysStatic && First.needsDynamicLinker())
    return Attempt(Link, Product::DynamicProgram).finish();
  return First.finish();
}

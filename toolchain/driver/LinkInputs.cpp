// Finds the inputs of a link whose code lacks the right guards.
//
// The verifier would reject the result anyway, but only here is the object's name still known. Which archive members
// take part is lld's decision, so the check reads lld's trace after the link.

#include "Link.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Object/Archive.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/FileSystem.h"

using namespace llvm;
using namespace llvm::object;

namespace occlum {
namespace {

constexpr uint32_t AbiVersion = 2;

enum class Verdict { Fit, Unguarded, OtherVersion };

/// The version and the kind are the note's last two words.
Verdict judgeNote(StringRef Note, GuardKind Wanted) {
  if (Note.size() < 8 || GuardKind{support::endian::read32le(Note.end() - 4)} != Wanted)
    return Verdict::Unguarded;
  return support::endian::read32le(Note.end() - 8) == AbiVersion ? Verdict::Fit : Verdict::OtherVersion;
}

/// Object files that hold only data are fine whoever made them, and so are linker scripts.
Verdict judge(MemoryBufferRef File, GuardKind Wanted) {
  file_magic Kind = identify_magic(File.getBuffer());
  if (Kind != file_magic::elf_relocatable && Kind != file_magic::elf_shared_object)
    return Kind == file_magic::bitcode ? Verdict::Unguarded : Verdict::Fit;
  std::optional<ELF64LEObjectFile> Object = expectedToOptional(ELF64LEObjectFile::create(File));
  if (!Object)
    return Verdict::Unguarded;
  bool NeedsNote = Kind == file_magic::elf_shared_object;
  for (const SectionRef &Section : Object->sections()) {
    if (expectedToOptional(Section.getName()) == ".note.occlum")
      return judgeNote(expectedToOptional(Section.getContents()).value_or(""), Wanted);
    NeedsNote |= Section.isText() && Section.getSize() > 0;
  }
  return NeedsNote ? Verdict::Unguarded : Verdict::Fit;
}

/// Lists only the members that are not fit.
StringMap<Verdict> judgeMembers(StringRef Path, GuardKind Wanted) {
  ExitOnError Check(("occlum-gcc: error: " + Path + ": ").str());
  auto File = Check(errorOrToExpected(MemoryBuffer::getFile(Path)));
  auto Library = Check(Archive::create(*File));
  StringMap<Verdict> Members;
  Error Failure = Error::success();
  for (const Archive::Child &Member : Library->children(Failure))
    if (Verdict Found = judge(Check(Member.getMemoryBufferRef()), Wanted); Found != Verdict::Fit)
      Members[Check(Member.getName())] = Found;
  Check(std::move(Failure));
  return Members;
}

} // namespace

std::optional<Input> parseInput(StringRef Line) {
  if (sys::fs::is_regular_file(Line))
    return Input{Line, Line, ""};
  // Either name may itself hold parentheses.
  for (size_t Open = Line.find('('); Open != StringRef::npos && Line.ends_with(")"); Open = Line.find('(', Open + 1))
    if (sys::fs::is_regular_file(Line.take_front(Open)))
      return Input{Line, Line.take_front(Open), Line.slice(Open + 1, Line.size() - 1)};
  return std::nullopt;
}

bool isSharedObject(const Input &Candidate) {
  file_magic Kind;
  return Candidate.Member.empty() && !identify_magic(Candidate.File, Kind) && Kind == file_magic::elf_shared_object;
}

std::vector<std::string> findUnfitInputs(ArrayRef<Input> Inputs, GuardKind Wanted) {
  StringRef Kind = Wanted == GuardKind::Mpx ? "MPX" : "window";
  StringRef Advice =
      Wanted == GuardKind::Mpx ? "rebuild it with occlum-gcc --guards=mpx" : "rebuild it with occlum-gcc";
  StringMap<StringMap<Verdict>> Archives;
  StringSet<> Seen{hostEntry()};
  std::vector<std::string> Messages;
  for (const Input &Taken : Inputs) {
    if (!Seen.insert(Taken.Name).second)
      continue;
    Verdict Found = Verdict::Fit;
    if (!Taken.Member.empty()) {
      auto [Known, IsNew] = Archives.try_emplace(Taken.File);
      if (IsNew)
        Known->second = judgeMembers(Taken.File, Wanted);
      Found = Known->second.lookup(Taken.Member);
    } else if (auto File = MemoryBuffer::getFile(Taken.File)) {
      Found = judge(**File, Wanted);
    }
    if (Found == Verdict::Unguarded)
      Messages.push_back((Taken.Name + " was not built with " + Kind + " guards; " + Advice).str());
    else if (Found == Verdict::OtherVersion)
      Messages.push_back((Taken.Name + " was built by another version of Occlum, for another ABI; " + Advice).str());
  }
  return Messages;
}

} // namespace occlum

// Repairs, in the linked file, the two kinds of code that lld writes itself: the PLT, and relaxed loads of the offsets
// of thread-local variables. Like the rest of the toolchain this is not trusted; the verifier checks the result.

#include "Link.h"

#include "llvm/Object/ELF.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;
using namespace llvm::object;
using namespace llvm::support::endian;

namespace occlum {
namespace {

/// The linked file, mapped so that it can be changed in place.
class LinkedFile {
public:
  explicit LinkedFile(const std::string &Path)
      : Check("occlum-gcc: error: " + Path + ": "),
        Mapping(Check(errorOrToExpected(WriteThroughMemoryBuffer::getFile(Path)))),
        Elf(Check(ELF64LEFile::create(Mapping->getMemBufferRef().getBuffer()))) {}

  /// Empty if there is no such section.
  template <typename Entry> MutableArrayRef<Entry> contents(StringRef Name) const {
    ArrayRef<uint8_t> Bytes;
    for (const ELF64LE::Shdr &Section : Check(Elf.sections()))
      if (Check(Elf.getSectionName(Section)) == Name)
        Bytes = Check(Elf.getSectionContents(Section));
    return {reinterpret_cast<Entry *>(const_cast<uint8_t *>(Bytes.data())), Bytes.size() / sizeof(Entry)};
  }

  uint8_t *at(uint64_t Address) const { return const_cast<uint8_t *>(Check(Elf.toMappedAddr(Address))); }

private:
  ExitOnError Check;
  std::unique_ptr<WriteThroughMemoryBuffer> Mapping;
  ELF64LEFile Elf;
};

bool startsWith(const uint8_t *Code, ArrayRef<uint8_t> Bytes) { return std::equal(Bytes.begin(), Bytes.end(), Code); }

// The PLT of -z retpolineplt.
constexpr size_t HeaderSize = 48, EntrySize = 32;
const uint8_t LldsLoad[] = {0x4C, 0x8B, 0x1D}; // movq slot(%rip),%r11

// Ours. The bytes are those of docs/internals/guards.md.
const uint8_t Header[] = {
    0x45, 0x89, 0xDB,                                     // movl %r11d,%r11d
    0x64, 0x4C, 0x03, 0x1C, 0x25, 0x30, 0x00, 0x00, 0x00, // addq %fs:48,%r11
    0x4D, 0x8B, 0x13,                                     // movq (%r11),%r10
    0x65, 0x4C, 0x3B, 0x14, 0x25, 0x08, 0x00, 0x01, 0x00, // cmpq %gs:0x10008,%r10
    0x75, 0x03,                                           // jne 1f
    0x41, 0xFF, 0xE3,                                     // jmp *%r11
    0x45, 0x0F, 0xB9, 0xDB,                               // 1: ud1 %r11d,%r11d
};
// An entry is a function's address wherever assembly takes that without the GOT, so it has a label.
const uint8_t Entry[] = {
    0x0F, 0x1F, 0x84, 0x1B, 0x4F, 0x43, 0x43, 0x4C,       // the label
    0x65, 0x67, 0x44, 0x8B, 0x1D, 0x00, 0x00, 0x00, 0x00, // movl %gs:slot(%eip),%r11d
    0xE9, 0x00, 0x00, 0x00, 0x00,                         // jmp header
};
constexpr size_t EndOfLoad = 17, EndOfJump = sizeof Entry;

void overwrite(MutableArrayRef<uint8_t> Place, ArrayRef<uint8_t> Code) {
  constexpr uint8_t Int3 = 0xCC;
  std::fill(copy(Code, Place.begin()), Place.end(), Int3);
}

void guardPlt(const LinkedFile &File) {
  MutableArrayRef<uint8_t> Plt = File.contents<uint8_t>(".plt");
  if (Plt.empty())
    return;
  for (size_t Offset = HeaderSize; Offset != Plt.size(); Offset += EntrySize) {
    if (Offset + EntrySize > Plt.size() || !startsWith(&Plt[Offset], LldsLoad))
      fail("lld has made a PLT that cannot be guarded; link without options that change it, such as -z force-ibt");
    uint8_t *Start = &Plt[Offset];
    uint32_t SlotFromStart = sizeof LldsLoad + 4 + read32le(Start + sizeof LldsLoad);
    overwrite(Plt.slice(Offset, EntrySize), Entry);
    write32le(Start + EndOfLoad - 4, SlotFromStart - EndOfLoad);
    write32le(Start + EndOfJump - 4, -(Offset + EndOfJump));
  }
  overwrite(Plt.take_front(HeaderSize), Header);
}

/// In a program, lld turns the load of an offset from the GOT into a constant. It leaves the prefixes of the memory
/// operand, which become a no-op here. The assembler has listed the places.
void repairTlsLoads(const LinkedFile &File) {
  for (uint32_t Address : File.contents<support::ulittle32_t>(".occlum.tls_loads")) {
    if (Address == 0)
      continue;
    // The prefixes 65 and 67 are followed by REX, the opcode and ModRM.
    uint8_t *Code = File.at(Address);
    bool StillReadsGot = (Code[4] & 0xC7) == 0x05;
    if (startsWith(Code, {0x65, 0x67}) && !StillReadsGot)
      copy(ArrayRef<uint8_t>{0x66, 0x90}, Code);
  }
}

/// lld was not given -z now, which would have changed its PLT.
void markBindNow(const LinkedFile &File) {
  for (ELF64LE::Dyn &Tag : File.contents<ELF64LE::Dyn>(".dynamic"))
    if (Tag.d_tag == ELF::DT_FLAGS_1)
      Tag.d_un.d_val |= ELF::DF_1_NOW;
}

} // namespace

bool needsSharedObjects(const std::string &Path) {
  LinkedFile File(Path);
  return any_of(File.contents<ELF64LE::Dyn>(".dynamic"),
                [](const ELF64LE::Dyn &Tag) { return Tag.d_tag == ELF::DT_NEEDED; });
}

void guardLinkersCode(const Request &Link) {
  LinkedFile File(Link.Output);
  guardPlt(File);
  repairTlsLoads(File);
  if (Link.BindsNow)
    markBindNow(File);
}

} // namespace occlum

// Tells instructions that are spelt as `.byte`s from tables among the code, and gives each instruction one item.

#include "Listing.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"

using namespace llvm;

namespace occlum {
namespace {

const char *prefixName(uint8_t Byte) {
  static constexpr std::pair<uint8_t, const char *> Names[] = {{0x26, "ES"},   {0x2E, "CS"},     {0x36, "SS"},
                                                               {0x3E, "DS"},   {0x66, "DATA16"}, {0x67, "ADDR32"},
                                                               {0xF0, "LOCK"}, {0xF2, "REPNE"},  {0xF3, "REP"}};
  const auto *Found = find_if(Names, [&](const auto &Entry) { return Entry.first == Byte; });
  return Found == std::end(Names) ? nullptr : Found->second;
}

/// The size of the VIA PadLock instruction at the start, or 0. LLVM knows only some of them.
size_t padLockSize(ArrayRef<uint8_t> Bytes) {
  size_t Opcode = Bytes.front() == 0xF3;
  return Bytes.size() >= Opcode + 3 && Bytes[Opcode] == 0x0F && (Bytes[Opcode + 1] | 1) == 0xA7 ? Opcode + 3 : 0;
}

class Decoder {
public:
  Decoder(const Listing &Code, const X86 &X, const MCDisassembler &Disassembler)
      : Code(Code), X(X), Disassembler(Disassembler) {}

  /// Bytes are code if control falls or branches into them, and a table otherwise.
  std::vector<Item> run(std::vector<Item> Items) {
    bool Executed = false;
    for (size_t I = 0; I < Items.size(); ++I) {
      Item &Current = Items[I];
      Executed |= Current.What == Item::Symbol && startsInstructions(Current);
      if (Current.What == Item::Bytes && Executed) {
        if (Items[I + 1].What == Item::Bytes) {
          Items[I + 1].Contents = std::move(Current.Contents) + Items[I + 1].Contents;
          continue;
        }
        decode(Current);
      } else {
        if (Current.What == Item::Data && Executed)
          Current.Error = "this data gets executed; write instructions, or move it to .rodata";
        Out.push_back(Current);
      }
      if (Out.back().What != Item::Instruction)
        continue;

      Flow After = X.flow(Out.back().Inst);
      Executed = fallsThrough(After);
      // Small programs put their strings straight after the call that exits.
      if ((isCall(After) || After == Flow::Gate) && precedesTable(Current)) {
        int64_t End = Current.NativeEnd;
        Out.push_back({.What = Item::Instruction,
                       .Event = Current.Event,
                       .Inst = X.make("TRAP"),
                       .NativeStart = End,
                       .NativeEnd = End,
                       .Added = true});
        Executed = false;
      }
    }
    return std::move(Out);
  }

private:
  void decode(const Item &Run) {
    for (ArrayRef<uint8_t> Rest = arrayRefFromStringRef(Run.Contents); !Rest.empty();) {
      Item Decoded{.What = Item::Instruction, .Event = Run.Event, .Added = true};
      uint64_t Size = padLockSize(Rest);
      if (Size) {
        Decoded.Inst = X.make("TRAP");
      } else if (all_of(Rest, prefixName)) {
        Decoded.Inst = X.make(Twine(prefixName(Rest.front())) + "_PREFIX");
        Size = 1;
      } else if (Disassembler.getInstruction(Decoded.Inst, Size, Rest, 0, nulls()) != MCDisassembler::Success) {
        Out.push_back({.What = Item::Data,
                       .Event = Run.Event,
                       .Error = "these bytes get executed but are not whole instructions; write the mnemonic, or move "
                                "the data to .rodata"});
        return;
      }
      Decoded.Inst.setFlags(Decoded.Inst.getFlags() & (Lock | Repeat | RepeatWhileNotEqual));
      Decoded.NativeStart = Run.NativeEnd - Rest.size();
      Decoded.NativeEnd = Decoded.NativeStart + Size;
      Out.push_back(Decoded);
      Rest = Rest.drop_front(Size);
    }
  }

  bool startsInstructions(const Item &Symbol) const {
    return Code.BranchTargets.contains(Symbol.Name) || isFunction(*Symbol.Name) ||
           (Code.mayBeReachedIndirectly(*Symbol.Name) && runsIntoInstruction(Symbol));
  }

  /// Whether a mnemonic with no name of its own follows the bytes at \p Symbol. Nothing could reach it after a table.
  bool runsIntoInstruction(const Item &Symbol) const {
    const Item *Current = &Symbol.next();
    while (Current->What == Item::Bytes || (Current->What == Item::Symbol && Current->Name->getName().empty()))
      Current = &Current->next();
    return Current->What == Item::Instruction && Current->HandWritten && X.flow(Current->Inst) != Flow::Stop &&
           !X.is(Current->Inst, "NOOP* INT3");
  }

  /// Whether the items after \p Call are constants under a name that is only used as a value.
  bool precedesTable(const Item &Call) const {
    bool Named = false;
    const Item *Current = &Call.next();
    for (; Current->What == Item::Symbol || Current->What == Item::Padding; Current = &Current->next()) {
      if (Current->What == Item::Symbol && startsInstructions(*Current))
        return false;
      Named |= Current->What == Item::Symbol && Code.mayBeReachedIndirectly(*Current->Name);
    }
    return Named && (Current->What == Item::Bytes || Current->What == Item::Data);
  }

  const Listing &Code;
  const X86 &X;
  const MCDisassembler &Disassembler;
  std::vector<Item> Out;
};

} // namespace

void decodeBytes(Listing &Code, const X86 &X, const MCDisassembler &Disassembler) {
  for (Stream &Part : Code.Streams) {
    Part.Items.push_back({.What = Item::End, .Event = Part.Items.back().Event});
    Part.Items = Decoder(Code, X, Disassembler).run(std::move(Part.Items));
    for (const Item &Current : Part.Items)
      if (Current.HandWritten) {
        Code.HandUsesR10 |= X.mentions(Current.Inst, X.R10);
        Code.HandUsesR11 |= X.mentions(Current.Inst, X.R11);
      }
  }
  Code.index();
}

} // namespace occlum

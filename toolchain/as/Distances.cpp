// A number's distance from %rip counts the bytes of the code as it is written, which guards change.

#include "Editor.h"

#include "llvm/BinaryFormat/ELF.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCSymbolELF.h"

using namespace llvm;

namespace occlum {

/// What follows \p Lea, or the hand-written instruction at that distance from its end. Null if there is none.
static const Item *findTarget(const Item &Lea, int64_t Distance, const Stream &Part) {
  if (Distance == 0)
    return &Lea.next();
  auto Found = find_if(Part.Items, [&](const Item &Candidate) {
    return Candidate.What == Item::Instruction && Candidate.NativeEnd > Candidate.NativeStart &&
           Candidate.NativeStart == Lea.NativeEnd + Distance;
  });
  return Found == Part.Items.end() ? nullptr : &*Found;
}

void nameDistances(Listing &Code, const X86 &X, MCContext &Symbols) {
  Editor Edit(Code, X, Symbols);
  for (Stream &Part : Code.Streams)
    for (Item &Current : Part.Items) {
      if (Current.What != Item::Instruction || !Current.HandWritten || !X.is(Current.Inst, "LEA#"))
        continue;
      Address Memory = Address::read(Current.Inst, 1);
      if (!X.overlap(Memory.Base, X.RIP) || !Memory.Displacement.isImm())
        continue;
      const Item *Target = findTarget(Current, Memory.Displacement.getImm(), Part);
      if (!Target) {
        Current.Error = "guards change the size of instructions, so an offset from %rip must name a symbol";
        continue;
      }
      // Only a symbol with a name can get a landing.
      MCSymbol *Name = Symbols.createNamedTempSymbol("distance");
      static_cast<MCSymbolELF *>(Name)->setBinding(ELF::STB_LOCAL);
      Code.AddressTaken.insert(Name);
      Edit.before(*Target).define(Name);
      Edit.instead(Current).op(X.name(Current.Inst), Current.Inst.getOperand(0), Edit.addressOf(Name));
    }
  Edit.apply();
}

} // namespace occlum

// Instructions that need others in their place, with either kind of guards.

#include "Editor.h"

using namespace llvm;

namespace occlum {
namespace {

/// `popf` could set flags that belong to the LibOS. This sets the arithmetic flags and the direction flag, and traps if
/// the program wants any other changed.
void replacePopFlags(Sequence &Out, Editor &Edit) {
  constexpr int64_t Trap = 1 << 8, Direction = 1 << 10, OverflowFlag = 1 << 11, NestedTask = 1 << 14,
                    AlignmentCheck = 1 << 18, Identification = 1 << 21;
  const X86 &X = Edit.X;
  const MCRegister AX = X.resize(X.RAX, 16), AL = X.reg("AL");
  const Address Top = Address::at(X.RSP);

  Out.store(Spill::R10, X.RAX);
  Out.op("POP64r", X.RAX);
  Out.op("PUSHF64");
  Out.op("XOR64mr", Top, X.RAX);
  Out.op("TEST32mi", Top, Trap | NestedTask | AlignmentCheck | Identification);
  Out.trapUnless(Equal);
  Out.op("MOV64mr", Top, X.RAX);
  Out.op("POP64r", X.RAX);

  const MCSymbol *Upwards = Edit.newSymbol();
  Out.op("CLD");
  Out.op("TEST32i32", Direction);
  Out.jumpIf(Equal, Upwards);
  Out.op("STD");
  Out.define(Upwards);

  // The sum overflows just if the bit is set.
  Out.op("ROL16ri", AX, AX, int64_t{8});
  Out.op("AND8ri", AL, AL, OverflowFlag >> 8);
  Out.op("ADD8ri", AL, AL, int64_t{INT8_MAX});
  Out.op("SAHF");
  Out.load(X.RAX, Spill::R10);
}

/// `jrcxz` and `loop` reach only 127 bytes, which guards can use up.
void replaceShortBranch(const Item &Branch, const Item &Target, Editor &Edit) {
  const MCSymbol *Taken = Edit.newSymbol(), *NotTaken = Edit.newSymbol();
  Sequence &Out = Edit.instead(Branch);
  Out.op(Edit.X.name(Branch.Inst), Edit.reference(Taken));
  Out.jump(NotTaken);
  Out.define(Taken);
  Out.jump(Edit.nameOf(Target));
  Out.define(NotTaken);
}

} // namespace

void substitute(Listing &Code, const X86 &X, MCContext &Symbols) {
  Editor Edit(Code, X, Symbols);
  for (const Stream &Part : Code.Streams)
    for (const Item &Current : Part.Items) {
      if (Current.What != Item::Instruction)
        continue;
      if (X.name(Current.Inst) == "POPF64")
        replacePopFlags(Edit.instead(Current), Edit);
      else if (Current.HandWritten && X.is(Current.Inst, "JRCXZ JECXZ LOOP*") && Code.target(Current))
        replaceShortBranch(Current, *Code.target(Current), Edit);
    }
  Edit.apply();
}

} // namespace occlum

// Prefixes that stand alone: `lock;`, or a `.byte 0x67` that only pads an instruction for some CPU's decoder. Guards go
// before the instruction, so a prefix has to join it or go.

#include "Listing.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCFixup.h"

using namespace llvm;

namespace occlum {
namespace {

class Joiner {
public:
  Joiner(const X86 &X, const MCCodeEmitter &Encoder, const MCSubtargetInfo &Subtarget)
      : X(X), Encoder(Encoder), Subtarget(Subtarget) {}

  /// Goes backwards, so that each of several prefixes meets the instruction itself.
  void run(std::vector<Item> &Items) const {
    std::vector<Item> Out;
    for (Item &Current : reverse(Items)) {
      if (Current.What == Item::Instruction && X.name(Current.Inst).ends_with("_PREFIX")) {
        Item &Next = Out.back();
        unsigned Flag = flagOf(Current.Inst);
        if (Next.What != Item::Instruction) {
          Current.Error = "a prefix must come directly before its instruction";
        } else if (Flag || hasNoEffect(Current.Inst, Next.Inst)) {
          Next.Inst.setFlags(Next.Inst.getFlags() | Current.Inst.getFlags() | Flag);
          Next.NativeStart = Current.NativeStart;
          continue;
        }
      }
      Out.push_back(std::move(Current));
    }
    std::reverse(Out.begin(), Out.end());
    Items = std::move(Out);
  }

private:
  unsigned flagOf(const MCInst &Lone) const {
    if (X.is(Lone, "LOCK_PREFIX"))
      return Lock;
    if (X.is(Lone, "REP_PREFIX"))
      return Repeat;
    return X.is(Lone, "REPNE_PREFIX") ? unsigned{RepeatWhileNotEqual} : 0;
  }

  bool hasNoEffect(const MCInst &Lone, const MCInst &Inst) const {
    if (X.is(Lone, "CS_PREFIX DS_PREFIX ES_PREFIX SS_PREFIX XACQUIRE_PREFIX XRELEASE_PREFIX"))
      return true;
    if (X.is(Lone, "ADDR32_PREFIX"))
      return X.is(Inst, "NOOP*") || !(X.findAddress(Inst) || X.isString(Inst) || X.is(Inst, "JRCXZ LOOP*"));
    return X.is(Lone, "DATA16_PREFIX") && (X.is(Inst, "NOOP*") || ignoresOperandSize(Inst));
  }

  /// The prefix does nothing if it is there already, or if REX.W overrides it. In a vector instruction it is part of
  /// the opcode.
  bool ignoresOperandSize(const MCInst &Inst) const {
    SmallString<16> Bytes;
    SmallVector<MCFixup, 2> Fixups;
    Encoder.encodeInstruction(Inst, Bytes, Fixups, Subtarget);
    StringRef Rest = Bytes.str().ltrim("\x26\x2E\x36\x3E\x64\x65\x67\xF0");
    bool IsWide = !Rest.empty() && (Rest.front() & 0xF8) == 0x48;
    auto IsVector = [&](const MCOperand &Operand) {
      return Operand.isReg() && Operand.getReg() && X.name(MCRegister(Operand.getReg())).contains("MM");
    };
    return Rest.starts_with("\x66") || (IsWide && none_of(Inst, IsVector));
  }

  const X86 &X;
  const MCCodeEmitter &Encoder;
  const MCSubtargetInfo &Subtarget;
};

} // namespace

void joinPrefixes(Listing &Code, const X86 &X, const MCCodeEmitter &Encoder, const MCSubtargetInfo &Subtarget) {
  for (Stream &Part : Code.Streams)
    Joiner(X, Encoder, Subtarget).run(Part.Items);
  Code.index();
}

} // namespace occlum

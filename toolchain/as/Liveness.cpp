#include "Liveness.h"

using namespace llvm;

namespace occlum {

bool Liveness::isDeadAfter(const Item &Place, MCRegister Reg) const {
  return isIndirect(X.flow(Place.Inst)) || !search(Place.next(), Reg == X.EFLAGS ? InFlags : InR11, Doubt::Live);
}

Values Liveness::valueIn(const MCOperand &Operand) const {
  if (!Operand.isReg())
    return 0;
  return X.overlap(Operand.getReg(), X.R10) ? InR10 : X.overlap(Operand.getReg(), X.R11) ? InR11 : 0;
}

Values Liveness::readsFlags(const MCInst &Inst) const {
  if (!X.describe(Inst).hasImplicitUseOfPhysReg(X.EFLAGS))
    return X.name(Inst).starts_with("LOOP") && X.name(Inst) != "LOOP" ? InOtherFlags : 0;
  if (X.is(Inst, "JCC_* SETCC* CMOV#")) {
    // o, b, e, be, s, p, l and le. Each is followed by its opposite.
    constexpr Values ByCondition[] = {InOverflow,
                                      InCarry,
                                      InOtherFlags,
                                      InCarry | InOtherFlags,
                                      InOtherFlags,
                                      InOtherFlags,
                                      InOverflow | InOtherFlags,
                                      InOverflow | InOtherFlags};
    return ByCondition[Inst.getOperand(Inst.getNumOperands() - 1).getImm() / 2];
  }
  if (X.is(Inst, "ADC# SBB# ADCX# RCL# RCR# CMC"))
    return InCarry;
  return X.is(Inst, "ADOX#") ? InOverflow : InFlags;
}

Values Liveness::reads(const MCInst &Inst, Doubt Assume) const {
  Values Read = readsFlags(Inst);
  if (X.is(Inst, "XOR32rr* XOR64rr* SUB32rr* SUB64rr* SBB32rr* SBB64rr*") &&
      Inst.getOperand(1).getReg() == Inst.getOperand(2).getReg())
    return Read;
  for (const MCOperand &Operand : drop_begin(Inst, X.describe(Inst).getNumDefs()))
    Read |= valueIn(Operand);
  // It may be the fourth argument.
  return Assume == Doubt::Live && Code.HandUsesR10 && X.name(Inst) == "SYSCALL" ? Read | InR10 : Read;
}

/// A flag that an instruction leaves undefined counts as overwritten.
Values Liveness::overwritesFlags(const MCInst &Inst, Doubt Assume) const {
  if (!X.describe(Inst).hasImplicitDefOfPhysReg(X.EFLAGS))
    return 0;
  if (X.is(Inst, "ADD# SUB# CMP# AND# OR# XOR# TEST# NEG# IMUL# MUL# ADC# SBB# UCOMIS* VUCOMIS* POPF64"))
    return InFlags;
  if (X.is(Inst, "INC# DEC#"))
    return InOverflow | InOtherFlags;
  if (X.is(Inst, "CLC STC ADCX#"))
    return InCarry;
  if (X.is(Inst, "ADOX#"))
    return InOverflow;
  if (X.is(Inst, "BT# BTS# BTR# BTC#"))
    return InCarry | InOverflow;
  if (X.is(Inst, "SAHF"))
    return InCarry | InOtherFlags;
  // A shift by zero keeps the flags.
  if (X.is(Inst, "SHL32ri SHL64ri SHR32ri SHR64ri SAR32ri SAR64ri") && Inst.getOperand(2).isImm() &&
      Inst.getOperand(2).getImm() % 32 != 0)
    return InFlags;
  return Assume == Doubt::Dead ? InFlags : 0;
}

Values Liveness::overwrites(const MCInst &Inst, Doubt Assume) const {
  Values Written = overwritesFlags(Inst, Assume);
  for (unsigned I = 0; I < X.describe(Inst).getNumDefs(); ++I) {
    const MCOperand &Operand = Inst.getOperand(I);
    // A write of 8 or 16 bits keeps the rest, and a bit scan of zero keeps everything.
    if (valueIn(Operand) && (Assume == Doubt::Dead || (X.bits(Operand.getReg()) >= 32 && !X.is(Inst, "BSF# BSR#"))))
      Written |= valueIn(Operand);
  }
  return Written;
}

Values Liveness::search(const Item &Start, Values Asked, Doubt Assume) const {
  // Hand-written code may pass these to another file's, since a direct branch keeps them.
  const Values PassedOn = Assume == Doubt::Live ? InR10 * Code.HandUsesR10 | InR11 * Code.HandUsesR11 : 0;
  Values Found = 0;
  SmallVector<std::pair<const Item *, Values>> Pending{{&Start, Asked}};
  SmallDenseMap<const Item *, Values, 32> Seen;
  while (!Pending.empty()) {
    auto [Current, Open] = Pending.pop_back_val();
    Open &= ~(Found | Seen[Current]);
    if (!Open || Current->What == Item::End)
      continue;
    Seen[Current] |= Open;
    if (Seen.size() > Limit)
      return Assume == Doubt::Live ? Asked : Found;
    if (Current->What != Item::Instruction) {
      Pending.emplace_back(&Current->next(), Open);
      continue;
    }
    Found |= Open & (reads(Current->Inst, Assume) | Carried.lookup(Current));
    Open &= ~overwrites(Current->Inst, Assume);

    Flow After = X.flow(Current->Inst);
    if (After == Flow::Next || After == Flow::Gate || After == Flow::Branch)
      Pending.emplace_back(&Current->next(), Open);
    if (!isDirect(After) || (After == Flow::Call && !Current->HandWritten))
      continue;
    if (const Item *Target = Code.target(*Current))
      Pending.emplace_back(Target, Open);
    else if (Current->HandWritten)
      Found |= Open & PassedOn;
  }
  return Found;
}

} // namespace occlum

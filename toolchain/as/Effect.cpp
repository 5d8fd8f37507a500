#include "Effect.h"

#include "llvm/MC/MCExpr.h"
#include "llvm/MC/MCSectionELF.h"
#include "llvm/MC/MCSymbol.h"
#include "llvm/MC/MCValue.h"

using namespace llvm;

namespace occlum {
namespace {

constexpr Gpr Accumulator = 0, Counter = 1, FramePointer = 5;
constexpr int64_t Word = 8;

Gpr gpr(MCRegister Reg, const X86 &X) { return X.number(Reg).value_or(NoGpr); }

std::optional<Location> toLocation(const Address &Memory, const X86 &X) {
  auto IsWhole = [&](MCRegister Reg) { return !Reg || (Reg != X.RIP && X.bits(Reg) == 64); };
  if (!Memory.Displacement.isImm() || !isInt<32>(Memory.Displacement.getImm()) || !IsWhole(Memory.Base) ||
      !IsWhole(Memory.Index))
    return std::nullopt;
  uint8_t Scale = Memory.Index ? Memory.Scale : 1;
  return Location{{gpr(Memory.Base, X), gpr(Memory.Index, X), Scale}, Memory.Displacement.getImm()};
}

GprSet writtenRegisters(const MCInst &Inst, const X86 &X) {
  const MCInstrDesc &Description = X.describe(Inst);
  unsigned Written = X.is(Inst, "LOOP*") << Counter;
  for (unsigned I = 0; I < Description.getNumDefs(); ++I)
    if (Inst.getOperand(I).isReg())
      Written |= 1 << gpr(Inst.getOperand(I).getReg(), X);
  for (MCRegister Reg : Description.implicit_defs())
    Written |= 1 << gpr(Reg, X);
  return Written;
}

/// The offset from a symbol that this file puts in the data region. Another file's symbol might be code.
std::optional<int64_t> offsetFromData(const MCOperand &Displacement) {
  MCValue Value;
  if (!Displacement.isExpr() || !Displacement.getExpr()->evaluateAsRelocatable(Value, nullptr))
    return std::nullopt;
  const MCSymbol *Name = Value.getAddSym();
  if (!Name || Value.getSubSym() || Value.getSpecifier() || Name->isVariable() || !Name->isInSection())
    return std::nullopt;
  unsigned Flags = static_cast<const MCSectionELF &>(Name->getSection()).getFlags();
  if ((Flags & (ELF::SHF_ALLOC | ELF::SHF_EXECINSTR | ELF::SHF_TLS)) != ELF::SHF_ALLOC)
    return std::nullopt;
  return Value.getConstant();
}

Assignment leaResult(const MCInst &Inst, const X86 &X) {
  Gpr Destination = gpr(Inst.getOperand(0).getReg(), X);
  Address Memory = Address::read(Inst, 1);
  if (std::optional<Location> Place = toLocation(Memory, X))
    return {Assignment::Offset, Destination, Place->Registers, Place->Displacement};
  if (std::optional<int64_t> Offset = offsetFromData(Memory.Displacement); Offset && Memory.Base == X.RIP)
    return {Assignment::DataAddress, Destination, {}, *Offset};
  return {};
}

/// \p Inst has the immediate \p Value as its last operand.
Assignment immediateResult(const MCInst &Inst, Gpr Destination, int64_t Value, const X86 &X) {
  Sum Itself{.Base = Destination};
  if (X.is(Inst, "ADD64ri8 ADD64ri32 ADD64i32"))
    return {Assignment::Offset, Destination, Itself, Value};
  if (X.is(Inst, "SUB64ri8 SUB64ri32 SUB64i32"))
    return {Assignment::Offset, Destination, Itself, -Value};
  // The parser may leave an 8-bit immediate that the CPU will extend as a positive number.
  if (X.is(Inst, "AND32ri AND32i32 AND64ri32 AND64i32 MOV32ri") || (X.is(Inst, "AND32ri8 AND64ri8") && isInt<8>(Value)))
    return {Assignment::AtMost, Destination, {}, Value};
  if (X.is(Inst, "SHR32ri") && Value > 0 && Value < 32)
    return {Assignment::AtMost, Destination, {}, UINT32_MAX >> Value};
  if (X.is(Inst, "SHL32ri SHL64ri") && Value > 0 && Value < 32)
    return {Assignment::Multiple, Destination, Itself, int64_t{1} << Value};
  return {};
}

Assignment result(const MCInst &Inst, const X86 &X) {
  if (X.is(Inst, "PUSH64* PUSHF64"))
    return {Assignment::Offset, StackPointer, {.Base = StackPointer}, -Word};
  if (X.is(Inst, "POP64*"))
    return X.writesOperand(Inst, X.RSP) ? Assignment{}
                                        : Assignment{Assignment::Offset, StackPointer, {.Base = StackPointer}, Word};
  if (X.is(Inst, "LEAVE64"))
    return {Assignment::Offset, StackPointer, {.Base = FramePointer}, Word};
  if (X.is(Inst, "LEA64r"))
    return leaResult(Inst, X);
  if (Inst.getNumOperands() == 0)
    return {};

  const MCOperand &First = Inst.getOperand(0), &Last = Inst.getOperand(Inst.getNumOperands() - 1);
  Gpr Destination = First.isReg() ? gpr(First.getReg(), X) : Accumulator;
  if (X.is(Inst, "MOVZX32rr8 MOVZX32rm8 MOVZX64rr8 MOVZX64rm8"))
    return {Assignment::AtMost, Destination, {}, UINT8_MAX};
  if (X.is(Inst, "MOVZX32rr16 MOVZX32rm16 MOVZX64rr16 MOVZX64rm16"))
    return {Assignment::AtMost, Destination, {}, UINT16_MAX};
  if (Last.isImm() && isInt<32>(Last.getImm()))
    return immediateResult(Inst, Destination, Last.getImm(), X);
  if (!Last.isReg())
    return {};

  Gpr Source = gpr(Last.getReg(), X);
  if (X.is(Inst, "MOV64rr"))
    return {Assignment::Copy, Destination, {.Base = Source}};
  if (X.is(Inst, "MOV32rr"))
    return {Assignment::Multiple, Destination, {.Base = Source}, 1};
  if (X.is(Inst, "ADD64rr"))
    return {Assignment::Offset, Destination, {Destination, Source}};
  if (X.is(Inst, "INC64r DEC64r"))
    return {Assignment::Offset, Destination, {.Base = Destination}, X.is(Inst, "INC64r") ? 1 : -1};
  return {};
}

std::optional<Location> stackPlace(const MCInst &Inst, const X86 &X) {
  if (X.is(Inst, "PUSH64* PUSHF64 CALL64*"))
    return Location::onStack(-Word);
  if (X.is(Inst, "POP64* RET64"))
    return Location::onStack(0);
  if (X.is(Inst, "LEAVE64"))
    return Location{{.Base = FramePointer}};
  return std::nullopt;
}

void addOperand(Effect &Result, const MCInst &Inst, const X86 &X) {
  std::optional<unsigned> First = X.findAddress(Inst);
  if (!First || X.is(Inst, "LEA# NOOP* UD1*"))
    return;
  Address Memory = Address::read(Inst, *First);
  if (X.overlap(Memory.Base, X.RIP) || Memory.Segment == X.FS)
    return;
  Result.Operand = Memory;
  Result.OperandPlace = toLocation(Memory, X);
  // An x87 store is skipped when it raises an unmasked exception.
  Result.AlwaysAccesses = !X.is(Inst, "PREFETCH* CLFLUSH* ST_* IST* FBSTP* FSTENV* FSAVE*");
  // A pop computes its operand's address from the new %rsp.
  if (X.is(Inst, "POP64*") && Result.OperandPlace)
    Result.OperandPlace->Displacement += Word * (Memory.Base == X.RSP);
}

} // namespace

Effect effectOf(const MCInst &Inst, Expansion How, const X86 &X) {
  Effect Result;
  Result.Written = writtenRegisters(Inst, X);
  Result.StackPlace = stackPlace(Inst, X);
  Result.Opaque = How != Expansion::Plain;
  if (!Result.Opaque) {
    addOperand(Result, Inst, X);
    Result.Result = result(Inst, X);
  }
  return Result;
}

Address toAddress(Location Place, const X86 &X) {
  auto Register = [&](Gpr Number) { return Number == NoGpr ? MCRegister() : X.general(Number); };
  auto [Base, Index, Scale] = Place.Registers;
  return {Register(Base), Scale, Register(Index), MCOperand::createImm(Place.Displacement), {}};
}

void Effect::apply(Facts &Known) const {
  if (Opaque) {
    Known = Facts::atEntry();
    return Known.forget(Written);
  }
  if (OperandPlace && AlwaysAccesses)
    Known.learn(*OperandPlace);
  if (StackPlace)
    Known.learn(*StackPlace);

  auto [How, Destination, Source, Constant] = Result;
  if (addsConstant()) {
    Known.add(Destination, Constant);
    return Known.forget(Written & ~(1 << Destination));
  }
  std::optional<Range> Pointer = Known.locate(Source);
  std::optional<int64_t> Maximum = Known.maximum(Source.Base);
  Known.forget(Written);
  if ((How == Assignment::Copy || How == Assignment::Offset) && Pointer)
    Known.narrow({.Base = Destination}, *Pointer + Constant);
  // A symbol may stand just past the end of its section.
  if (How == Assignment::DataAddress)
    Known.narrow({.Base = Destination}, {Constant, Constant + 1});
  if (How == Assignment::AtMost)
    Known.limit(Destination, Constant);
  if ((How == Assignment::Copy || How == Assignment::Multiple) && Maximum)
    Known.limit(Destination, How == Assignment::Copy ? *Maximum : *Maximum * Constant);
}

} // namespace occlum
